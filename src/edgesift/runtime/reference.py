"""The interpreter, behind the same calls as compiled code."""

from collections.abc import Generator

from edgesift.model import Array, Model, Speed
from edgesift.model.class_maps import NO_CELL, class_maps, strongest_cells
from edgesift.model.interpreter import answers, run_ops

_BATCH = 16


class Reference:
    def __init__(self, model: Model) -> None:
        self._model, self._maps = model, class_maps(model)

    def run(
        self, pixels: Array, logits: Array, exits: Array, speed: Speed, cells: Array | None = None
    ) -> None:
        pixels = pixels.reshape(-1, *self._model.preprocessing.shape)
        logits, exits = logits.reshape(-1, logits.shape[-1]), exits.reshape(-1)
        wanted = self._model.exits(speed)
        for start in range(0, len(pixels), _BATCH):
            batch = slice(start, start + _BATCH)
            values = run_ops(self._model, pixels[batch], self._model.ops_for(wanted))
            logits[batch], exits[batch] = answers(self._model, values, wanted)
            if cells is not None:
                cells[:] = self._cells(values, exits[0])

    def check(self, pixels: Array, unfamiliar: Array) -> None:
        pixels, flags = pixels.reshape(-1, *self._model.preprocessing.shape), unfamiliar.reshape(-1)
        for start in range(0, len(pixels), _BATCH):
            batch, familiar = slice(start, start + _BATCH), self._model.familiar
            flags[batch] = familiar.is_unfamiliar(pixels[batch]) if familiar else False

    def stages(
        self, pixels: Array, exits: tuple[int, ...], cells: Array | None = None
    ) -> Generator[tuple[int, Array], None, None]:
        values = run_ops(self._model, pixels[None], self._model.ops_for(exits))
        if cells is not None:
            for index in exits:
                cells[index] = self._cells(values, index)
        return ((index, values[self._model.stages[index].logits].ravel()) for index in exits)

    def _cells(self, values: dict[str, Array], stage: int) -> Array | int:
        class_map = self._maps[stage]
        return strongest_cells(self._model, values[class_map.tensor][0]) if class_map else NO_CELL
