"""Finding near-duplicates, such as a camera's burst or a photo saved twice, in about linear time.

No fixed distance tells a burst from the rest: all of a fixed camera's photos are closer than two frames
of a hand-held burst. So this is single-linkage clustering at a geometric series of radii: an image's group
is the largest cluster around it that is small and gains no member over the next few steps. Dense regions
that thin out gradually, as handwritten digits or an unchanging scene do, have no such cluster.
"""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from edgesift.images.split.components import join, shared
from edgesift.images.types import Integers, Pixels

Floats = NDArray[np.float32]

# Distances are between thumbnails scaled to a length of about 1, where unrelated photos are near 1.4.
_MAX_RADIUS = 0.3
_RADIUS_STEP = 1.1
_STEPS = 48
# The steps by which a cluster must stand apart.
_CLEAR_GAP, _LIKELY_GAP = 4, 2
_FLAT_CONTRAST = 8.0  # In grey levels. Keeps the noise of a blank frame from being scaled up.
_BURST_LIMITS = 10, 100  # Between these, a burst may be a third of its class.
_TREES = 6
_LEAF = 64
_IMAGES_AT_ONCE = 8192


def near_duplicates(thumbnails: Pixels, labels: Integers) -> tuple[Integers, Integers]:
    """For each image, the first image of its group: among clear near-duplicates, and among likely ones."""
    count = len(thumbnails)
    first, second, distances = _links(thumbnails)
    limits = np.clip(np.bincount(labels)[labels] // 3, *_BURST_LIMITS)
    groups = dict.fromkeys((_CLEAR_GAP, _LIKELY_GAP), np.arange(count))
    recent: deque[tuple[Integers, Integers, NDArray[np.bool_]]] = deque(maxlen=_CLEAR_GAP + 1)
    clusters, previous = np.arange(count), -1.0
    for step in range(-_STEPS, _CLEAR_GAP + 1):
        radius = _MAX_RADIUS * _RADIUS_STEP**step
        new = (previous < distances) & (distances <= radius)
        clusters, previous = join(clusters, first[new], second[new]), radius
        sizes = np.bincount(clusters)[clusters]
        recent.append((clusters, sizes, shared(clusters, sizes <= limits)))
        for gap in groups:
            if gap < len(recent) and step <= gap:
                tighter, tighter_sizes, small = recent[-1 - gap]
                groups[gap] = np.where(small & (tighter_sizes == sizes), tighter, groups[gap])
    return groups[_CLEAR_GAP], groups[_LIKELY_GAP]


def _links(thumbnails: Pixels) -> tuple[Integers, Integers, Floats]:
    """Pairs of close images and their distances: spanning trees in the leaves of random-projection trees."""
    random = np.random.RandomState(0)  # The one generator whose stream NumPy promises to keep.
    depth = max(0, math.ceil(math.log2(len(thumbnails) / _LEAF)))
    found = []
    for _ in range(_TREES if depth else 1):
        leaves = _leaves(thumbnails, random.randn(thumbnails.shape[1], depth).astype(np.float32))
        for some in np.array_split(leaves, math.ceil(leaves.size / _IMAGES_AT_ONCE)):
            parents, distances = _spanning_trees(_normalised(thumbnails[some]))
            near = distances <= _MAX_RADIUS * _RADIUS_STEP**_CLEAR_GAP
            found.append((some[near], np.take_along_axis(some, parents, 1)[near], distances[near]))
    first, second, distances = map(np.concatenate, zip(*found, strict=True))
    return first, second, distances


def _normalised(thumbnails: Pixels) -> Floats:
    """Without brightness and contrast, which a camera adjusts from frame to frame."""
    points = thumbnails.astype(np.float32)
    points -= points.mean(-1, keepdims=True)
    squares = np.einsum("...i,...i", points, points)[..., None]
    points /= np.sqrt(squares + points.shape[-1] * _FLAT_CONTRAST**2)
    return points


def _leaves(thumbnails: Pixels, directions: Floats) -> Integers:
    """Halve the images along each direction in turn. A row for each leaf; repeats fill the rows up."""
    count, depth = len(thumbnails), directions.shape[1]
    chunks = np.array_split(thumbnails, math.ceil(count / _IMAGES_AT_ONCE))
    positions = np.concatenate([_normalised(chunk) @ directions for chunk in chunks])
    nodes = np.resize(np.arange(count), (1, math.ceil(count / 2**depth) * 2**depth))
    for level in range(depth):
        half = nodes.shape[1] // 2
        order = np.argsort(positions[nodes, level], axis=1, kind="stable")
        nodes = np.take_along_axis(nodes, order, 1).reshape(-1, half)
    return nodes


def _spanning_trees(points: Floats) -> tuple[Integers, Floats]:
    """Prim's algorithm in all (leaves, points, values) at once: each point's parent, and its distance."""
    points = points - points.mean(1, keepdims=True)  # Keeps small distances exact in a leaf of look-alikes.
    lengths = np.einsum("lpv,lpv->lp", points, points)
    squares = lengths[:, :, None] + lengths[:, None, :] - 2 * points @ points.transpose(0, 2, 1)
    leaves = np.arange(len(points))
    best = np.full(lengths.shape, np.inf, np.float32)
    parents = np.zeros(lengths.shape, np.int64)
    outside = np.ones(lengths.shape, bool)
    newest = np.zeros(len(points), np.int64)
    for _ in range(points.shape[1] - 1):
        outside[leaves, newest] = False
        offered = squares[leaves, newest]
        closer = outside & (offered < best)
        best, parents = np.where(closer, offered, best), np.where(closer, newest[:, None], parents)
        newest = np.where(outside, best, np.inf).argmin(1)
    return parents, np.sqrt(np.maximum(best, 0))
