"""A file that a request holds as text."""

from __future__ import annotations

import base64
import mimetypes

from agentmesh.envelope import Attachment
from agentmesh.errors import UsageError


def from_base64(name: str, encoded: str, media_type: str | None) -> Attachment:
    """A name with no extension gets that of the media type."""
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise UsageError(f"The data of {name[:80]!r} is not base64.") from None
    extension = "" if "." in name else mimetypes.guess_extension(media_type or "") or ""
    return Attachment(name + extension, data, media_type or None)
