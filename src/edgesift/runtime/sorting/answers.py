"""Classifying many photos and videos on every core, with only a few in memory at a time."""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from edgesift.errors import ImageError
from edgesift.images.capture import capture_time
from edgesift.images.decode.formats import has_video_suffix, open_image
from edgesift.images.decode.pixels import preprocess_opened, reading, upright_size
from edgesift.images.readers.stills import save_still
from edgesift.images.video import video_frames
from edgesift.model import Array, Speed
from edgesift.runtime.classifier import Classifier, Prediction

# Enough to keep the other threads busy while one reads a video.
_FILES_AHEAD = 256


class Answer(NamedTuple):
    """For a photo, or for one frame of a video."""

    prediction: Prediction
    second: tuple[str, float]
    """The second guess, and its confidence."""
    captured: datetime | None
    """As the camera wrote it."""
    offset: float | None = None
    """Seconds into the video."""
    still: Path | None = None


@dataclass
class FileAnswers:
    path: Path
    answers: list[Answer] = field(default_factory=list)
    error: str = ""
    """A damaged video has this beside the answers for the frames that could be read."""


def classify_files(
    classifier: Classifier, files: Iterable[Path], speed: Speed, fps: float, table: Path | None = None
) -> Generator[FileAnswers, None, None]:
    """In order. With a `table`, each frame that is taken from a video is saved beside it."""
    settings, stopped = classifier.model.preprocessing, threading.Event()

    def answer(pixels: Array, size: tuple[int, int], captured: datetime | None) -> Answer:
        prediction, logits = classifier.predict_with_logits(pixels, speed, size)
        return Answer(prediction, classifier.second_guess(prediction, logits), captured)

    def photo(path: Path) -> Iterator[Answer]:
        with reading(path) as file:
            image = open_image(file)
            pixels = preprocess_opened(image, settings)
            size, captured = upright_size(image), capture_time(image)
        yield answer(pixels, size, captured)

    def video(path: Path) -> Iterator[Answer]:
        for frame in video_frames(path, fps):
            if stopped.is_set():
                return
            still = table and save_still(table, path, frame.offset, frame.picture(), frame.captured)
            own = answer(frame.pixels(settings), frame.size, frame.captured)
            yield own._replace(offset=frame.offset, still=still)

    def classify(path: Path) -> FileAnswers:
        found = FileAnswers(path)
        try:
            found.answers.extend(video(path) if has_video_suffix(path.name) else photo(path))
        except ImageError as error:
            found.error = str(error)
        return found

    pending: deque[Future[FileAnswers]] = deque()
    pool = ThreadPoolExecutor(classifier.threads)
    try:
        for path in files:
            pending.append(pool.submit(classify, path))
            while pending and (len(pending) > _FILES_AHEAD or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
