"""The Python driver of spiking cores. This is copied into bundles: see `host/linker.py`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from math import prod
from typing import Any, ClassVar

import numpy as np

from hwgen.host.driver import Job, StreamDriver, named
from hwgen.numerics import IntFormat
from hwgen.spiking.beats import CLEAR_BIT, INPUT_STREAM, OUTPUT_STREAM, TAG_LOW


@dataclass(frozen=True)
class RealInput:
    """Values from `low` to `high` are multiplied by `scale`, and rounded."""

    low: float
    high: float
    scale: float


@dataclass(frozen=True)
class Output:
    """A population whose events have the channel innermost."""

    number: int
    size: int
    channels: int
    fires: bool = True
    #: What a readout's voltages are divided by, to be in the trained network's units.
    scale: Any = None

    def values(self, events: np.ndarray, steps: np.ndarray, count: int) -> np.ndarray:
        """For each of `count` steps, its spikes or voltages. `steps` has that of each event."""
        is_here = events[:, 0] >> TAG_LOW == self.number
        position, channel = np.divmod(events[is_here, 0] % (1 << TAG_LOW), self.channels)
        if (position >= self.size // self.channels).any():
            raise RuntimeError("an event came from a neuron that does not exist.")
        values = np.zeros((count, self.size), np.uint8 if self.fires else np.int32)
        neurons = channel * (self.size // self.channels) + position
        values[steps[is_here], neurons] = 1 if self.fires else events[is_here, 1].view(np.int32)
        return values if self.scale is None else (values / self.scale).astype(np.float32)


class SpikingDriver(StreamDriver):
    """Takes samples x steps x inputs, and gives samples x steps x neurons."""

    shape: ClassVar[tuple[int, ...]]
    #: The format of an event's spike count or value.
    tag: ClassVar[IntFormat]
    real_input: ClassVar[RealInput | None] = None
    outputs: ClassVar[tuple[Output, ...]]

    def _tags(self, x: np.ndarray) -> np.ndarray:
        sizes = [[size for size in shape if size > 1] for shape in (x.shape[2:], self.shape)]
        if x.ndim < 3 or not x.size or sizes[0] not in (sizes[1], [prod(self.shape)]):
            wanted = " x ".join(map(str, self.shape))
            raise ValueError(f"x has shape {x.shape}. Give samples x steps x {wanted}.")
        if real := self.real_input:
            if x.dtype.kind not in "biuf" or not ((x >= real.low) & (x <= real.high)).all():
                raise ValueError(f"x must hold numbers from {real.low:g} to {real.high:g}.")
            x = np.rint(x.astype(np.float64) * real.scale)
        return self.tag.cast(x, "x").reshape(len(x) * x.shape[1], -1)

    def pack(self, x: Any = None, /, **arrays: Any) -> Job:
        """A step is its events and then a row of all ones. A sample first clears all state."""
        x = named(x, arrays, ["x"])["x"]
        tags, source, sink = self._tags(x), self.streams[INPUT_STREAM], self.streams[OUTPUT_STREAM]
        (samples, length), (step, index) = x.shape[:2], np.nonzero(tags)
        lengths = np.bincount(step, minlength=len(tags)) + 1
        lengths[::length] += 1
        words = np.full(lengths.sum(), -1, "<i8")
        words[(lengths.cumsum() - lengths)[::length]] = 1 << CLEAR_BIT
        places = np.arange(len(index)) + step + step // length + 1
        words[places] = tags[step, index].astype(np.int64) << TAG_LOW | index
        rows = words.view("<u4").reshape(-1, 2)[:, : source.row]
        most = 1 + sum({each.number: each.size for each in self.outputs}.values())

        def unpack(received: Mapping[str, list[np.ndarray]]) -> np.ndarray:
            events = sink.unpack(received[sink.name], len(tags), None)
            ends = events[:, 0] == sink.element.max
            if ends.sum() != len(tags) or not ends[-1]:
                raise RuntimeError(f"{sink.name} gave {ends.sum()} of {len(tags)} steps. Reset it.")
            steps = ends.cumsum()[~ends]
            values = [each.values(events[~ends], steps, len(tags)) for each in self.outputs]
            return np.concatenate(values, axis=1).reshape(samples, length, -1)

        send = {source.name: source.pack(rows, lengths)}
        return Job(send, {sink.name: sink.expect(len(tags), most)}, unpack)

    def example(self, count: int = 1) -> dict[str, np.ndarray]:
        """So many samples of 16 steps, in which a tenth of the inputs fire."""
        fires = np.random.default_rng(0).random((count, 16, *self.shape)) < 0.1
        real = self.real_input
        return {"x": fires * (max(real.low, real.high, key=abs) / 2 if real else 1)}


@dataclass(frozen=True)
class Setting:
    """A register, or a window with a word for each neuron. It holds the value times `scale`."""

    address: int
    low: int
    high: int
    scale: int = 1
    #: None if it must be given.
    default: float | None = 0
    by_neuron: bool = False

    def words(self, name: str, given: Any, count: int) -> np.ndarray:
        values = np.asarray(given, np.float64).ravel() * self.scale
        words = np.rint(values)
        is_exact = self.scale > 1 or (words == values).all()
        if not (is_exact and ((words >= self.low) & (words <= self.high)).all()):
            raise ValueError(
                f"{name} must hold {'whole ' * (self.scale == 1)}numbers from "
                f"{self.low / self.scale:.10g} to {self.high / self.scale:.10g}."
            )
        if ((words != values) & (words == self.scale * ("decay" in name))).any():
            raise ValueError(f"{name} would round to no effect. Use steps of 1/{self.scale}.")
        if len(words) not in (1, count):
            raise ValueError(f"{name} has {len(words)} values. Give one, or {count}.")
        return np.broadcast_to(words.astype(np.int64), count)


@dataclass(frozen=True)
class Synapses:
    """Where each neuron's settings and weights lie. Rows of `lanes` neurons go round the cores."""

    address: int
    weight: IntFormat
    cores: int
    lanes: int
    #: The words of each core, in a window of settings and in that of the weights.
    neuron_stride: int
    weight_stride: int
    #: A word holds `per_bank` weights of `field_bits`. A row has `banks` words for each axon.
    field_bits: int
    per_bank: int
    banks: int

    def _located(self, neurons: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        row, lane = np.divmod(np.arange(neurons), self.lanes)
        return row % self.cores, row // self.cores, lane

    def neuron_offsets(self, neurons: int) -> np.ndarray:
        core, row, lane = self._located(neurons)
        return 4 * (core * self.neuron_stride + row * self.lanes + lane)

    def weight_places(self, neurons: int, axons: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The addresses of all words, each weight's index in those, and its lowest bit."""
        core, row, lane = (each[:, None] for each in self._located(neurons))
        words = (row * axons + np.arange(axons)) * self.banks + lane // self.per_bank
        words, index = np.unique(core * self.weight_stride + words, return_inverse=True)
        bits = lane % self.per_bank * self.field_bits
        return self.address + 4 * words, index.reshape(neurons, axons), bits


class ProgrammableDriver(SpikingDriver):
    """Given a `weight`, `infer` first writes it and all settings. Otherwise they stay."""

    usage: ClassVar[str] = "x, weight=weight, threshold=threshold"
    settings: ClassVar[dict[str, Setting]]
    synapses: ClassVar[Synapses]

    def _setup(self) -> None:
        #: By address, the settings that are registers. Unlike the windows, a reset clears them.
        self._registers: dict[int, int] = {}

    def restore(self) -> None:
        for address, word in self._registers.items():
            self._write(address, word)

    def _configure(self, given: dict[str, np.ndarray]) -> None:
        """Everything is checked before anything is written."""
        layout, neurons, (axons,) = self.synapses, self.outputs[0].size, self.shape
        weight = layout.weight.cast(given["weight"], "weight").astype(np.int64)
        if weight.shape != (neurons, axons):
            raise ValueError(f"weight has shape {weight.shape}. Give {neurons} x {axons}.")
        writes, registers = [], {}
        for name, setting in self.settings.items():
            offsets = layout.neuron_offsets(neurons if setting.by_neuron else 1)
            if name != "learn":
                words = setting.words(name, given.get(name, setting.default), len(offsets))
                writes.append((setting.address + offsets, words))
                if not setting.by_neuron:
                    registers[setting.address] = words[0]
        self._registers = registers
        addresses, index, bits = layout.weight_places(neurons, axons)
        fields = weight % (1 << layout.field_bits) << bits
        for places, words in (*writes, (addresses, np.bincount(index.ravel(), fields.ravel()))):
            for address, word in zip(places, words, strict=True):
                self._write(address, word)

    def infer(self, x: Any = None, /, **arrays: Any) -> Any:
        """`learn` is one value, or one for each sample. By default it is on if a rule is given."""
        configures = any(
            name in self.settings or name == "weight" for name in set(arrays) - {"learn"}
        )
        needed = ["x", *(["weight", "threshold"] if configures else [])]
        given = named(x, arrays, needed, [name for name in self.settings if name not in needed])
        x, switch = given["x"], self.settings.get("learn")
        self._tags(x)
        has_rule = "potentiation" in given or "depression" in given
        learns = (
            switch.words("learn", given.get("learn", has_rule), len(x)) if switch else [0] * len(x)
        )
        if configures:
            self._configure(given)
        results = []
        for learn, samples in groupby(range(len(x)), learns.__getitem__):
            if switch:
                self._write(switch.address, learn)
            results.append(self._run(self.pack(x[list(samples)])))
        return np.concatenate(results)

    def read_weights(self) -> np.ndarray:
        """As neurons x axons, with what the core has learnt."""
        layout = self.synapses
        addresses, index, bits = layout.weight_places(self.outputs[0].size, *self.shape)
        fields = np.array([self.device.read(int(at)) for at in addresses], np.int64)[index] >> bits
        return (fields - layout.weight.min) % (1 << layout.weight.bits) + layout.weight.min

    def example(self, count: int = 1) -> dict[str, np.ndarray]:
        """With random weights, and a threshold that they reach now and then."""
        weight, shape = self.synapses.weight, (self.outputs[0].size, *self.shape)
        threshold = np.array(min(4 * weight.max, self.settings["threshold"].high))
        weights = weight.random(np.random.default_rng(0), shape)
        return super().example(count) | {"weight": weights, "threshold": threshold}
