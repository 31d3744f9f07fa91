"""A CSV file of paths and labels, and what its columns mean."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from edgesift.errors import DataError
from edgesift.images.decode.pixels import shown
from edgesift.images.readers.index import PART_NAMES, Example, Index, Part, class_name
from edgesift.images.readers.table import locate, open_table

COLUMNS = ("path", "label", "confidence", "checked")
"""Those of a table that holds a model's guesses."""
YES, RANDOM, CHOSEN = "yes", "random", "chosen"
LEAST_UNCHECKED, MOST_UNCHECKED = 0.01, 0.99
"""A confidence of 0 marks an unlabelled image, and 1 a checked one."""
"""A guess never weighs as much as a check."""
_UNSTATED = 0.5
# With what spreadsheets in other languages call TRUE and FALSE.
_ANSWERS = {
    **dict.fromkeys("yes y true x 1 ok checked ✓ ✔ ☑ ✅ ja oui si sí sì sim".split(), True),  # noqa: SIM905
    **dict.fromkeys("wahr vrai verdadero vero waar verdadeiro prawda sant истина".split(), True),  # noqa: SIM905
    **dict.fromkeys(" no n false 0 - ☐ nein nee non não".split(" "), False),  # noqa: SIM905
    **dict.fromkeys("falsch faux falso onwaar fałsz falskt ложь".split(), False),  # noqa: SIM905
}


def read_table(path: Path) -> Index:
    table, index, name, folder = open_table(path), Index(), shown(path), str(path.parent)
    has_guesses = "checked" in table.columns
    for line, cells in table.rows:
        if not (cells.get("path") and cells.get("label")):
            index.skipped.append(f"{name}, line {line}: no {'label' if cells.get('path') else 'path'}")
            continue
        try:
            index.examples.append(_example(cells, folder, has_guesses))
        except DataError as error:
            raise DataError(f"{name}, line {line}: {error}") from None
    return index


def is_checked(cells: Mapping[str, str]) -> bool:
    """For a row of a table that has that column."""
    answer = _ANSWERS.get(cells.get("checked", "").lower())
    if answer is None:
        raise DataError(f"checked must be yes or empty, not {cells['checked']!r}")
    return answer


def _example(cells: Mapping[str, str], folder: str, has_guesses: bool) -> Example:
    part = PART_NAMES.get(cells["split"].lower()) if cells.get("split") else Part.TRAIN
    if part is None:
        raise DataError(f"the split must be train, validation or test, not {cells['split']!r}")
    is_guess = has_guesses and not is_checked(cells)
    return Example(
        locate(folder, cells["path"]),
        class_name(cells["label"]),
        part,
        class_name(cells.get("group", "")),
        confidence=_confidence(cells.get("confidence", "")) if is_guess else 1,
        is_chosen=cells.get("picked", "").lower() == CHOSEN,
    )


def _confidence(cell: str) -> float:
    return min(max(_share(cell), LEAST_UNCHECKED), MOST_UNCHECKED)


def _share(cell: str) -> float:
    if not cell:
        return _UNSTATED
    with suppress(ValueError):
        share = float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    raise DataError(f"the confidence must be from 0 to 1, or a percentage such as 87%, not {cell!r}")
