"""The cache of compiled code on disk. Its entries are executed, so only their owner may write them."""

import hashlib
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

import llvmlite

from edgesift.compiler.abi import Compiled
from edgesift.compiler.targets import Target
from edgesift.errors import EdgesiftError
from edgesift.files import cache_folder, replacing
from edgesift.model import Model

MOST_BYTES = 2**28
_SIZES = struct.Struct("<QQ")
_DIGEST_BYTES = 32


def _digest_of_sources() -> bytes:
    package = Path(__file__).parents[1]
    sources = sorted(path for part in ("compiler", "model") for path in (package / part).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).digest()


_LOADED_SOURCES = _digest_of_sources()
"""Taken now, since an upgrade changes the files under a process that goes on running the old ones."""


def cached(target: Target, checksum: str | None) -> Compiled | None:
    path = _entry(checksum, target)
    with suppress(OSError):
        return _read(path) if path else None
    return None


def compiled_for(model: Model, target: Target, checksum: str | None) -> Compiled:
    """`checksum` is that of the model's file. A cache that cannot be used only costs the time to compile."""
    if kept := cached(target, checksum):
        return kept
    if "edgesift.compiler.backends.cpython" not in sys.modules and _digest_of_sources() != _LOADED_SOURCES:
        # The new compiler's code would be called in the old one's way.
        raise EdgesiftError(
            "edgesift has been upgraded since this process began: restart it to load a new model"
        )
    # Importing the compiler takes longer than loading from the cache.
    from edgesift.compiler.backends.cpython import compile_for_python
    from edgesift.compiler.passes.schedule import Schedule

    compiled = compile_for_python(Schedule(model, target))
    path = _entry(checksum, target)
    with suppress(OSError):
        # After an upgrade, nothing says which version of the compiler was imported.
        if path and len(compiled.weights) < MOST_BYTES // 2 and _digest_of_sources() == _LOADED_SOURCES:
            _write(path, compiled)
    return compiled


def _entry(checksum: str | None, target: Target) -> Path | None:
    # Windows has no such simple way to tell who can write a file.
    if not checksum or os.name != "posix":
        return None
    system = os.uname().machine, sys.platform, sys.version, llvmlite.__version__
    key = repr((_LOADED_SOURCES, checksum, target.name, target.features, system))
    folder = cache_folder()
    return folder / "code" / f"{hashlib.sha256(key.encode()).hexdigest()}.code" if folder else None


def _read(path: Path) -> Compiled | None:
    if not _is_private(path.parent.stat()):
        return None
    with path.open("rb") as file:
        if not _is_private(os.fstat(file.fileno())):
            return None
        digest, content = file.read(_DIGEST_BYTES), file.read()
    if digest != _digest(path, content):
        return None
    path.touch()
    length, scratch_bytes = _SIZES.unpack_from(content)
    return Compiled(
        content[_SIZES.size : _SIZES.size + length], content[_SIZES.size + length :], scratch_bytes
    )


def _write(path: Path, compiled: Compiled) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(path.parent.stat()):
        return
    sizes = _SIZES.pack(len(compiled.object_file), compiled.scratch_bytes)
    content = sizes + compiled.object_file + compiled.weights
    path.unlink(missing_ok=True)  # If it is a link, what it points to is not ours to replace.
    with replacing(path, 0o600) as file:
        file.write(_digest(path, content) + content)
    room = MOST_BYTES
    for entry in sorted(path.parent.glob("*.code"), key=lambda each: -each.stat().st_mtime_ns):
        room -= entry.stat().st_size
        if room < 0:
            entry.unlink()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077
