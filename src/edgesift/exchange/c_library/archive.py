"""The `ar` format of System V, for one object file. Linkers want its index of symbols."""

import struct
from collections.abc import Sequence

_MAGIC = b"!<arch>\n"


def archive(object_file: bytes, symbols: Sequence[str]) -> bytes:
    def index(offset: int) -> bytes:
        places = struct.pack(">I", len(symbols)) + struct.pack(">I", offset) * len(symbols)
        return _member("/", places + b"".join(symbol.encode() + b"\0" for symbol in symbols))

    return _MAGIC + index(len(_MAGIC + index(0))) + _member("model.o/", object_file)


def _member(name: str, data: bytes) -> bytes:
    # No date and no owner, so that a model always gives the same bytes.
    header = f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n"
    return header.encode() + data + b"\n" * (len(data) % 2)
