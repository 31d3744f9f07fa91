"""The parts of a saved frame's file name."""

import re

from edgesift.images.decode.formats import format_of


def suffix_of(data: bytes) -> str:
    kind = format_of(data) or "bin"
    return ".jpg" if kind == "JPEG" else f".{kind.lower()}"


def slug(text: str, most_bytes: int) -> str:
    words = "-".join(re.findall(r"[^\W_]+", text))
    return words.encode()[:most_bytes].decode(errors="ignore") or "x"
