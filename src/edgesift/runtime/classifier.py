"""A loaded model, ready to classify."""

import math
import os
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from edgesift import images
from edgesift.compiler.targets import host_target
from edgesift.errors import EdgesiftError, ImageError
from edgesift.images.decode.workers import usable_cores
from edgesift.model import SPEEDS, Array, Model, Speed, costs
from edgesift.model.class_maps import NO_CELL, class_maps
from edgesift.model.file import load_with_checksum
from edgesift.model.softmax import confidence
from edgesift.model.stage import unknown_speed
from edgesift.preprocessing import Box, Preprocessing
from edgesift.runtime.cache import cached, compiled_for
from edgesift.runtime.native import Native
from edgesift.runtime.picture_size import picture_size
from edgesift.runtime.reference import Reference

_BOOL, _UINT8, _INT32, _FLOAT32 = map(np.dtype, ("bool", "uint8", "int32", "float32"))
# Starting a thread takes about as long as this many multiply-adds, twice over.
_MACS_PER_THREAD = 30_000_000
# The interpreter takes about a quarter of a photo model's time to compile for this much work.
_MOST_INTERPRETED_IMAGES, _MOST_INTERPRETED_MACS = 4, 10**9


@dataclass(frozen=True, slots=True)
class Prediction:
    label: str
    confidence: float
    exit: int
    unfamiliar: bool = False
    """The image is unlike those that the model learned from, so the label says little."""
    where: Box | None = None
    """The label's strongest cell, in shares of the upright picture's width and height.

    It is None for a pooled head, and for the background class.
    """


@dataclass(slots=True, eq=False)
class Result:
    logits: Array
    """float32, (N, classes), from the stage that answered."""
    exit: Array
    """int32, (N,)."""


def load(
    model: str | os.PathLike[str] | Model,
    target: str | None = None,
    threads: int | None = None,
    *,
    expected_images: int | None = None,
) -> "Classifier":
    """Check a .sift file and compile it, for this CPU unless `target` names another that it can run.

    If `expected_images` is too few to repay compiling, and no code is cached, the interpreter runs them.
    """
    if not isinstance(model, str | os.PathLike | Model):
        raise EdgesiftError(f"a model is the path of a .sift file or a Model, not {type(model).__name__}")
    model, checksum = (model, None) if isinstance(model, Model) else load_with_checksum(model)
    if target is None and _are_few(expected_images, model) and not cached(host_target(), checksum):
        target = "reference"
    return Classifier(model, target, threads, checksum)


def _are_few(count: int | None, model: Model) -> bool:
    return (
        count is not None
        and count <= _MOST_INTERPRETED_IMAGES
        and count * costs.macs(model, model.ops) <= _MOST_INTERPRETED_MACS
    )


class Classifier:
    """Safe to share between threads. A batch spreads over `threads`, by default one for each core."""

    def __init__(
        self,
        model: Model,
        target: str | None = None,
        threads: int | None = None,
        _checksum: str | None = None,
    ) -> None:
        if threads is not None and not (isinstance(threads, int | np.integer) and threads >= 1):
            raise EdgesiftError(f"threads must be at least 1 and a whole number, not {threads!r}")
        self.model = model
        self.classes = list(model.classes)
        self.threads = int(threads or 0) or usable_cores()
        self._engine: Native | Reference
        if target == "reference":
            self.target, self._engine = target, Reference(model)
        else:
            chosen = host_target(target)
            self.target = chosen.name
            self._engine = Native(model, compiled_for(model, chosen, _checksum), chosen)
        self.class_maps = class_maps(model)
        self._shape = model.preprocessing.shape
        self._outputs = len(model.classes)
        self._images_per_thread = 1 + _MACS_PER_THREAD // (1 + costs.macs(model, model.ops))

    def __reduce__(self) -> tuple[object, ...]:
        """Another process compiles it anew, for its own CPU."""
        return Classifier, (self.model, "reference" if self.target == "reference" else None)

    def preprocess(self, image: "images.ImageLike") -> Array:
        """A path, a file's bytes, a PIL image or an array, as the model's uint8 input (H, W, C)."""
        return images.preprocess(image, self.model.preprocessing)

    def predict(self, image: "images.ImageLike", speed: Speed = "auto") -> Prediction:
        pixels = self.preprocess(image)
        needs_size = self.model.preprocessing.fit == "crop" and any(self.class_maps)
        return self.predict_pixels(pixels, speed, picture_size(image) if needs_size else None)

    def predict_pixels(
        self, pixels: Array, speed: Speed = "auto", size: tuple[int, int] | None = None
    ) -> Prediction:
        """For one image that is preprocessed already. `size` is as for `where`."""
        return self.predict_with_logits(pixels, speed, size)[0]

    def predict_with_logits(
        self, pixels: Array, speed: Speed = "auto", size: tuple[int, int] | None = None
    ) -> tuple[Prediction, Array]:
        if speed not in SPEEDS:
            raise unknown_speed(speed)
        pixels = self._checked(pixels, (3,))
        logits, exits = np.empty(self._outputs, _FLOAT32), np.empty((), _INT32)
        cells = np.empty(self._outputs, _INT32) if any(self.class_maps) else None
        self._engine.run(pixels, logits, exits, speed, cells)
        index = int(exits)
        where = None if cells is None else self.where(index, cells[logits.argmax()], size)
        return self.prediction(logits, index, bool(self.unfamiliar(pixels)), where), logits

    def second_guess(self, prediction: Prediction, logits: Array) -> tuple[str, float]:
        """The likeliest class after a prediction's own, and its confidence."""
        if not math.isfinite(logits.max()):
            return self.classes[1], prediction.confidence
        best, second = np.argsort(-logits, kind="stable")[:2]
        gap = float(logits[second]) - float(logits[best])
        temperature = self.model.stages[prediction.exit].temperature
        return self.classes[second], prediction.confidence * math.exp(gap / temperature)

    def unfamiliar(self, pixels: Array) -> Array:
        """Which images are unlike those that the model learned from, for pixels as `run` takes them."""
        pixels = self._checked(pixels, (3, 4))
        flags = np.empty(pixels.shape[:-3], _BOOL)
        self._engine.check(pixels, flags)
        return flags

    def run(self, pixels: Array, speed: Speed = "auto") -> Result:
        """Classify uint8 pixels (N, H, W, C). If N is left out here, it is left out of the result too."""
        if speed not in SPEEDS:
            raise unknown_speed(speed)
        # The quickest test that passes the usual input, since this call is timed in nanoseconds.
        if not (type(pixels) is np.ndarray and pixels.dtype is _UINT8 and pixels.flags.c_contiguous):
            pixels = self._checked(pixels, (3, 4))
        shape = pixels.shape
        logits: Array
        exits: Array
        if shape == self._shape:
            logits, exits = np.empty(self._outputs, _FLOAT32), np.empty((), _INT32)
        elif shape[1:] == self._shape:
            logits, exits = np.empty((shape[0], self._outputs), _FLOAT32), np.empty(shape[0], _INT32)
            if shape[0] >= 2 * self._images_per_thread and self.threads > 1:
                self._run_in_threads(pixels, logits, exits, speed)
                return Result(logits, exits)
        else:
            raise self._wrong_pixels(pixels, (3, 4))
        self._engine.run(pixels, logits, exits, speed)
        return Result(logits, exits)

    def stages(self, pixels: Array, exits: Iterable[int]) -> Generator[tuple[int, Array], None, None]:
        """One image's logits at each of these exits in order. An exit's work waits until it is asked for."""
        return self._engine.stages(self._checked(pixels, (3,)), self._in_order(exits))

    def stages_with_cells(
        self, pixels: Array, exits: Iterable[int]
    ) -> Generator[tuple[int, Array, Array], None, None]:
        """As `stages`, and with each class's strongest cell at that exit, for `where`."""
        cells = np.full((len(self.model.stages), self._outputs), NO_CELL, _INT32)
        found = cells if any(self.class_maps) else None
        stages = self._engine.stages(self._checked(pixels, (3,)), self._in_order(exits), found)
        return ((index, logits, cells[index]) for index, logits in stages)

    def where(
        self,
        index: int,
        cell: int,
        size: tuple[int, int] | None = None,
        settings: Preprocessing | None = None,
    ) -> Box | None:
        """A cell of the exit `index`, in shares of the upright picture whose width and height are `size`.

        `settings` are those that made the pixels, if not the model's.
        """
        class_map = self.class_maps[index]
        if class_map is None or cell == NO_CELL:
            return None
        return (settings or self.model.preprocessing).in_picture(class_map.box(int(cell)), size)

    def logits_at(self, pixels: Array, exits: Iterable[int]) -> dict[int, Array]:
        return dict(self.stages(pixels, exits))

    def predict_at(self, pixels: Array, exits: Iterable[int]) -> dict[int, Prediction]:
        unfamiliar = bool(self.unfamiliar(self._checked(pixels, (3,))))
        return {
            index: self.prediction(logits, index, unfamiliar, self.where(index, cells[logits.argmax()]))
            for index, logits, cells in self.stages_with_cells(pixels, exits)
        }

    def prediction(
        self, logits: Array, index: int, unfamiliar: bool = False, where: Box | None = None
    ) -> Prediction:
        """For one image's logits from the exit `index`."""
        if logits.shape[-1:] != (self._outputs,) or logits.size != self._outputs:
            raise EdgesiftError(f"one image has {self._outputs} logits, not an array of {logits.shape}")
        logits = logits.reshape(-1)
        best = logits.argmax()
        if not math.isfinite(logits[best]):
            # Float layers overflow only on an image unlike any that they learned from.
            return Prediction(self.model.classes[0], 1 / self._outputs, index, unfamiliar=True)
        top = float(confidence(logits, self.model.stages[index].temperature))
        return Prediction(self.model.classes[best], top, index, unfamiliar, where)

    def _in_order(self, exits: Iterable[int]) -> tuple[int, ...]:
        wanted = tuple(sorted(set(exits)))
        if wanted and not 0 <= wanted[0] <= wanted[-1] < len(self.model.stages):
            raise EdgesiftError(
                f"this model's exits are 0 to {len(self.model.stages) - 1}, not {list(wanted)}"
            )
        return wanted

    def _run_in_threads(self, pixels: Array, logits: Array, exits: Array, speed: Speed) -> None:
        # A pool for each call, because one that outlived the call would hang in a forked child.
        workers = min(self.threads, len(pixels) // self._images_per_thread)
        # More parts than workers, since images that stop early make parts uneven.
        step = max(self._images_per_thread, len(pixels) // (8 * workers))
        parts = [slice(start, start + step) for start in range(0, len(pixels), step)]
        with ThreadPoolExecutor(workers) as pool:
            list(
                pool.map(lambda part: self._engine.run(pixels[part], logits[part], exits[part], speed), parts)
            )

    def _checked(self, pixels: Array, ranks: tuple[int, ...]) -> Array:
        if (
            isinstance(pixels, np.ndarray)
            and pixels.dtype == _UINT8
            and pixels.ndim in ranks
            and pixels.shape[-3:] == self._shape
        ):
            return np.ascontiguousarray(pixels)
        raise self._wrong_pixels(pixels, ranks)

    def _wrong_pixels(self, pixels: object, ranks: tuple[int, ...]) -> ImageError:
        height, width, channels = self._shape
        wanted = " or ".join(f"({'N, ' * (rank - 3)}{height}, {width}, {channels})" for rank in ranks)
        given = (
            f"{pixels.dtype} of shape {pixels.shape}"
            if isinstance(pixels, np.ndarray)
            else type(pixels).__name__
        )
        return ImageError(
            f"pixels must be a uint8 array of shape {wanted}, not {given}; preprocess() makes one"
        )
