"""The cycle in which every beat of a frame passes, and from that the depth of each buffer.

Buffers are sized for two schedules without back-pressure: frames at the slowest layer's interval,
and one frame alone at the least latency. In both, each source sends each beat as late as it can.
The order of work never depends on timing, so hardware that can follow these schedules keeps their
interval and latency, and cannot deadlock under any gaps or back-pressure.

A state's layer reads a later layer, so the times in a loop are found by iteration. That layer is
paced at an interval that its loop can keep, and so a few rounds suffice for any number of steps.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hwgen.dataflow.layer_timing import TimedLayer, Timing, narrowed

#: Stands for a time that is too early, or too late, to matter.
_FAR = 1 << 50

#: The cycle of each beat, by the index of the layer or the port that sends it.
Times = dict[int, np.ndarray]
_Depths = list[tuple[int, ...]]


@dataclass(frozen=True)
class Wiring:
    #: For each layer, the layers that feed it. An input port feeds those with none.
    sources: Sequence[Sequence[int]]
    #: The layers that feed output ports. They may feed other layers too.
    outputs: Collection[int]
    #: For each state's layer, the beats in a step. It reads its first source that many beats
    #: late, and of its second only the first beat of a frame.
    states: Mapping[int, int]


@dataclass(frozen=True)
class Schedule:
    #: Cycles from a lone frame's first beat on any input to its last on any output, both counted.
    latency: int
    #: The same for a frame among others, which can delay it.
    busy_latency: int
    #: For each layer, the most beats that wait at each of its inputs.
    depths: list[tuple[int, ...]]


class _Passes:
    """The passes over all layers, for frames that come every `period` cycles, or for one alone."""

    def __init__(self, layers: Sequence[TimedLayer], wiring: Wiring, period: int | None) -> None:
        self._layers, self._period, self._states = layers, period, wiring.states
        self._outputs = wiring.outputs
        # An input port has the complement of its layer's index.
        self._sources = [producers or (~index,) for index, producers in enumerate(wiring.sources)]
        self._last_readers = {x: index for index, row in enumerate(self._sources) for x in row}
        self._kept = {*self._outputs, *(x for index in self._states for x in self._sources[index])}

    def _fed_back(self, index: int, kept: Times) -> list[np.ndarray]:
        """The arrivals at a state's layer, given the times of the round before."""
        if not kept:
            return [np.full(len(x.required), -_FAR) for x in self._layers[index].inputs]
        (values, frames), step = (kept[x] for x in self._sources[index]), self._states[index]
        return [np.append(values[-step:] - (self._period or _FAR), values[:-step]), frames[:1]]

    def _round(self, times: Times, before: Times, measure: bool) -> tuple[Times, _Depths]:
        kept, depths = {}, []
        for index, (layer, producers) in enumerate(zip(self._layers, self._sources, strict=True)):
            is_state = index in self._states
            arrivals = self._fed_back(index, before) if is_state else [times[x] for x in producers]
            times = {k: when for k, when in times.items() if self._last_readers.get(k, 0) > index}
            lags = layer.lags(arrivals, self._period)
            times[index] = layer.departures(lags)
            if index in self._kept:
                kept[index] = times[index]
            if measure:
                depths.append(layer.depths(lags, arrivals, self._period))
        return kept, depths

    def earliest(self, ports: Times, rounds: int = _FAR) -> Times | None:
        """The departures of the layers that feed outputs or states, if they settle in time."""
        before: Times = {}
        for _ in range(rounds):
            kept, _ = self._round(ports, before, measure=False)
            if not self._states or _are_equal(kept, before):
                return kept
            before = kept
        return None

    def _latest(self, deadlines: Times) -> tuple[Times, list[tuple[int, np.ndarray]]]:
        """The deadlines of the ports, and those that the states set for their sources."""
        fed_back = []
        for index in reversed(range(len(self._layers))):
            limits = self._layers[index].deadlines(deadlines.pop(index), self._period)
            if step := self._states.get(index):
                limits[0] = np.append(limits[0][step:], limits[0][:step] + (self._period or _FAR))
            for producer, limit in zip(self._sources[index], limits, strict=True):
                if step:
                    fed_back.append((producer, limit))
                else:
                    _tighten(deadlines, producer, limit)
        return deadlines, fed_back

    def schedule(self, ports: Times) -> Schedule:
        times = self.earliest(ports)
        assert times
        # Every output may end as late as the last. Holding an early one to its earliest times would
        # hurry the input, and the slower layers would need buffers for it.
        last = max(int(times[index][-1]) for index in self._outputs)
        # A state's values are due a frame later, unless its layer asks for them sooner.
        ends = {x: np.maximum(when, last) + (self._period or 0) for x, when in times.items()}
        ends |= {x: times[x] + (last - int(times[x][-1])) for x in self._outputs}
        while True:
            ports, fed_back = self._latest(dict(ends))
            before = dict(ends)
            for producer, limit in fed_back:
                _tighten(ends, producer, limit)
            if _are_equal(ends, before):
                break
        settled = self.earliest(ports) if self._states else None
        return Schedule(last + 1, last + 1, self._round(ports, settled or {}, measure=True)[1])


def _are_equal(a: Times, b: Times) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[index], b[index]) for index in a)


def _tighten(deadlines: Times, index: int, limits: np.ndarray) -> None:
    """Lowers the deadlines of a layer's beats, or of its first few, to `limits`."""
    known = deadlines.get(index, limits)
    limits = np.append(limits, known[len(limits) :]) if len(limits) < len(known) else limits
    deadlines[index] = np.minimum(known, limits)


def _prepared(
    timings: Iterable[Timing], wiring: Wiring, interval: int
) -> tuple[list[TimedLayer], Times]:
    """The layers, and the earliest arrivals at each input port."""
    layers, ports = [], {}
    for index, timing in enumerate(timings):
        layers.append(TimedLayer(timing))
        if not wiring.sources[index]:
            ports[~index] = timing.inputs[0].first_use
    most = _FAR if wiring.states else interval + sum(layer.span for layer in layers)
    return layers, {port: narrowed(times, most) for port, times in ports.items()}


class LoopCheck:
    """Tries different paces of the states on the same other layers."""

    def __init__(self, timings: Iterable[Timing], wiring: Wiring) -> None:
        self._layers, self._ports = _prepared(timings, wiring, _FAR)
        self._wiring = wiring

    def keeps(self, interval: int, states: Mapping[int, Timing]) -> bool:
        """Whether the loops keep up. If not, their times grow in every round."""
        for index, timing in states.items():
            self._layers[index] = TimedLayer(timing)
        passes = _Passes(self._layers, self._wiring, interval)
        return passes.earliest(self._ports, len(states) + 4) is not None


def schedule(timings: Iterable[Timing], wiring: Wiring, interval: int) -> Schedule:
    """Any loops must be able to keep the interval."""
    layers, ports = _prepared(timings, wiring, interval)
    alone, steady = (_Passes(layers, wiring, period).schedule(ports) for period in (None, interval))
    depths = [tuple(map(max, a, b)) for a, b in zip(alone.depths, steady.depths, strict=True)]
    return Schedule(alone.latency, max(alone.latency, steady.latency), depths)
