"""The NPU's variants of the weight-stationary grid."""

from dataclasses import dataclass, replace

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib.data import ArrayLayout, View
from amaranth.lib.wiring import In

from hwgen.blocks.registers import delay_cost, delayed
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.npu.machine import LINE_TAPS
from hwgen.parts import Resources
from hwgen.systolic.arithmetic import Chain
from hwgen.systolic.geometry import Group
from hwgen.systolic.ws_column import WeightRegisters, WsColumn, load_enables
from hwgen.systolic.ws_grid import WsGrid


@dataclass(frozen=True)
class DepthwiseGrid(WsGrid):
    """A weight-stationary grid whose first groups of columns can each filter their own channel.

    Three rows of cells that multiply the same value form a transposed FIR filter along a line,
    because a sum takes a cycle to move down each row.
    """

    filters: int
    lines: int

    @property
    def tap_delays(self) -> tuple[int, ...]:
        """For each line of each filter, the delay of its value from `swap`."""
        lines = range(self.lines)
        return tuple(g + LINE_TAPS * (line + 1) for g in range(self.filters) for line in lines)

    class Ports(WsGrid.Ports):
        #: For each filter, the current pixel and those above it, skewed by `tap_delays`.
        taps: View
        #: Bit n is the mode of the pixel that entered n + 1 cycles ago.
        depthwise: Signal

    def ports(self) -> Ports:
        return DepthwiseGrid.Ports(
            **vars(super().ports()),
            taps=In(ArrayLayout(self.geometry.activation.bits, self.filters * self.lines)),
            depthwise=In(self.filters + self.lines * LINE_TAPS - 1),
        )

    def for_timing(self) -> Block:
        """Which groups have a filter makes a difference, so all are timed."""
        return self

    def _activations(self, m: Module, io: Ports, group: int, from_left: Value) -> Value:  # type: ignore[override]
        if group >= self.filters:
            return from_left
        bits, rows = self.geometry.activation.bits, self.lines * LINE_TAPS
        from_left = Value.cast(from_left)
        chosen = (
            Mux(
                io.depthwise[group + row],
                io.taps[group * self.lines + row // LINE_TAPS],
                from_left.word_select(row, bits),
            )
            for row in range(rows)
        )
        return Cat(*chosen, from_left[rows * bits :])

    def own_cost(self) -> Resources:
        choices = self.filters * self.lines * LINE_TAPS * self.geometry.activation.bits
        return super().own_cost() + Resources(lut=choices)


class SplitColumn(WsColumn):
    """A column with a weight bus for each half of its rows. `weights` has the upper one first."""

    def ports(self) -> WsColumn.Ports:
        return replace(super().ports(), weights=In(ArrayLayout(self._weight_bits, 2 * self.count)))

    def submodules(self) -> Submodules:
        return {
            "encode": self.arithmetic.vector.encoders(2),
            "registers": [WeightRegisters(self.arithmetic.vector, self.rows // 2)] * 2,
            **self._own_cells("chain"),
        }

    def build(self, m: Module, io: WsColumn.Ports, inner: Instances) -> None:
        halves, rows = inner.each("registers", WeightRegisters.Ports), self.rows // 2
        chain: Chain.Ports = self._reach_cells(io, inner, "chain")
        weights = io.weights[: self.count].as_value(), io.weights[self.count :].as_value()
        buses = self.arithmetic.vector.encode(m, inner, "encode", weights)
        for index, (half, bus) in enumerate(zip(halves, buses, strict=True)):
            m.d.comb += [half.bus.eq(bus), half.load.eq(io.load_in.word_select(index, rows))]
            m.d.comb += half.swap.eq(delayed(m, io.swap, "lower_swap", index * rows))
        for row, a in enumerate(self._pass_on(m, io)):
            m.d.comb += chain.scalar[row].eq(a)
            m.d.comb += chain.vector[row].eq(halves[row // rows].active[row % rows])
        m.d.comb += io.sums.eq(chain.sums)


class SplitGrid(DepthwiseGrid):
    """A grid that can load a row of weights into each of its halves in one cycle.

    A swap reaches the lower half `half` cycles after the upper one, so its loads wait as long.
    """

    @property
    def half(self) -> int:
        return self.geometry.rows // 2

    class Ports(DepthwiseGrid.Ports):
        #: `b` serves the upper half only. This serves the lower, and comes `half` cycles later.
        lower_b: View
        #: With `load` of a row in the upper half: load that row of the lower half too.
        load_both: Signal

    def ports(self) -> Ports:
        ports = super().ports()
        return self.Ports(**vars(ports), lower_b=ports.b, load_both=In(1))

    def _column(self, group: Group) -> WsColumn:
        return SplitColumn(group.arithmetic, self.geometry.rows, group.count)

    def _load_enables(self, m: Module, io: Ports) -> Value:  # type: ignore[override]
        row, is_lower = io.load_row[:-1], io.load_row[-1]
        lower = delayed(m, io.load & (is_lower | io.load_both), "lower_load", self.half)
        return Cat(
            load_enables(m, io.load & ~is_lower, row, self.half),
            load_enables(m, lower, delayed(m, row, "lower_row", self.half), self.half),
        )

    def _weights(self, io: Ports, columns: range) -> Value:  # type: ignore[override]
        return Cat(bus[column] for bus in (io.b, io.lower_b) for column in columns)

    def own_cost(self) -> Resources:
        flags = self.half.bit_length()
        return super().own_cost() + delay_cost(flags, self.half, self.geometry.fabric)
