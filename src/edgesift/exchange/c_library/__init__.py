"""A model as a static library that needs nothing else, with its header and an example."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import jinja2

from edgesift.compiler.backends.c import compile_library
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.targets import LIBRARY_TARGETS, host_targets
from edgesift.errors import EdgesiftError
from edgesift.exchange.c_library.archive import archive
from edgesift.files import write_folder
from edgesift.model import SPEEDS, Model

__all__ = ["Exported", "export_c", "name_for"]

_LONGEST_NAME = 64


@dataclass(frozen=True)
class Exported:
    target: str
    files: tuple[str, ...]
    flash_bytes: int
    scratch_bytes: int
    image_bytes: int
    stack_bytes: int | None
    """Worked out for microcontrollers only."""

    @property
    def ram_bytes(self) -> int:
        return self.scratch_bytes + self.image_bytes + (self.stack_bytes or 0)


def name_for(path: Path) -> str:
    """A file's name, as a part of C's names."""
    return "_".join(re.findall("[a-z0-9]+", path.stem.lower()))[:_LONGEST_NAME] or "model"


def export_c(model: Model, folder: Path, name: str, target: str | None = None) -> Exported:
    """All that C sees begins with `sift_NAME`. The target is this CPU's fastest unless it is named."""
    if not re.fullmatch(f"[a-z0-9_]{{1,{_LONGEST_NAME}}}", name):
        raise EdgesiftError(f"the name must be 1 to {_LONGEST_NAME} of a to z, 0 to 9 and _, not {name!r}")
    target = target or host_targets()[0]
    if target not in LIBRARY_TARGETS:
        raise EdgesiftError(f"there is no target {target!r}; choose from {', '.join(LIBRARY_TARGETS)}")
    prefix = f"sift_{name}"
    library = compile_library(Schedule(model, LIBRARY_TARGETS[target]), prefix)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters["c_string"] = _c_string
    facts = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "target": target,
        "model": model,
        "speeds": SPEEDS,
        "scratch_bytes": library.scratch_bytes,
    }
    files = {
        f"lib{prefix}.a": archive(library.object_file, library.symbols),
        f"{prefix}.h": templates.get_template("model.h").render(facts).encode(),
        f"{prefix}_example.c": templates.get_template("example.c").render(facts).encode(),
    }
    write_folder(folder, files)
    image_bytes = math.prod(model.preprocessing.shape)
    return Exported(
        target, tuple(files), library.flash_bytes, library.scratch_bytes, image_bytes, library.stack_bytes
    )


def _c_string(text: str) -> str:
    """UTF-8. Octal escapes end after three digits, so the next letter cannot join them."""
    escaped = re.sub(rb"[^A-Za-z0-9 _.,()-]", lambda found: b"\\%03o" % found[0][0], text.encode())
    return f'"{escaped.decode()}"'
