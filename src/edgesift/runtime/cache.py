"""Compiled code of model files, kept for the next process. It is run, so only its owner may write it."""

import hashlib
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

import llvmlite
import platformdirs

from edgesift.compiler.calling import Compiled
from edgesift.compiler.targets import Target
from edgesift.files import replacing
from edgesift.model import Model

MOST_BYTES = 2**28
_SIZES = struct.Struct("<QQ")
_DIGEST_BYTES = 32


def compiled_for(model: Model, target: Target, checksum: str | None) -> Compiled:
    """`checksum` is that of the model's file. A cache that cannot be used only costs the time to compile."""
    # Windows has no such simple way to tell who can write a file.
    path = _entry(checksum, target) if checksum and os.name == "posix" else None
    with suppress(OSError):
        if path and (kept := _read(path)):
            return kept
    # Importing the compiler takes longer than loading from the cache.
    from edgesift.compiler.jit import compile_for_python
    from edgesift.compiler.schedule import Schedule

    compiled = compile_for_python(Schedule(model, target))
    with suppress(OSError):
        if path and len(compiled.weights) < MOST_BYTES // 2:
            _write(path, compiled)
    return compiled


def _entry(checksum: str, target: Target) -> Path:
    package = Path(__file__).parents[1]
    sources = sorted(path for part in ("compiler", "model") for path in (package / part).rglob("*.py"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)))
    system = os.uname().machine, sys.platform, sys.version, llvmlite.__version__
    digest.update(repr((checksum, target.name, target.features, system)).encode())
    return platformdirs.user_cache_path("edgesift") / "code" / f"{digest.hexdigest()}.code"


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
