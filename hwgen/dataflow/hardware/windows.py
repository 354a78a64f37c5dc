"""The layer that slides a window: convolution, dense, pooling, padding and upsampling."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Self

import numpy as np
from amaranth.hdl import Cat, Module, Value

from hwgen.blocks.registers import delay_cost, delayed
from hwgen.dataflow.hardware.constants import ConstantMemory, Constants
from hwgen.dataflow.hardware.dots import Dots, KernelPorts
from hwgen.dataflow.hardware.dsp_dots import DspDots
from hwgen.dataflow.hardware.elementwise import ElementwiseUnit
from hwgen.dataflow.hardware.layer import Layer
from hwgen.dataflow.hardware.line_buffer import LineBuffer
from hwgen.dataflow.hardware.output_fifo import OUTPUT_FIFO, OutputFifo
from hwgen.dataflow.hardware.pooling import Accumulator, Pool, Reduction
from hwgen.dataflow.hardware.signals import count_cost, counter, pieces
from hwgen.dataflow.layer_timing import Timing
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.stream import connect
from hwgen.parts import Resources


@dataclass(frozen=True)
class WindowLayer(Layer):
    """Reads taps from a line buffer, reduces them, and accumulates the steps of each result."""

    buffer: LineBuffer = field(repr=False)
    #: One for each group of channels that is worked on at once.
    kernels: tuple[Dots | Pool, ...] = field(repr=False)
    reduction: Reduction
    #: How many results are computed in parallel.
    count: int
    #: Their format as a stream, before the elementwise units.
    results: StreamFormat
    units: tuple[ElementwiseUnit, ...] = field(repr=False)
    weights: ConstantMemory | None = field(default=None, repr=False)
    #: The value of the padding, where the host loads it.
    fill: Constants | None = field(default=None, repr=False)

    @property
    def _accumulates(self) -> bool:
        return self.buffer.scan.steps > 1

    @property
    def _kernel_delay(self) -> int:
        """The cycles from a step to the kernels' outputs."""
        return self.buffer.latency + self.kernels[0].latency

    @cached_property
    def _output_fifo(self) -> OutputFifo:
        lead, period = self._kernel_delay + self._accumulates, self.buffer.scan.period
        rest = self.units, self.buffer.fabric, self._accumulates
        return OutputFifo(self.results, self.count, lead, period, *rest)

    @property
    def in_formats(self) -> tuple[StreamFormat, ...]:
        return (self.buffer.fmt,)

    @property
    def out_format(self) -> StreamFormat:
        return self._output_fifo.out_format

    @property
    def cycles(self) -> int:
        return max(self.buffer.scan.cycles, self.buffer.fmt.beats)

    @property
    def capacities(self) -> tuple[int, ...]:
        return (self.buffer.capacity,)

    def with_depths(self, depths: tuple[int, ...]) -> Self:
        weights = self.weights and replace(self.weights, is_draft=False)
        return replace(self, buffer=replace(self.buffer, depth=depths[0]), weights=weights)

    def timing(self) -> Timing:
        scan = self.buffer.scan
        reservations = np.arange(scan.results) * scan.period + scan.steps - 1
        departures = self._output_fifo.departures(reservations)
        return Timing(scan.cycles, (self.buffer.input_timing(),), *departures)

    def submodules(self) -> Submodules:
        # The bench looks these names up in stored bundles.
        memories: dict[str, Block | None] = {"weights": self.weights, "padding": self.fill}
        return {
            "buffer": self.buffer,
            **{name: memory for name, memory in memories.items() if memory},
            "kernel": self.kernels,
            "accumulator": [Accumulator(self.reduction)] * self.count * self._accumulates,
            OUTPUT_FIFO: self._output_fifo,
        }

    def build(self, m: Module, io: Layer.Ports, inner: Instances) -> None:
        buffer = inner.one("buffer", LineBuffer.Ports)
        kernels, groups = inner.each("kernel", KernelPorts), len(self.kernels)
        accumulators = inner.each("accumulator", Accumulator.Ports)
        output = inner.one(OUTPUT_FIFO, OutputFifo.Ports)
        connect(m, io.i, buffer.i)
        connect(m, output.o, io.o)
        m.d.comb += [buffer.has_credit.eq(output.has_credit), output.reserve.eq(buffer.reserve)]
        done = delayed(m, buffer.reserve, "done", self._output_fifo.lead, reset=True)
        m.d.comb += output.valid.eq(done)
        if self.fill:
            m.d.comb += buffer.fill.eq(inner.one("padding", Constants.Ports).fill[0])

        shares = pieces(buffer.taps, self.buffer.fmt.lanes // groups * self.buffer.element.bits)
        m.d.comb += [kernel.a.eq(Cat(shares[k::groups])) for k, kernel in enumerate(kernels)]
        if self.weights:
            weights = inner.one("weights", ConstantMemory.Ports)
            needed = self.buffer.latency + getattr(self.kernels[0], "WEIGHT_LAG", 0)
            lag = needed - ConstantMemory.LATENCY
            advance = delayed(m, buffer.step, "fetch", lag, reset=True)
            m.d.comb += weights.address.eq(counter(m, self.weights.depth, advance, "row")[0])
            rows = pieces(weights.word, self.weights.width // groups)
            m.d.comb += [kernel.w.eq(row) for kernel, row in zip(kernels, rows, strict=True)]

        bits = self.reduction.result.bits
        results: list[Value] = [value for k in kernels for value in pieces(k.o, bits)]
        if self._accumulates:
            wait, is_deep = self._kernel_delay, self.buffer.fabric.deep
            valid = delayed(m, buffer.step, "valid", wait, ends_in_flop=is_deep)
            first = delayed(m, buffer.first, "first", wait, ends_in_flop=is_deep)
            for value, total in zip(results, accumulators, strict=True):
                m.d.comb += [total.valid.eq(valid), total.first.eq(first), total.i.eq(value)]
            results = [total.o for total in accumulators]
        m.d.comb += output.i.eq(Cat(results))

    def _pruned_dsps(self) -> int:
        """The DSPs that synthesis removes, since their sums go only to lanes that ignore them."""
        ignored = {lane for unit in self.units for lane in unit.constant_lanes}
        columns = (c for k in self.kernels if ignored and isinstance(k, DspDots) for c in k.columns)
        pruned, lanes = 0, cycle(range(self.results.lanes))
        for column in columns:
            pruned += column.length * (set(islice(lanes, column.packing.count)) <= ignored)
        return pruned

    def own_cost(self) -> Resources:
        flags = delay_cost(2 * self._accumulates, self._kernel_delay, self.buffer.fabric)
        rows = count_cost(self.weights.depth) if self.weights else Resources()
        if self.weights and not self.weights.shares_columns:
            columns = Counter(c for k in self.kernels if isinstance(k, DspDots) for c in k.columns)
            rows += sum((c.joined_line_cost() * n for c, n in columns.items()), Resources())
        return flags + rows + Resources(ff=self._output_fifo.lead + 2, dsp=-self._pruned_dsps())
