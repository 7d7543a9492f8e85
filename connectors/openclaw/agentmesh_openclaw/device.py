"""The Ed25519 key by which a gateway knows this connector, and the token that it issues for the key."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from nacl.signing import SigningKey

from agentmesh.connector import ConnectorError, register_secret


class Device:
    """Our identity for the gateway: the key in this folder, which is made if there is none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        path = folder / "device.key"
        try:
            if not path.exists():
                # A link never replaces, so two processes that start together end up with one key.
                with contextlib.suppress(FileExistsError):
                    _write_private(path, bytes(SigningKey.generate()).hex(), os.link)
            if path.stat().st_mode & 0o077:
                path.chmod(0o600)
            self._key = SigningKey(bytes.fromhex(path.read_text()))
        except OSError as error:
            raise ConnectorError(f"The device key {path} can't be used: {error.strerror}.") from error
        except ValueError:
            raise ConnectorError(
                f"The device key {path} is damaged. Delete it to get a new one, which may need pairing."
            ) from None
        self.id = hashlib.sha256(bytes(self._key.verify_key)).hexdigest()
        self.public_key = _base64url(bytes(self._key.verify_key))

    def sign(self, text: str) -> str:
        return _base64url(self._key.sign(text.encode()).signature)

    def token(self, url: str) -> str | None:
        """The device token that the gateway at this URL issued, if any."""
        try:
            token = self._token_path(url).read_text().strip()
        except (OSError, ValueError):
            return None
        register_secret(token)
        return token or None

    def keep_token(self, url: str, token: str) -> None:
        register_secret(token)
        if token != self.token(url):
            _write_private(self._token_path(url), token, os.replace)

    def drop_token(self, url: str) -> None:
        self._token_path(url).unlink(missing_ok=True)

    def _token_path(self, url: str) -> Path:
        # One file for each URL, so that no gateway is shown another's token.
        return self._folder / f"device-{hashlib.sha256(url.encode()).hexdigest()[:16]}.token"


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _write_private(path: Path, text: str, place: Callable[[str, Path], None]) -> None:
    """The file appears whole or not at all, and has mode 0600 from the start."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        place(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
