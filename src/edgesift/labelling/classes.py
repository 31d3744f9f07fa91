"""The classes to choose from, each with the phrase that describes it to the encoder."""

from collections.abc import Iterable, Mapping

from edgesift.errors import EdgesiftError
from edgesift.images.readers.index import class_name

MAX_CLASSES, MAX_LETTERS = 1000, 200


class Classes:
    """They keep their order, and none is ever removed."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self.descriptions: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: str) -> str:
        """A name, or `name=description`. Gives the name as it is spelled here."""
        rest, _, description = (entry := entry.strip())[1:].partition("=")
        name = class_name(entry[:1] + rest)
        if not (name.isprintable() and name and len(entry) <= MAX_LETTERS):
            raise EdgesiftError(f"a class is 1 to {MAX_LETTERS} printable letters, not {entry[:80]!r}")
        name = self.names[self.number_of(name)]
        if description.strip():
            self.descriptions[name] = description.strip()
        return name

    def add_used(self, rows: Iterable[Mapping[str, str]]) -> None:
        """Those of the checked rows, and those of the guesses too if no class is named yet."""
        for name in sorted(
            {row.get("label", "") for row in rows if row.get("checked") or not self.names} - {""}
        ):
            self.number_of(name)

    def number_of(self, name: str) -> int:
        """It adds a class that is new. As in training, "Elk" cannot stand beside "elk", but "A" can."""
        key = name.lower() if len(name) > 1 else name
        if key not in self._numbers:
            if len(self.names) == MAX_CLASSES:
                raise EdgesiftError(f"{name[:80]!r} is over the limit of {MAX_CLASSES:,} classes")
            self._numbers[key] = len(self.names)
            self.names.append(name)
        return self._numbers[key]

    @property
    def state(self) -> dict[str, str]:
        return dict(zip(self.names, self.phrases, strict=True))

    def restore(self, state: dict[str, str]) -> None:
        self.descriptions |= {self.names[self.number_of(name)]: phrase for name, phrase in state.items()}

    @property
    def phrases(self) -> list[str]:
        return [self.descriptions.get(name, name) for name in self.names]
