"""The .sift file: safetensors arrays, with a versioned JSON description and a checksum in the metadata."""

import hashlib
import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from edgesift.errors import EdgesiftError, ModelError, first_problem
from edgesift.files import replacing
from edgesift.model.model import Model
from edgesift.model.ops.weight_packing import FileArrays
from edgesift.model.tensor import Array, require

FORMAT_VERSION = 2
"""Version 1 lacks only fields that have defaults, so it reads as it is."""
MAX_FILE_BYTES = 2**31
_METADATA_KEY = "edgesift"
_DTYPES = {"U8", "I8", "U16", "I16", "I32", "F32"}


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the model. Whatever goes wrong, a file that was at `path` stays whole."""
    named: dict[str, Array] = {}
    description = _adapter().dump_python(model, mode="json", context=named)
    arrays = {name: np.ascontiguousarray(array) for name, array in named.items()}
    header = {"version": FORMAT_VERSION, "sha256": _checksum(description, arrays), "model": description}
    content = save(arrays, {_METADATA_KEY: json.dumps(header, separators=(",", ":"))})
    require(len(content) <= MAX_FILE_BYTES, "a model file may hold 2 GiB at most")
    with replacing(Path(path)) as file:
        file.write(content)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model, after checking its checksum and every shape, scale and range in it."""
    return load_with_checksum(path)[0]


def load_with_checksum(path: str | os.PathLike[str]) -> tuple[Model, str]:
    try:
        header, arrays = _read(Path(path))
        model = _adapter().validate_python(header.get("model"), context=FileArrays(arrays), extra="forbid")
        return model, header["sha256"]
    except ValidationError as error:
        raise ModelError(f"{path}: {first_problem(error)}") from None
    except EdgesiftError as error:
        raise ModelError(f"{path}: {error}") from None
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or error}") from None


def _read(path: Path) -> tuple[Any, dict[str, Array]]:
    require(path.stat().st_size <= MAX_FILE_BYTES, "a model file may hold 2 GiB at most")
    require(path.is_file(), "this is a folder or a device, not a model file")
    try:
        with safe_open(path, framework="numpy") as file:
            header = _header(file.metadata() or {})
            names = file.keys()
            require(
                all(file.get_slice(name).get_dtype() in _DTYPES for name in names),
                "the file was altered: it holds an array of an unknown type",
            )
            arrays = {name: file.get_tensor(name) for name in names}
    except SafetensorError:
        raise ModelError("the file is cut short or damaged, or is not a .sift model") from None
    require(
        header.get("sha256") == _checksum(header.get("model"), arrays),
        "the checksum does not match: the file was altered or damaged",
    )
    return header, arrays


def _header(metadata: dict[str, str]) -> dict[str, Any]:
    require(_METADATA_KEY in metadata, "this is a safetensors file, but not a .sift model")
    try:
        header: dict[str, Any] = json.loads(metadata[_METADATA_KEY])
        newer = header["version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ModelError("the description in the file is damaged") from None
    require(
        not newer,
        f"the file has format version {header['version']}, newer than {FORMAT_VERSION}: upgrade edgesift",
    )
    require(
        header["version"] in range(1, FORMAT_VERSION + 1),
        f"the file has the unknown format version {header['version']}",
    )
    return header


def _checksum(description: Any, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.data)
    return digest.hexdigest()


@cache
def _adapter() -> TypeAdapter[Model]:
    return TypeAdapter(Model)
