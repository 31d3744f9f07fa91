"""The search for a class's strongest cell, with the same result as `class_maps.strongest_cells`."""

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, Code, Index, Value
from edgesift.compiler.ir.layout import Layout


def strongest_cell(code: Code, layout: Layout, scores: Value, label: Index) -> tuple[Value, Value]:
    """Its row and column. Scales are positive, so stored values are in the order of real ones."""
    rows, columns, _ = layout.shape
    best = {"score": F32(-np.inf), "row": code.index(0), "column": code.index(0)}
    with code.loop(rows, best) as row, code.loop(columns, best) as column:
        score = code.load(F32 if layout.is_float else I8, layout.address(code, scores, row, column, label))
        score = score if layout.is_float else code.ir.uitofp(score, F32)
        wins = code.ir.fcmp_ordered(">", score, best["score"])
        for key, value in (("score", score), ("row", row), ("column", column)):
            best[key] = code.ir.select(
                wins, code.index(value) if isinstance(value, int) else value, best[key]
            )
    return best["row"], best["column"]
