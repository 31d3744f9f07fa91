"""Each frame's features, worked out once and then kept in the cache under the frame's content."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgesift.errors import ImageError
from edgesift.images import preprocess
from edgesift.images.decode.batch import thumbnails
from edgesift.images.decode.pixels import reading
from edgesift.images.types import Pixels
from edgesift.labelling.cache import Cache, key_of, version_of
from edgesift.preprocessing import Preprocessing

Floats = NDArray[np.float32]

_THUMBNAIL_BYTES = 8 * 8 * 3


class Encoder(Protocol):
    name: str
    """It differs for encoders that give different features."""
    side: int
    width: int
    """Of a frame's features. They begin with a vector that is compared with those of phrases."""
    batch_size: int

    def pictures(self, pixels: Pixels) -> Floats: ...

    def phrases(self, texts: Sequence[str]) -> Floats: ...


class Features:
    """A row for each frame. One thread fills the rows, while others use those that are `ready`."""

    def __init__(self, paths: Sequence[str], encoder: Encoder, cache: Cache) -> None:
        self.paths, self._encoder, self._cache = paths, encoder, cache
        self.values = np.zeros((len(paths), encoder.width), np.float32)
        self.thumbnails = np.zeros((len(paths), _THUMBNAIL_BYTES), np.uint8)
        self.keys = np.zeros(len(paths), np.int64)
        """From the content, so the same for copies."""
        self.ready = np.zeros(len(paths), bool)
        self.damaged = 0

    def fill(self, order: Sequence[int], tell: Callable[[str], None]) -> Iterator[None]:
        """First all that the cache has, and then the others in this order. It yields after each batch."""
        missing = [frame for frame in order if not self._recall(frame)]
        yield
        size, settings = self._encoder.batch_size, Preprocessing(self._encoder.side, self._encoder.side)
        for start in range(0, len(missing), size):
            batch, entries = [], {}
            for frame in missing[start : start + size]:
                try:
                    with reading(self.paths[frame]) as file:
                        name = key_of("file", version_of(self.paths[frame]))
                        digest = hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
                    if not self._take(frame, digest):
                        batch.append((frame, digest, preprocess(self.paths[frame], settings)))
                    entries[name] = digest
                except ImageError as error:
                    self.damaged += 1
                    tell(f"skipped {error}")
            if batch:
                pixels = np.stack([each for *_, each in batch])
                rows = zip(batch, thumbnails(pixels), self._encoder.pictures(pixels), strict=True)
                for (_, digest, _), thumbnail, values in rows:
                    entries[self._key(digest)] = thumbnail.tobytes() + values.astype("<f2").tobytes()
            self._cache.put(entries)
            for frame, digest, _ in batch:
                self._take(frame, digest)
            yield

    def phrases(self, texts: Sequence[str]) -> Floats:
        keys = {text: key_of("phrase", self._encoder.name, text) for text in texts}
        if new := [text for text, key in keys.items() if not self._cache.get(key)]:
            vectors = self._encoder.phrases(new).astype("<f4")
            self._cache.put({keys[text]: row.tobytes() for text, row in zip(new, vectors, strict=True)})
        return np.stack([np.frombuffer(self._cache.get(keys[text]) or b"", "<f4") for text in texts])

    def _recall(self, frame: int) -> bool:
        """Without reading the file, which on a card takes far longer."""
        with suppress(OSError, ValueError):
            digest = self._cache.get(key_of("file", version_of(self.paths[frame])))
            return digest is not None and self._take(frame, digest)
        return False

    def _take(self, frame: int, digest: bytes) -> bool:
        if entry := self._cache.get(self._key(digest)):
            self.thumbnails[frame] = np.frombuffer(entry, np.uint8, _THUMBNAIL_BYTES)
            self.values[frame] = np.frombuffer(entry, "<f2", offset=_THUMBNAIL_BYTES)
            self.keys[frame], self.ready[frame] = int.from_bytes(digest[:7]), True
        return bool(entry)

    def _key(self, digest: bytes) -> bytes:
        return key_of("frame", self._encoder.name, digest)
