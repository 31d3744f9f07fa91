"""The interpreter, behind the same calls as compiled code."""

from collections.abc import Generator

from edgesift.model import Array, Model, Speed
from edgesift.model.interpreter import interpret, run_ops

_BATCH = 16


class Reference:
    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, pixels: Array, logits: Array, exits: Array, speed: Speed) -> None:
        pixels = pixels.reshape(-1, *self._model.preprocessing.shape)
        logits, exits = logits.reshape(-1, logits.shape[-1]), exits.reshape(-1)
        for start in range(0, len(pixels), _BATCH):
            batch = slice(start, start + _BATCH)
            logits[batch], exits[batch] = interpret(self._model, pixels[batch], speed)

    def check(self, pixels: Array, unfamiliar: Array) -> None:
        pixels, flags = pixels.reshape(-1, *self._model.preprocessing.shape), unfamiliar.reshape(-1)
        for start in range(0, len(pixels), _BATCH):
            batch, familiar = slice(start, start + _BATCH), self._model.familiar
            flags[batch] = familiar.is_unfamiliar(pixels[batch]) if familiar else False

    def stages(self, pixels: Array, exits: tuple[int, ...]) -> Generator[tuple[int, Array], None, None]:
        values = run_ops(self._model, pixels[None], self._model.ops_for(exits))
        return ((index, values[self._model.stages[index].logits].ravel()) for index in exits)
