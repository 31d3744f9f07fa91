"""What the CPython back end gives the runtime. Importing it does not import the compiler."""

from dataclasses import dataclass

RUN, CHECK = "run", "check"
"""run(weights, scratch, control, pixels, logits, exits) and check(weights, pixels, unfamiliar).

The arrays are contiguous and unchecked, with an image for each entry of the last.
"""
NONE = "edgesift_none"
"""The symbol for Python's None, whose address differs from process to process."""


@dataclass(frozen=True)
class Compiled:
    object_file: bytes
    weights: bytes
    scratch_bytes: int
