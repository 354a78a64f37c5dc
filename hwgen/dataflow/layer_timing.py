"""One layer's timing: when its beats leave, given when they arrive, and the reverse.

A layer works through a frame in a fixed order, and stalls only for input or for back-pressure. Its
*local time* counts the cycles that it would take if it never stalled, and its *lag* is how far real
time is ahead of that. Lag only grows within a frame, so it is a running maximum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

#: Times below this are kept in 32 bits, with room to add a few. That halves the work.
_SHORT = 1 << 28


@dataclass(frozen=True)
class InputTiming:
    """When a layer uses and releases the beats of one input, in local time."""

    #: When each beat is first needed, which is at least `lead` cycles after it came.
    first_use: np.ndarray
    lead: int = 0
    #: `lead_out` cycles after `release[k]`, the buffer has freed `released[k]` beats in all.
    release: np.ndarray | None = None
    released: np.ndarray | None = None
    lead_out: int = 0


@dataclass(frozen=True)
class Timing:
    """A layer's timing: output beat k leaves `delay[k]` cycles after local time `launch[k]`."""

    cycles: int
    inputs: tuple[InputTiming, ...]
    launch: np.ndarray
    delay: np.ndarray | int


def narrowed(times: np.ndarray, most: int) -> np.ndarray:
    """`times` in 32 bits or in 64, as the latest time `most` needs."""
    return times.astype(np.int32 if most < _SHORT else np.int64, copy=False)


def _ranks(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """How many of `values` are at most each limit. Both are sorted."""
    if 16 * len(limits) <= len(values):
        return np.searchsorted(values, limits, "right")
    # A stable sort merges two sorted runs in one pass. The low bit marks the limits.
    merged = np.concatenate([values, limits])
    merged <<= 1
    merged[len(values) :] |= 1
    merged.sort(kind="stable")
    merged &= 1
    ranks = np.flatnonzero(merged.astype(bool))
    ranks -= np.arange(len(limits))
    return ranks


def _needed(first_use: np.ndarray, events: np.ndarray) -> np.ndarray | None:
    """How many beats must have arrived by each event. None stands for 1, 2, 3, ..."""
    if np.array_equal(first_use, events) and (first_use[1:] > first_use[:-1]).all():
        return None
    return _ranks(first_use, events)


class _Input:
    """How one input's beats interleave with the layer's outputs and releases, in any schedule."""

    def __init__(
        self, first_use: np.ndarray, lead: int, launch: np.ndarray, releases: list[np.ndarray]
    ) -> None:
        #: The local time by which each beat must have come.
        self.required = first_use - lead
        #: The beats that are needed by each launch, and by each release of each buffer.
        self.by_launch = _needed(first_use, launch)
        self.by_release = [_needed(first_use, release) for release in releases]

    def lags(self, arrivals: np.ndarray) -> np.ndarray:
        """The lag that each beat's arrival forces, after an entry for no beat at all."""
        lags = np.empty(len(arrivals) + 1, arrivals.dtype)
        lags[0] = np.iinfo(lags.dtype).min // 2
        np.subtract(arrivals, self.required, out=lags[1:])
        return lags

    def deadlines(self, slack: np.ndarray) -> np.ndarray:
        """The latest arrival of each beat, from the slack of the first output that needs it."""
        if self.by_launch is None:
            return slack + self.required
        deadlines = slack.repeat(np.diff(self.by_launch, prepend=0))
        deadlines += self.required
        return deadlines


class TimedLayer:
    """A layer that works as early as its inputs allow."""

    def __init__(self, timing: Timing) -> None:
        self._cycles, inputs = timing.cycles, timing.inputs
        #: The most that this layer can add to any time.
        self.span = timing.cycles + int(np.max(timing.delay)) + max(x.lead for x in inputs)
        launch = narrowed(timing.launch, self.span)
        self._departures = np.add(launch, timing.delay, dtype=launch.dtype)
        #: For each input with a buffer, when it releases beats, and how many are gone by then.
        self._buffers: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        releases = []
        for place, x in enumerate(inputs):
            if x.release is not None and x.released is not None:
                releases.append(narrowed(x.release, self.span))
                gone = np.append(x.released[-1] - len(x.first_use), x.released)
                self._buffers[place] = releases[-1] + x.lead_out, narrowed(gone, len(x.first_use))
        self.inputs = [
            _Input(narrowed(x.first_use, self.span), x.lead, launch, releases) for x in inputs
        ]

    def lags(self, arrivals: Sequence[np.ndarray], period: int | None) -> list[np.ndarray]:
        lags = [x.lags(times) for x, times in zip(self.inputs, arrivals, strict=True)]
        if period:
            # The frame before ends with the greatest lag, and this one cannot start sooner.
            lags[0][0] = max(lag.max() for lag in lags) + self._cycles - period
        return [np.maximum.accumulate(lag, out=lag) for lag in lags]

    def departures(self, lags: list[np.ndarray]) -> np.ndarray:
        return _real(self._departures, lags, [x.by_launch for x in self.inputs])

    def deadlines(self, outputs: np.ndarray, period: int | None) -> list[np.ndarray]:
        """The last cycle in which each input beat may come, if the outputs are to be in time."""
        slack = outputs - self._departures
        if period:
            slack[-1] = min(slack[-1], slack.min() + period - self._cycles)
        np.minimum.accumulate(slack[::-1], out=slack[::-1])
        return [x.deadlines(slack) for x in self.inputs]

    def depths(
        self, lags: list[np.ndarray], arrivals: Sequence[np.ndarray], period: int | None
    ) -> tuple[int, ...]:
        depths = [0] * len(arrivals)
        for k, (place, (local, gone)) in enumerate(self._buffers.items()):
            times = _real(local, lags, [x.by_release[k] for x in self.inputs])
            depths[place] = _depth(arrivals[place], times, gone, period)
        return tuple(depths)


def _real(local: np.ndarray, lags: list[np.ndarray], needed: list[np.ndarray | None]) -> np.ndarray:
    """The real times of events that each need `needed` beats of each input."""
    pairs = zip(lags, needed, strict=True)
    return local + reduce(np.maximum, (x[1:] if n is None else x.take(n) for x, n in pairs))


def _depth(arrivals: np.ndarray, times: np.ndarray, gone: np.ndarray, period: int | None) -> int:
    """The most beats in a buffer. It is fullest just before a release, of this frame or another."""
    beats, depths = len(arrivals), []
    frames, cuts = np.zeros(1, int), np.zeros(1, int)
    if period:
        first, last = (arrivals[[0, -1]] - times[0]) // period
        frames = np.arange(first, last + 1)
        cuts = np.searchsorted(arrivals, (times[0] + frames * period).astype(times.dtype))
    for frame, start, stop in zip(frames, cuts, [*cuts[1:], beats], strict=True):
        if start < stop:
            part, shift = arrivals[start:stop], int(frame) * (period or 0)
            low, high = np.searchsorted(times, part[[0, -1]] - shift, "right")
            held = _ranks(part, times[low:high] + (shift - 1))
            held -= gone[low:high]
            depths.append(held.max(initial=len(part) - gone[high]) + start - frame * beats)
    return int(max(depths))
