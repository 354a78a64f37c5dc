"""Layers that need no line buffer: add, multiply, concatenation and global pooling."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np
from amaranth.hdl import Cat, Module, Mux, Signal, Value

from hwgen.blocks.adders import AdderTree
from hwgen.blocks.fifo import Fifo
from hwgen.blocks.memory import Memory
from hwgen.blocks.multiply import MultiplyAdd, is_constant
from hwgen.blocks.registers import delay_cost, delayed, named
from hwgen.blocks.select import choice_cost
from hwgen.dataflow.hardware.constants import cheapest_memory
from hwgen.dataflow.hardware.elementwise import ElementwiseUnit, chain_cost, chain_units
from hwgen.dataflow.hardware.layer import Layer, fifo_timing, input_fifo
from hwgen.dataflow.hardware.output_fifo import OUTPUT_FIFO, UNITS, OutputFifo
from hwgen.dataflow.hardware.pooling import Reduction
from hwgen.dataflow.hardware.signals import count_cost, counter, elements, packed
from hwgen.dataflow.layer_timing import InputTiming, Timing
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.hdl.block import Instances, Submodules
from hwgen.hdl.stream import Stream, connect
from hwgen.parts import Fabric, Resources


@dataclass(frozen=True)
class BeatwiseLayer(Layer):
    """Computes at most one beat of `results` a cycle. With several inputs, each has a FIFO."""

    sources: tuple[StreamFormat, ...] = field(repr=False)
    results: StreamFormat
    units: tuple[ElementwiseUnit, ...] = field(repr=False)
    fabric: Fabric
    depths: tuple[int, ...] = field(default=(), kw_only=True, repr=False)

    @property
    def _lead(self) -> int:
        """The cycles from accepting an input beat to its result."""
        return 1

    @cached_property
    def _output_fifo(self) -> OutputFifo:
        return OutputFifo(self.results, self.results.lanes, self._lead, 1, self.units, self.fabric)

    @property
    def _has_fifos(self) -> bool:
        return len(self.sources) > 1

    @property
    def _input_fifos(self) -> list[Fifo]:
        pairs = zip(self.sources, self.depths or [4] * len(self.sources), strict=True)
        return [input_fifo(*pair, self.fabric) for pair in pairs] if self._has_fifos else []

    @property
    def in_formats(self) -> tuple[StreamFormat, ...]:
        return self.sources

    @property
    def out_format(self) -> StreamFormat:
        return self._output_fifo.out_format

    @property
    def capacities(self) -> tuple[int, ...]:
        return tuple(fifo.depth for fifo in self._input_fifos) or (0,)

    def with_depths(self, depths: tuple[int, ...]) -> Self:
        return replace(self, depths=depths)

    def _first_uses(self) -> list[np.ndarray]:
        return [np.arange(fmt.beats) for fmt in self.sources]

    def _reservations(self) -> np.ndarray:
        """When each output beat is begun."""
        return np.arange(self.cycles - self.results.beats, self.cycles)

    def timing(self) -> Timing:
        fifos, uses = self._input_fifos, self._first_uses()
        inputs = tuple(map(fifo_timing, fifos, uses) if fifos else map(InputTiming, uses))
        return Timing(self.cycles, inputs, *self._output_fifo.departures(self._reservations()))

    def submodules(self) -> Submodules:
        return {"fifo": self._input_fifos, OUTPUT_FIFO: self._output_fifo}

    def _buffered(self, m: Module, io: Layer.Ports, inner: Instances) -> list[Stream[Signal]]:
        """The input streams, behind their FIFOs if they have any."""
        fifos = inner.each("fifo", Fifo.Ports)
        for stream, fifo in zip(self.input_streams(io), fifos, strict=False):
            connect(m, stream, fifo.i)
        return [fifo.o for fifo in fifos] or [io.i]

    def _join(self, m: Module, heads: list[Stream[Signal]], has_credit: Value) -> Value:
        """Accepts a beat of every stream in the same cycle, and returns when that happens."""
        accept = named(m, Cat(has_credit, *(head.valid for head in heads)).all(), "accept")
        m.d.comb += [head.ready.eq(accept if len(heads) > 1 else has_credit) for head in heads]
        return accept

    def _deliver(
        self, m: Module, io: Layer.Ports, output: OutputFifo.Ports, reserve: Value, beat: Value
    ) -> None:
        """Connects the output FIFO. `beat` is valid `_lead` cycles after `reserve`."""
        m.d.comb += [output.reserve.eq(reserve), output.i.eq(beat)]
        m.d.comb += output.valid.eq(delayed(m, reserve, "done", self._lead, reset=True))
        connect(m, output.o, io.o)

    def own_cost(self) -> Resources:
        return Resources(lut=len(self.sources) + 1, ff=self._lead + self.results.width)


@dataclass(frozen=True)
class _Combining(BeatwiseLayer):
    """Combines its inputs lane by lane, each after its units in `before`."""

    before: tuple[tuple[ElementwiseUnit, ...], ...] = field(repr=False)

    @cached_property
    def _latencies(self) -> list[int]:
        return [sum(unit.latency for unit in units) for units in self.before]

    @property
    def _lead(self) -> int:
        return 1 + max(self._latencies)

    def _combined(self, m: Module, inner: Instances, lanes: list[tuple[Value, ...]]) -> Value:
        """A beat of results, from the operands of each lane."""
        raise NotImplementedError

    def submodules(self) -> Submodules:
        # The bench looks these names up in stored bundles.
        before = {f"i{k}_{UNITS}": units for k, units in enumerate(self.before)}
        return {**before, **super().submodules()}

    def build(self, m: Module, io: Layer.Ports, inner: Instances) -> None:
        output = inner.one(OUTPUT_FIFO, OutputFifo.Ports)
        heads, lanes = self._buffered(m, io, inner), []
        accept = self._join(m, heads, output.has_credit)
        for k, (head, units) in enumerate(zip(heads, self.before, strict=True)):
            wait = 1 + max(self._latencies) - self._latencies[k]
            beat = delayed(
                m, head.payload, f"beat{k}", wait, ends_in_flop=self.fabric.deep and wait > 1
            )
            if units:
                valid = delayed(m, accept, f"valid{k}", wait, reset=True)
                ports = inner.each(f"i{k}_{UNITS}", ElementwiseUnit.Ports)
                _, beat = chain_units(m, units, ports, valid, beat)
            lanes.append(elements(beat, units[-1].result if units else self.sources[k].element))
        results = self._combined(m, inner, list(zip(*lanes, strict=True)))
        self._deliver(m, io, output, accept, results)

    def own_cost(self) -> Resources:
        cost = sum(map(chain_cost, self.before), Resources(lut=2, ff=self._lead))
        for fmt, latency in zip(self.sources, self._latencies, strict=True):
            wait = 1 + max(self._latencies) - latency
            cost += delay_cost(fmt.width, wait, self.fabric, ends_in_flop=self.fabric.deep)
        return cost


@dataclass(frozen=True)
class SumLayer(_Combining):
    """Adds its inputs, each after its units in `before`. With one input, it only runs those."""

    tree: AdderTree = field(repr=False)

    @property
    def _lead(self) -> int:
        return super()._lead + self.tree.latency

    def _combined(self, m: Module, inner: Instances, lanes: list[tuple[Value, ...]]) -> Value:
        return Cat(self.tree.build(m, values) for values in lanes)

    def own_cost(self) -> Resources:
        return super().own_cost() + self.tree.cost() * self.results.lanes


@dataclass(frozen=True)
class ProductLayer(_Combining):
    """Multiplies its two inputs, each after its units in `before`."""

    product: MultiplyAdd = field(repr=False)

    @property
    def _lead(self) -> int:
        return super()._lead + self.product.latency

    def submodules(self) -> Submodules:
        return {**super().submodules(), "lane": [self.product] * self.results.lanes}

    def _combined(self, m: Module, inner: Instances, lanes: list[tuple[Value, ...]]) -> Value:
        multipliers = inner.each("lane", MultiplyAdd.Ports)
        for (x, factor), multiplier in zip(lanes, multipliers, strict=True):
            m.d.comb += multiplier.x.eq(x)
            if not is_constant(self.product.factor):
                m.d.comb += multiplier.factor.eq(factor)
        return packed((multiplier.o for multiplier in multipliers), self.results.element)


class ConcatLayer(BeatwiseLayer):
    """Concatenates channels: the inputs' beats one after another, or whole pixels side by side."""

    @property
    def _is_sequential(self) -> bool:
        return self.results.folds > 1

    def _first_uses(self) -> list[np.ndarray]:
        if not self._is_sequential:
            return super()._first_uses()
        times = np.arange(self.results.beats).reshape(-1, self.results.folds)
        edges = list(accumulate(fmt.folds for fmt in self.sources))
        return [share.ravel() for share in np.split(times, edges[:-1], axis=1)]

    def build(self, m: Module, io: Layer.Ports, inner: Instances) -> None:
        output = inner.one(OUTPUT_FIFO, OutputFifo.Ports)
        heads, has_credit = self._buffered(m, io, inner), output.has_credit
        beats = [
            packed(elements(head.payload, fmt.element), self.results.element)
            for head, fmt in zip(heads, self.sources, strict=True)
        ]
        if not self._is_sequential:
            accept, beat = self._join(m, heads, has_credit), Cat(beats)
        else:
            select, ends, beat = Signal(len(heads), name="select", init=1), [], beats[0]
            for k, (head, fmt) in enumerate(zip(heads, self.sources, strict=True)):
                m.d.comb += head.ready.eq(select[k] & has_credit)
                ends.append(counter(m, fmt.folds, head.valid & head.ready, f"fold{k}")[1])
                beat = Mux(select[k], beats[k], beat) if k else beat
            offered = (select & Cat(head.valid for head in heads)).any()
            accept = named(m, has_credit & offered, "accept")
            with m.If(accept & (select & Cat(ends)).any()):
                m.d.sync += select.eq(select.rotate_left(1))
        self._deliver(m, io, output, accept, delayed(m, beat, "beat"))

    def own_cost(self) -> Resources:
        multiplexer = choice_cost(self.results.width, len(self.sources), self.fabric)
        for fmt in self.sources:
            multiplexer += count_cost(fmt.folds) + Resources(lut=2, ff=1)
        return super().own_cost() + multiplexer * self._is_sequential


@dataclass(frozen=True)
class GlobalPoolLayer(BeatwiseLayer):
    """Reduces each channel over the whole map. It keeps one running value a channel."""

    reduction: Reduction

    @cached_property
    def _totals(self) -> Memory:
        return cheapest_memory(self.results.width, self.results.folds, self.fabric)

    @property
    def _lead(self) -> int:
        return self._totals.latency + 1

    def submodules(self) -> Submodules:
        totals = {"totals": self._totals} if self.results.folds > 1 else {}
        return {**super().submodules(), **totals}

    def build(self, m: Module, io: Layer.Ports, inner: Instances) -> None:
        (fmt,), output = self.sources, inner.one(OUTPUT_FIFO, OutputFifo.Ports)
        totals = inner.one("totals", Memory.Ports) if self.results.folds > 1 else None
        accept = named(m, io.i.valid & io.i.ready, "accept")
        fold, pixel_ends = counter(m, fmt.folds, accept, "fold")
        pixel, is_last = counter(m, fmt.pixels, accept & pixel_ends, "pixel")
        m.d.comb += io.i.ready.eq(output.has_credit | ~is_last)
        wait, is_late = self._totals.latency, self._totals.registered
        valid = delayed(m, accept, "valid", wait, reset=is_late)
        first = delayed(m, pixel == 0, "first", wait)
        beat = elements(delayed(m, io.i.payload, "beat", wait), fmt.element)
        latest = Signal(self.results.width, reset_less=True)
        so_far = elements(totals.read_data if totals else latest, self.results.element)
        sums = (self.reduction.next(*pair, first) for pair in zip(so_far, beat, strict=True))
        following = named(m, packed(sums, self.results.element), "following")
        with m.If(valid):
            m.d.sync += latest.eq(following)
        if totals:
            # A block RAM has so many words that one can be written back three cycles late.
            m.d.comb += totals.read_address.eq(fold)
            m.d.comb += totals.write_data.eq(latest if is_late else following)
            address = delayed(m, fold, "write_address", wait + is_late)
            write = delayed(m, valid, "write", is_late)
            m.d.comb += [totals.write.eq(write), totals.write_address.eq(address)]
        self._deliver(m, io, output, accept & is_last, latest)

    def own_cost(self) -> Resources:
        (fmt,) = self.sources
        counts = count_cost(fmt.folds) + count_cost(fmt.pixels)
        return counts + self.reduction.cost() * fmt.lanes + Resources(lut=6, ff=fmt.width + 8)
