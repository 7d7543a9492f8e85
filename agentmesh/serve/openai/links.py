"""Links to the files of replies. A browser sends no token, so each link holds a secret of its own."""

from __future__ import annotations

import re
import secrets
from urllib.parse import quote

import attrs
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agentmesh.client.door import DoorClient
from agentmesh.envelope import digest
from agentmesh.errors import MeshError, Reason, UsageError
from agentmesh.kit.filenames import bare
from agentmesh.result import Result

PATH = "/files/"

_MARKUP = re.compile(r"[\\\[\]<>`*_~&$]")
_NEVER_A_PAGE = {
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private",
}


@attrs.frozen
class _Target:
    """One of the files of a chain's result."""

    chain: str
    index: int


class Links:
    """They last for ``retention``, as the files do."""

    def __init__(self, client: DoorClient, url: str) -> None:
        self._client = client
        self._url = url
        self._table = client.records("openai-link", _Target)

    async def to_files_of(self, result: Result) -> str:
        """As Markdown."""
        links = []
        for index, file in enumerate(result.attachments):
            secret, name = secrets.token_hex(16), bare(file.name)
            await self._table.put(digest(secret), _Target(result.chain, index))
            label = _MARKUP.sub(r"\\\g<0>", name)
            links.append(f"{'!' * file.is_image}[{label}]({self._url}{PATH}{secret}/{quote(name)})")
        return "\n\n".join(links)

    async def download(self, request: Request) -> Response:
        gone = HTTPException(404, "There is no such file. A link lasts as long as `retention`.")
        if (target := await self._table.get(digest(request.path_params["secret"]))) is None:
            raise gone
        try:
            file = await self._client.file_of(target.chain, target.index)
        except MeshError as error:
            if isinstance(error, UsageError) or error.reason == Reason.EXPIRED:
                raise gone from None
            raise
        how, kind = (
            ("inline", file.media_type) if file.is_image else ("attachment", "application/octet-stream")
        )
        disposition = f"{how}; filename*=UTF-8''{quote(bare(file.name))}"
        return Response(file.data, 200, {**_NEVER_A_PAGE, "Content-Disposition": disposition}, kind)
