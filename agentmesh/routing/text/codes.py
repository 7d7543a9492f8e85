"""Invitation codes: making one, finding one in what a person typed or pasted, and hiding it."""

from __future__ import annotations

import hashlib
import re
import secrets
import unicodedata

# No word of any language, so that ordinary text is never taken for a code.
_PREFIX = "AMJOIN"
# Crockford's base 32. Sixteen of them are 80 bits.
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_LENGTH = 16
_LOOKALIKES = str.maketrans("OIL", "011")
# One with a few characters missing counts too: it is a wrong try, and gives most of the code away.
_CODE = re.compile(r"AMJ[O0][I1L]N((?:[\W_]{0,8}+[0-9A-Z]){12,16})", re.IGNORECASE | re.ASCII)


def new_code() -> str:
    groups = ("".join(secrets.choice(_ALPHABET) for _ in range(4)) for _ in range(_LENGTH // 4))
    return "-".join([_PREFIX, *groups])


def hash_in(text: str) -> str | None:
    """The hash of the first code in the text, whatever its case, spacing and markup."""
    if not (found := _CODE.search(unicodedata.normalize("NFKC", text))):
        return None
    characters = "".join(c for c in found[1] if c.isascii() and c.isalnum())
    return hashlib.sha256(characters.upper().translate(_LOOKALIKES).encode()).hexdigest()


def without_codes(text: str) -> str:
    hidden, count = _CODE.subn("***", unicodedata.normalize("NFKC", text))
    return hidden if count else text
