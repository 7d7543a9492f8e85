"""What a request to ``/call`` and its answer hold."""

from __future__ import annotations

import base64
import json
import math
from typing import Any, Literal, TypeVar

import attrs
import cattrs

from agentmesh import errors
from agentmesh.envelope import Attachment
from agentmesh.errors import MeshError
from agentmesh.result import Result

#: Room for the largest text and the largest file, as JSON.
MAX_CALL_BYTES = 128 * 2**20

T = TypeVar("T")


def _finite(_: object, __: object, seconds: float | None) -> None:
    if seconds is not None and not 0 <= seconds < math.inf:
        raise ValueError("timeout must be a number of seconds")


@attrs.frozen(kw_only=True)
class Call:
    """What an agent's shell asks of the mesh."""

    action: Literal["ask", "dispatch", "post", "tool"]
    agent: str = ""
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    timeout: float | None = attrs.field(default=None, validator=_finite)
    #: For ``ask``: the caller's own session. It gives calls from outside any turn one session of the callee.
    session: str | None = None
    #: Only a person may set these. They are read so that they can be refused, and are not passed over.
    max_hops: Any = None
    max_turns: Any = None
    max_tokens: Any = None
    max_cost: Any = None
    #: For ``dispatch``: added to the task.
    suffix: str = ""
    #: For ``post``.
    to: str = ""
    #: For ``tool``.
    tool: str = ""
    arguments: dict[str, Any] = attrs.Factory(dict)


@attrs.frozen
class Failure:
    """An error of the mesh, on its way to the caller's process."""

    type: str
    message: str
    reason: str

    @classmethod
    def of(cls, error: MeshError) -> Failure:
        public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return cls(public.__name__, str(error), error.reason)

    def as_error(self) -> MeshError:
        kind = getattr(errors, self.type, None)
        error = (kind if isinstance(kind, type) and issubclass(kind, MeshError) else MeshError)(self.message)
        error.reason = self.reason
        return error


@attrs.frozen(kw_only=True)
class Outcome:
    """All fields are empty for a ``dispatch`` that matched no trigger."""

    agent: str = ""
    result: Result | None = None
    chain: str = ""
    text: str = ""
    error: Failure | None = None


def _only_text(value: object, cls: type[str]) -> str:
    # cattrs would turn any value into a string.
    if not isinstance(value, str):
        raise TypeError(f"expected text, got {type(value).__name__}")
    return cls(value)


_converter = cattrs.Converter(omit_if_default=True)
_converter.register_structure_hook(str, _only_text)
_converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text, validate=True))
_converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())


def encode(frame: Call | Outcome) -> bytes:
    return json.dumps(_converter.unstructure(frame)).encode()


def decode(cls: type[T], data: bytes) -> T:
    """Raises ``ValueError``, which names the field at fault."""
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("it is no JSON object")
    try:
        return _converter.structure(fields, cls)
    except cattrs.BaseValidationError as error:
        raise ValueError("; ".join(cattrs.transform_error(error, format_exception=_fault))[:400]) from None


def _fault(error: BaseException, _: type | None) -> str:
    return "missing" if isinstance(error, KeyError) else str(error)
