"""The weight-stationary grid: weights stay, activations move right, sums move down."""

from dataclasses import dataclass
from functools import cached_property

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib.data import ArrayLayout, View
from amaranth.lib.wiring import In, Out

from hwgen.blocks.registers import delayed, shape_of
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.record import Record
from hwgen.numerics import ceil_div
from hwgen.parts import Resources
from hwgen.systolic.arithmetic import Arithmetic
from hwgen.systolic.geometry import Group
from hwgen.systolic.grid import Grid
from hwgen.systolic.sparsity import GROUP, KEPT
from hwgen.systolic.ws_column import CELLS_PER_BUS_STAGE, SparseWsColumn, WsColumn, load_enables


@dataclass(frozen=True)
class ActivationPacker(Block):
    """Packs activations from `lanes` successive beats into a vector, held for `lanes` cycles."""

    arithmetic: Arithmetic

    class Ports(Record):
        i: Signal
        #: High with the activation of the last lane.
        is_last: Signal
        o: Signal

    def ports(self) -> Ports:
        vector = self.arithmetic.vector
        return self.Ports(i=In(vector.number.bits), is_last=In(1), o=Out(vector.width))

    def submodules(self) -> Submodules:
        return {"encode": self.arithmetic.vector.encoders(1)}

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        lanes = [io.i]
        for _ in range(self.arithmetic.lanes - 1):
            lanes.insert(0, delayed(m, lanes[0], "earlier"))
        (vector,) = self.arithmetic.vector.encode(m, inner, "encode", [Cat(lanes)])
        held = Signal(len(io.o), reset_less=True)
        with m.If(io.is_last):
            m.d.sync += held.eq(vector)
        m.d.comb += io.o.eq(held)

    def own_cost(self) -> Resources:
        vector = self.arithmetic.vector
        return Resources(ff=vector.number.bits * (self.arithmetic.lanes - 1) + vector.flip_flops)


class WsGrid(Grid):
    """The columns of a weight-stationary array, with the pipelines of `load` and `swap`."""

    def _column(self, group: Group) -> WsColumn:
        return WsColumn(group.arithmetic, self.geometry.rows, group.count)

    @property
    def _lag(self) -> int:
        """The cycles by which weights are delayed while a vector of activations fills."""
        return self.geometry.row_lanes - 1

    @property
    def b_delays(self) -> tuple[int, ...]:
        """For each column, the delay of its weight from `load`."""
        return self.geometry.column_delays(self._lag)

    @cached_property
    def latency(self) -> int:
        """Cycles from `swap` to the first of its `sums`."""
        return 1 + self._lag + max(column.latency for column in self._kinds.values())

    def _wait(self, group: Group) -> int:
        return self.latency - 1 - self._lag - self._kinds[group].latency

    class Ports(Grid.Ports):
        #: Writes `b` to the shadow weights of row `load_row`.
        load: Signal
        load_row: Signal
        #: Makes the shadow weights active. High with the first beat of a pass.
        swap: Signal
        #: In a sparse grid, the lane that this beat of `a` goes to. A pass starts at phase 0.
        phase: Signal
        #: Column group g comes g cycles after group 0.
        sums: View

    def ports(self) -> Ports:
        geometry = self.geometry
        return WsGrid.Ports(
            **vars(super().ports()),
            load=In(1),
            load_row=In(range(geometry.rows)),
            swap=In(1),
            phase=In(range(geometry.row_lanes)),
            sums=Out(ArrayLayout(shape_of(geometry.arithmetic.result.code), geometry.cols)),
        )

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        columns: list[WsColumn.Ports] = self._columns(inner)
        loads, swap = self._load_enables(m, io), delayed(m, io.swap, "late_swap", self._lag)
        a = Cat(self._build_edge(m, io.a, inner))
        for g, (column, indices) in enumerate(zip(columns, self.geometry.columns(), strict=True)):
            swap, a = delayed(m, swap, "swapping"), self._activations(m, io, g, a)
            m.d.comb += [column.a_in.eq(a), column.load_in.eq(loads), column.swap.eq(swap)]
            m.d.comb += column.weights.eq(self._weights(io, indices))
            m.d.comb += Cat(io.sums[c] for c in indices).eq(self._aligned(m, g, column.sums))
            a, loads = column.a_out, column.load_out

    def _load_enables(self, m: Module, io: Ports) -> Value:
        load = delayed(m, io.load, "late_load", self._lag)
        load_row = delayed(m, io.load_row, "late_load_row", self._lag)
        return load_enables(m, load, load_row, self.geometry.rows)

    def _weights(self, io: Ports, columns: range) -> Value:
        return Cat(io.b[column] for column in columns)

    def _activations(self, m: Module, io: Ports, group: int, from_left: Value) -> Value:
        """What a group of columns multiplies. A subclass may give it other values."""
        return from_left

    def own_cost(self) -> Resources:
        geometry, rows = self.geometry, self.geometry.rows
        address = (rows - 1).bit_length() + 1
        stages = ceil_div(rows, CELLS_PER_BUS_STAGE) + self._lag
        # Cells on one diagonal swap together, and synthesis gives them one flip-flop.
        flags = address * stages + len(geometry.groups) - 1
        decode = Resources(lut=rows * ceil_div(address, geometry.fabric.lut_inputs), ff=flags)
        return decode + self._edge_cost() + self._alignment_cost()


class SparseWsGrid(WsGrid):
    """A sparse weight-stationary grid, whose input stage packs rows of A into vectors."""

    def _column(self, group: Group) -> WsColumn:
        return SparseWsColumn(group.arithmetic, self.geometry.rows, group.count)

    @property
    def a_delays(self) -> tuple[int, ...]:
        return tuple(row for row in super().a_delays[::KEPT] for _ in range(GROUP))

    def _edge(self) -> list[Block]:
        return [ActivationPacker(self.geometry.arithmetic)] * len(self.a_delays)

    def _build_edge(self, m: Module, a: View, inner: Instances) -> list[Value]:
        packers = inner.each("edge", ActivationPacker.Ports)
        m.d.comb += [packer.i.eq(element) for packer, element in zip(packers, a, strict=True)]
        return [packer.o for packer in packers]

    def build(self, m: Module, io: WsGrid.Ports, inner: Instances) -> None:
        super().build(m, io, inner)
        packers = inner.each("edge", ActivationPacker.Ports)
        columns: list[WsColumn.Ports] = self._columns(inner)
        phases = [io.phase]
        for cycle in range(max(self.geometry.rows, len(columns))):
            phases.append(delayed(m, phases[-1], f"phase{cycle}"))
        for packer, cycles in zip(packers, self.a_delays, strict=True):
            m.d.comb += packer.is_last.eq(phases[cycles] == self._lag)
        # Column g runs `lanes + 1 + g` cycles late, and the phase repeats every `lanes` cycles.
        m.d.comb += [column.phase.eq(phases[1 + g]) for g, column in enumerate(columns)]

    def _edge_cost(self) -> Resources:
        diagonals = self.geometry.rows + len(self.geometry.groups)
        return Resources(ff=diagonals * self._lag.bit_length())
