"""A weight-stationary column: its double-buffered weights, and its chain of multipliers."""

from dataclasses import dataclass, replace

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib.data import ArrayLayout, View
from amaranth.lib.wiring import In, Out

from hwgen.blocks.registers import delay_cost, delayed, shape_of
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.record import ABSENT, Record
from hwgen.numerics import ceil_div
from hwgen.parts import Resources
from hwgen.systolic.arithmetic import Chain, Operand
from hwgen.systolic.column import Column
from hwgen.systolic.sparse_cells import (
    SparseSelect,
    Transpose,
    candidates_layout,
    sparse_weight_layout,
)
from hwgen.systolic.sparsity import GROUP, KEPT, POSITION_BITS

#: The rows of cells between two pipeline registers on a column's weight bus.
CELLS_PER_BUS_STAGE = 4


def load_enables(m: Module, load: Value, load_row: Value, rows: int) -> Value:
    """The `load` of `WeightRegisters`, from signals that come with their `bus`."""
    selected = []
    for row in range(rows):
        if row % CELLS_PER_BUS_STAGE == 0:
            load, load_row = delayed(m, load, "loading"), delayed(m, load_row, "loading_row")
        selected.append(load & (load_row == row))
    return Cat(selected)


@dataclass(frozen=True)
class WeightRegisters(Block):
    """A column's double-buffered weights: the next tile loads while the active one is in use."""

    weights: Operand
    rows: int

    class Ports(Record):
        #: The weight to load. It passes a register before each `CELLS_PER_BUS_STAGE` rows.
        bus: Signal
        #: Each row's enable for its shadow register, delayed to match `bus` at that row.
        load: Signal
        #: Copies the shadow weights to `active`, one row in each cycle from the top.
        swap: Signal
        active: list[Signal]

    def ports(self) -> Ports:
        width = self.weights.width
        return self.Ports(
            bus=In(width), load=In(self.rows), swap=In(1), active=Out(width).array(self.rows)
        )

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        bus, swap = io.bus, io.swap
        for row, output in enumerate(io.active):
            bus = delayed(m, bus, f"bus{row}", int(row % CELLS_PER_BUS_STAGE == 0))
            swap = delayed(m, swap, f"swap{row}", min(row, 1))
            shadow = Signal(len(bus), name=f"shadow{row}", reset_less=True)
            active = Signal(len(bus), name=f"active{row}", reset_less=True)
            with m.If(io.load[row]):
                m.d.sync += shadow.eq(bus)
            with m.If(swap):
                m.d.sync += active.eq(shadow)
            m.d.comb += output.eq(active)

    def own_cost(self) -> Resources:
        # Yosys absorbs the active weights into the DSPs, but not the shadow ones.
        registers = self.rows + ceil_div(self.rows, CELLS_PER_BUS_STAGE)
        return Resources(
            ff=self.weights.flip_flops * registers + self.weights.unabsorbed * self.rows
        )


@dataclass(frozen=True)
class WsColumn(Column):
    """A column of multipliers. Each holds a weight for every lane, and passes its activation on."""

    #: How many columns of results it computes.
    count: int

    @property
    def cells(self) -> Chain:
        return self.arithmetic.chain(self.rows)

    @property
    def latency(self) -> int:
        """Cycles from `swap`, which comes with row 0 of `a_in`, to `sums`."""
        return 1 + self.cells.latency

    @property
    def _activations(self) -> ArrayLayout:
        return ArrayLayout(self.arithmetic.scalar.width, self.rows)

    @property
    def _weight_bits(self) -> int:
        return self.arithmetic.vector.number.bits

    class Ports(Record):
        #: The activations. They go on to the next column a cycle later, as do the load enables.
        a_in: View
        a_out: View
        load_in: Signal
        load_out: Signal
        swap: Signal
        weights: View
        sums: View
        #: Only in a sparse column: which column of weights is using the multipliers.
        phase: Signal = ABSENT
        #: Only in a double-pumped column.
        cells: Chain.Ports = ABSENT

    def ports(self) -> Ports:
        return self.Ports(
            a_in=In(self._activations),
            a_out=Out(self._activations),
            load_in=In(self.rows),
            load_out=Out(self.rows),
            swap=In(1),
            weights=In(ArrayLayout(self._weight_bits, self.count)),
            sums=Out(ArrayLayout(shape_of(self.arithmetic.result.code), self.count)),
            cells=self._cells_port(),
        )

    def submodules(self) -> Submodules:
        return {
            "encode": self.arithmetic.vector.encoders(1),
            "registers": WeightRegisters(self.arithmetic.vector, self.rows),
            **self._own_cells("chain"),
        }

    def _load(self, m: Module, io: Ports, registers: WeightRegisters.Ports, weights: Value) -> None:
        m.d.comb += [registers.bus.eq(weights), registers.load.eq(io.load_in)]
        m.d.comb += registers.swap.eq(io.swap)

    def _pass_on(self, m: Module, io: Ports) -> list[Value]:
        """Register the activations and the load enables for the next column."""
        held = [delayed(m, a, f"a{index}") for index, a in enumerate(io.a_in)]
        m.d.comb += [io.a_out.eq(Cat(held)), io.load_out.eq(delayed(m, io.load_in, "load"))]
        return held

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        registers = inner.one("registers", WeightRegisters.Ports)
        chain: Chain.Ports = self._reach_cells(io, inner, "chain")
        (weights,) = self.arithmetic.vector.encode(m, inner, "encode", [io.weights.as_value()])
        self._load(m, io, registers, weights)
        for row, a in enumerate(self._pass_on(m, io)):
            m.d.comb += chain.scalar[row].eq(a)
            m.d.comb += chain.vector[row].eq(registers.active[row])
        m.d.comb += io.sums.eq(chain.sums)

    def own_cost(self) -> Resources:
        return Resources(ff=self.rows * (self.arithmetic.scalar.flip_flops + 1))


class SparseWsColumn(WsColumn):
    """A column of multipliers, time-multiplexed among `count` columns of weights.

    Two rows of cells share each group of four activations. Each lane holds another row of A.
    """

    @property
    def _lanes(self) -> int:
        return self.arithmetic.lanes

    @property
    def latency(self) -> int:
        """Cycles from `swap` to `sums`. Row 0 of `a_in`, and `phase`, are due a cycle after it."""
        return 1 + super().latency + (self._lanes if self._lanes > 1 else 0)

    @property
    def _activations(self) -> ArrayLayout:
        return ArrayLayout(candidates_layout(self.arithmetic), self.rows // KEPT)

    @property
    def _weight_bits(self) -> int:
        return self.arithmetic.scalar.number.bits + POSITION_BITS

    def ports(self) -> WsColumn.Ports:
        return replace(super().ports(), phase=In(range(self._lanes)))

    def submodules(self) -> Submodules:
        arithmetic, scalar = self.arithmetic, self.arithmetic.scalar
        width = self.count * (scalar.width + POSITION_BITS)
        transpose = Transpose(arithmetic.result.bits, self._lanes, self.count, arithmetic.fabric)
        return {
            "encode": scalar.encoders(self.count),
            "registers": WeightRegisters(Operand(scalar.number, width, width, width), self.rows),
            "select": [SparseSelect(arithmetic, self.count)] * self.rows,
            **self._own_cells("chain"),
            **({"transpose": transpose} if self._lanes > 1 else {}),
        }

    def build(self, m: Module, io: WsColumn.Ports, inner: Instances) -> None:
        registers = inner.one("registers", WeightRegisters.Ports)
        chain: Chain.Ports = self._reach_cells(io, inner, "chain")
        selects = inner.each("select", SparseSelect.Ports)
        sparse = [sparse_weight_layout(self.arithmetic.scalar.number.bits)(w) for w in io.weights]
        weights = self.arithmetic.scalar.encode(m, inner, "encode", (each.value for each in sparse))
        bus = Cat(Cat(w, each.position) for w, each in zip(weights, sparse, strict=True))
        self._load(m, io, registers, bus)
        held, phase = self._pass_on(m, io), io.phase
        for row, select in enumerate(selects):
            # The second row of a pair runs a cycle later, like the next column.
            candidates = (held if row % KEPT else io.a_in)[row // KEPT]
            m.d.comb += [select.candidates.eq(candidates), select.phase.eq(phase)]
            m.d.comb += select.weights.eq(registers.active[row])
            m.d.comb += chain.scalar[row].eq(select.scalar)
            m.d.comb += chain.vector[row].eq(select.vector)
            phase = delayed(m, phase, f"phase{row}")
        sums = chain.sums
        if self._lanes > 1:
            transpose = inner.one("transpose", Transpose.Ports)
            lag = self.cells.latency + 1 - self.rows
            m.d.comb += transpose.phase.eq(delayed(m, phase, "summed_phase", lag))
            m.d.comb += transpose.i.eq(sums)
            wait, is_deep = self._lanes - self.count, self.arithmetic.fabric.deep
            sums = delayed(m, transpose.o, "rows", wait, ends_in_flop=is_deep)
        m.d.comb += io.sums.eq(sums)

    def own_cost(self) -> Resources:
        candidates = GROUP * self.arithmetic.vector.flip_flops * (self.rows // KEPT)
        bits, wait = self.count * self.arithmetic.result.bits, self._lanes - self.count
        return Resources(ff=candidates + self.rows) + delay_cost(bits, wait, self.arithmetic.fabric)
