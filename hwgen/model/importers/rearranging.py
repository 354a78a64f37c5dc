"""The host steps that rearrange a frame's elements."""

from itertools import permutations

import numpy as np

from hwgen.model.graph import Step
from hwgen.model.graph.operations import run


def moves(shape: tuple[int, ...], places: np.ndarray) -> tuple[Step, ...]:
    """The simplest steps that take frames of `shape` to their elements at `places`."""
    count, wanted = np.arange(np.prod(shape)).reshape(shape), places.reshape(-1)
    if count.size == places.size and len(shape) <= 5:
        # A few values rule out most orders at once.
        few = np.linspace(0, count.size - 1, 7).astype(int)
        for axes in permutations(range(len(shape))):
            turned = count.transpose(axes)
            if (turned.flat[few] == wanted[few]).all() and (turned.reshape(-1) == wanted).all():
                last = Step("reshape", (np.array(places.shape, np.int64),))
                in_order = axes == tuple(range(len(shape)))
                return (last,) if in_order else (Step("transpose", (np.array(axes),)), last)
    return (Step("gather", (places.astype(np.int64),)),)


def slicing(shape: tuple[int, ...], places: np.ndarray) -> tuple[Step, ...]:
    """A slice that takes frames of `shape` to their elements at `places`, if there is one."""
    if places.ndim != len(shape) or places.size >= np.prod(shape):
        return ()
    first, last = np.transpose(np.unravel_index(places.flat[[0, -1]], shape))
    strides = np.maximum((last - first) // np.maximum(np.subtract(places.shape, 1), 1), 1)
    step = Step("slice", (np.stack([first, last + 1, strides], 1),))
    taken = run([step], np.arange(np.prod(shape)).reshape(1, *shape))[0]
    return (step,) if np.array_equal(taken, places) else ()
