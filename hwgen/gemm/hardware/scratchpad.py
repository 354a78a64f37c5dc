"""A ring buffer of operand words, written row by row and read column by column."""

from dataclasses import dataclass
from typing import Self

from amaranth.hdl import Const, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from hwgen.blocks.memory import Memory, Storage
from hwgen.blocks.queue import Queue
from hwgen.blocks.registers import delayed, named
from hwgen.gemm.plan import STEPS_AHEAD, EnginePlan
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.record import Record, assign, registers_of, width_of
from hwgen.hdl.stream import Stream, connect, stream
from hwgen.numerics import bits_for, log2
from hwgen.parts import Fabric, Resources


def pointer_bits(words: int) -> int:
    """The width of a pointer into a ring: two more than an address, so distances have a sign."""
    return log2(words) + 2


class LoadPort(Record):
    """Fills a buffer in order. It has no back-pressure."""

    write: Signal
    data: Signal
    #: High with the last write of a load.
    done: Signal

    @classmethod
    def of(cls, bits: int) -> Self:
        return cls(write=Out(1), data=Out(bits), done=Out(1))


class ReadCommand(Record):
    """Reads a row-major matrix of words, column by column, in one or more passes."""

    #: A pointer to the first word.
    base: Signal
    #: The numbers of rows, columns and passes, each less one.
    last_row: Signal
    last_column: Signal
    last_pass: Signal
    #: The matrix is new, so the command waits for one more load to be done.
    waits: Signal
    #: The words before `base` are no longer needed.
    frees: Signal
    #: Passed on with each word.
    last_chunk: Signal


class OperandWord(Record):
    data: Signal
    #: The last word of its column.
    ends_column: Signal
    #: Any word of the last column.
    last_column: Signal
    #: From the word's command.
    last_chunk: Signal


class _Flags(Record):
    """What accompanies a word through the read pipeline."""

    ends_column: Signal
    last_column: Signal
    last_chunk: Signal
    is_padding: Signal


@dataclass(frozen=True)
class Scratchpad(Block):
    """A ring buffer of operands. It queues read commands, and runs them with no gap between."""

    width: int
    words: int
    storage: Storage
    fabric: Fabric
    most_rows: int
    most_columns: int
    most_passes: int
    #: Each column is padded with zero words, to a multiple of this many rows.
    multiple: int

    @property
    def latency(self) -> int:
        """Cycles from `load.done` to the first word."""
        return 2 + self.store.latency

    class Ports(Record):
        #: Empties the ring.
        start: Signal
        load: LoadPort
        command: Stream[ReadCommand]
        #: A pointer to the oldest word that is still needed. Those before may be overwritten.
        tail: Signal
        o: Stream[OperandWord]

    @property
    def _command(self) -> ReadCommand:
        return ReadCommand(
            base=Out(pointer_bits(self.words)),
            last_row=Out(bits_for(self.most_rows - 1)),
            last_column=Out(bits_for(self.most_columns - 1)),
            last_pass=Out(bits_for(self.most_passes - 1)),
            waits=Out(1),
            frees=Out(1),
            last_chunk=Out(1),
        )

    @property
    def store(self) -> Memory:
        shape = self.width, self.words, self.storage, self.fabric
        return Memory(*shape, starts_undefined=True).for_clock()

    def ports(self) -> Ports:
        bit = Out(1)
        word = OperandWord(data=Out(self.width), ends_column=bit, last_column=bit, last_chunk=bit)
        return self.Ports(
            start=In(1),
            load=In(LoadPort.of(self.width).signature),
            command=In(stream(self._command)),
            tail=Out(pointer_bits(self.words)),
            o=Out(stream(word)),
        )

    def submodules(self) -> Submodules:
        return {"commands": Queue.of(self._command, STEPS_AHEAD, self.fabric), "store": self.store}

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        commands: Queue.Ports[ReadCommand] = inner.one("commands", Queue.Ports)
        store = inner.one("store", Memory.Ports)
        connect(m, io.command, commands.i)
        self._read(m, io, commands.o, store)

        head = Signal(range(self.words), reset_less=True)
        m.d.comb += [store.write.eq(io.load.write), store.write_data.eq(io.load.data)]
        m.d.comb += store.write_address.eq(head)
        with m.If(io.start):
            m.d.sync += [head.eq(0), io.tail.eq(0)]
        with m.Elif(io.load.write):
            m.d.sync += head.eq(head + 1)

    def _read(
        self, m: Module, io: Ports, commands: Stream[ReadCommand], store: Memory.Ports
    ) -> None:
        """The stages are the loop counters, the address register, and the memory's registers."""
        command = commands.payload
        offset = Signal(range(self.words))
        loads = Signal(range(STEPS_AHEAD + 2))
        row = Signal(len(command.last_row))
        column = Signal(len(command.last_column))
        passes = Signal(len(command.last_pass))
        phase = Signal(range(self.multiple))
        padding = Signal(name="padding") if self.multiple > 1 else Const(0)
        advance = named(m, ~io.o.valid | io.o.ready, "advance")
        issues = named(m, commands.valid & (~command.waits | loads.any()), "issues")
        ends_rows = named(m, padding | (row == command.last_row), "ends_rows")
        ends_phase = named(m, phase == self.multiple - 1, "ends_phase")
        ends_column = named(m, ends_rows & ends_phase, "ends_column")
        last_column = named(m, column == command.last_column, "last_column")
        last_pass = named(m, passes == command.last_pass, "last_pass")
        m.d.comb += commands.ready.eq(issues & advance & ends_column & last_column & last_pass)
        m.d.sync += loads.eq(loads + io.load.done - (commands.ready & command.waits))
        with m.If(issues & advance):
            m.d.sync += [row.eq(row + 1), offset.eq(offset + command.last_column + 1)]
            if self.multiple > 1:
                m.d.sync += phase.eq(Mux(ends_phase, 0, phase + 1))
                m.d.sync += padding.eq(ends_rows & ~ends_phase)
            with m.If(ends_column & last_column):
                m.d.sync += [row.eq(0), column.eq(0), offset.eq(0)]
                m.d.sync += passes.eq(Mux(last_pass, 0, passes + 1))
            with m.Elif(ends_column):
                m.d.sync += [row.eq(0), column.eq(column + 1), offset.eq(column + 1)]

        stage = _Flags(ends_column=Out(1), last_column=Out(1), last_chunk=Out(1), is_padding=Out(1))
        issued, read = registers_of(stage, "issued"), registers_of(stage, "read")
        issued_address = Signal(range(self.words), reset_less=True)
        issued_valid = Signal()
        read_valid = Signal()
        flags = _Flags(
            ends_column=ends_column,
            last_column=last_column,
            last_chunk=command.last_chunk,
            is_padding=padding,
        )
        with m.If(advance):
            m.d.sync += [issued_valid.eq(issues), read_valid.eq(issued_valid)]
            m.d.sync += [*assign(read, issued), *assign(issued, flags)]
            m.d.sync += issued_address.eq(command.base + offset)
            # The previous command's last word is read in this cycle at the latest.
            with m.If(commands.valid & command.frees):
                m.d.sync += io.tail.eq(command.base)
        m.d.comb += [store.read.eq(advance), store.read_address.eq(issued_address)]
        if self.store.registered:
            fetched, read = read, registers_of(stage, "output")
            m.d.comb += store.advance.eq(advance)
            with m.If(advance):
                m.d.sync += assign(read, fetched)
                read_valid = delayed(m, read_valid, "output_valid", reset=True)
        word = OperandWord(
            data=Mux(read.is_padding, 0, store.read_data),
            ends_column=read.ends_column,
            last_column=read.last_column,
            last_chunk=read.last_chunk,
        )
        m.d.comb += [*assign(io.o.payload, word), io.o.valid.eq(read_valid)]

    def own_cost(self) -> Resources:
        bits, counters = log2(self.words), width_of(self._command) + bits_for(self.multiple - 1)
        luts = 26 + 2 * bits + 0.8 * counters + self.width * (self.multiple > 1)
        return Resources(lut=luts, ff=3 * bits + counters + 12 + 5 * self.store.registered)


def operand_scratchpads(plan: EnginePlan) -> tuple[Scratchpad, Scratchpad]:
    """Those of A and of B. A row panel is read once for each tile of a column panel."""
    memory = plan.words, plan.storage, plan.fabric
    a = Scratchpad(
        plan.k_step * plan.activation.bits,
        *memory,
        most_rows=plan.max_panel_rows,
        most_columns=plan.whole_k // plan.k_step,
        most_passes=plan.panel_tiles,
        multiple=1 if plan.is_weight_stationary else plan.rows,
    )
    b = Scratchpad(
        plan.cols * (plan.weight.bits + 2 * plan.is_sparse),
        *memory,
        most_rows=plan.b_rows(plan.whole_k),
        most_columns=plan.panel_tiles,
        most_passes=1,
        multiple=plan.rows,
    )
    return a, b
