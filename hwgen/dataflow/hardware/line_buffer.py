"""The line buffer: a ring buffer of recent input, from which a layer reads its windows."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_, or_

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib.data import View
from amaranth.lib.wiring import In, Out

from hwgen.blocks.memory import Memory, Storage
from hwgen.blocks.multiply import operand, operand_port
from hwgen.blocks.registers import add_logic, delayed, named, resized
from hwgen.dataflow.hardware.constants import cheapest_storage
from hwgen.dataflow.hardware.loops import LoopCounters
from hwgen.dataflow.hardware.signals import count_cost, counter, elements, vector
from hwgen.dataflow.layer_timing import InputTiming
from hwgen.dataflow.scan import Position, Scan
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.record import ABSENT, Record
from hwgen.hdl.stream import Stream, stream
from hwgen.numerics import IntFormat, Span, ceil_div
from hwgen.parts import Fabric, Resources


@dataclass(frozen=True)
class LineBuffer(Block):
    """A sliding-window generator. It stores beats, and reads one step of a scan in each cycle.

    Writer and reader are decoupled, so the next row or frame comes in while this one is read.
    """

    scan: Scan
    fmt: StreamFormat
    #: The format of the taps, which holds `fill` too.
    element: IntFormat
    #: The values that the padding may have.
    fill: Span
    depth: int
    fabric: Fabric
    storage: Storage | None = None
    #: Whether lanes past a pixel's last channel must read as the least value.
    masks_spare_lanes: bool = False

    class Ports(Record):
        i: Stream[Signal]
        #: The value of the padding, unless it is a constant.
        fill: Signal = ABSENT
        #: From the output FIFO. The last step of a result waits for it.
        has_credit: Signal
        #: High in each cycle in which the scan advances.
        step: Signal
        #: High with the last step of a result.
        reserve: Signal
        #: High with the first step of a result.
        first: Signal
        #: The lanes of each tap, `latency` cycles after `step`.
        taps: View

    @property
    def latency(self) -> int:
        """At a fast clock the RAMs have output registers, whatever their depth turns out to be."""
        return 3 + self.fabric.deep

    def input_timing(self) -> InputTiming:
        return InputTiming(self.scan.first_use(), 1, *self.scan.releases(), 3)

    @cached_property
    def _offsets(self) -> list[int]:
        return [self.scan.address(tap) for tap in self.scan.taps]

    @cached_property
    def _depths(self) -> list[int]:
        """Each tap has its own RAM, which need not keep beats older than that tap reads."""
        return [1 << max(self.depth - offset, 3).bit_length() for offset in self._offsets]

    @property
    def capacity(self) -> int:
        return min(map(sum, zip(self._depths, self._offsets, strict=True)))

    @cached_property
    def _pointer_bits(self) -> int:
        """Enough bits to compare the pointers, though the reader may skip ahead of the writer."""
        scan = self.scan
        rest = scan.beats - scan.travel(scan.strides, 0, scan.forward_depth)
        reach = max(self._depths[0], self.capacity, rest, *scan.strides)
        return reach.bit_length() + 1 + self.fabric.deep

    @property
    def _newest(self) -> Span:
        """The range of the last tap's address, in beats from the frame's start."""
        first = self.scan.address(self.scan.start) + self.scan.reach
        return Span(first, first + self.scan.travel(self.scan.strides))

    @property
    def _margin_bits(self) -> int:
        return Span(min(-self._newest.high, 0) - 1, self.capacity).format.bits

    @cached_property
    def _padded_axes(self) -> list[tuple[int, Span]]:
        """The axes on which some tap leaves the frame, with the first tap's range."""
        scan, axes = self.scan, []
        for axis, (start, size) in enumerate(zip(scan.start, scan.size, strict=True)):
            span = Span(start, start + scan.travel([loop.move[axis] for loop in scan.loops]))
            if span.low < 0 or span.high + scan.taps[-1][axis] >= size:
                axes.append((axis, span))
        return axes

    def ports(self) -> Ports:
        taps = vector(self.element, len(self.scan.taps) * self.fmt.lanes)
        return self.Ports(
            i=In(stream(self.fmt.width)),
            fill=operand_port(self.fill),
            has_credit=In(1),
            step=Out(1),
            reserve=Out(1),
            first=Out(1),
            taps=Out(taps),
        )

    def submodules(self) -> Submodules:
        width, fabric, rings = self.fmt.width, self.fabric, []
        for depth in self._depths:
            storage = self.storage or cheapest_storage(width, depth, fabric)
            rings.append(Memory(width, depth, storage, fabric, registered=fabric.deep))
        return {"ring": rings}

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        scan, rings = self.scan, inner.each("ring", Memory.Ports)
        loops = LoopCounters(m, scan, io.step)
        pointer = IntFormat(self._pointer_bits, False)
        origin = loops.induction_variable(
            "origin", pointer, scan.address(scan.start), scan.strides, scan.beats
        )
        write = named(m, io.i.valid & io.i.ready, "write")

        ends_result = loops.ends[scan.result_depth]
        conditions = [self._arrived(m, loops, write), io.has_credit | ~ends_result]
        if scan.pause:
            paused = Signal()
            _, resumes = counter(m, scan.pause, paused, "pause")
            m.d.sync += paused.eq(io.reserve | (paused & ~resumes))
            conditions.append(~paused)
        m.d.comb += [io.step.eq(reduce(and_, conditions)), io.reserve.eq(io.step & ends_result)]
        m.d.comb += io.first.eq(loops.is_first(scan.result_depth, "starts_result"))

        # The ring holds the beats from `head`, the oldest that is still needed, up to `tail`.
        tail = Signal(pointer.bits)
        # At a fast clock `head` is kept `lead` ahead, so that a sign tells whether there is room.
        lead = (self.capacity - 1) * self.fabric.deep
        head = Signal(pointer.bits, init=(origin.init + lead) & pointer.max)
        level = Signal(signed(pointer.bits))
        releases = loops.is_first(scan.forward_depth, "releases")
        if self._overshoots:
            newest = loops.induction_variable(
                "newest", self._newest.format, self._newest.low, scan.strides
            )
            releases &= newest <= self._newest.low + scan.beats
        with m.If(releases):
            m.d.sync += head.eq(origin + lead if lead else origin)
        with m.If(write):
            m.d.sync += tail.eq(tail + 1)
        m.d.comb += level.eq(tail - head)
        m.d.sync += io.i.ready.eq(level[-1] if lead else level < self.capacity - 1)
        for ring in rings:
            m.d.comb += [ring.write.eq(write), ring.write_address.eq(tail)]
            m.d.comb += ring.write_data.eq(io.i.payload)
        self._read(m, io, rings, loops, origin)

    def _arrived(self, m: Module, loops: LoopCounters, write: Value) -> Value:
        """Whether the beats that the next step reads have been written."""
        scan, bits = self.scan, self._margin_bits
        _, completes = counter(m, scan.beats, write, "written")
        whole_frames = Signal(range(self._most_frames + 1))
        frame_written = named(m, write & completes, "frame_written")
        with m.If(frame_written ^ (loops.step & loops.ends[0])):
            m.d.sync += whole_frames.eq(whole_frames + Mux(frame_written, 1, -1))
        if scan.beats == 1:
            return whole_frames.any()
        # The beats written beyond the last tap. Testing a sign is faster than comparing pointers.
        margin = Signal(signed(bits), init=Const(-self._newest.low - 1, signed(bits)).value)
        move = loops.increment("margin", bits, [-stride for stride in scan.strides], -scan.beats)
        m.d.sync += margin.eq(add_logic(margin, Mux(loops.step, move, 0), bits, write))
        partly = ~margin[-1] & ~loops.ends[0]
        if self._newest.low < 0:
            begun = Signal()
            with m.If(write):
                m.d.sync += begun.eq(~completes)
            partly &= begun
        return named(m, whole_frames.any() | partly, "arrived")

    def _read(
        self, m: Module, io: Ports, rings: list[Memory.Ports], loops: LoopCounters, origin: Value
    ) -> None:
        places, taps = {}, []
        for axis, span in self._padded_axes:
            moves = [loop.move[axis] for loop in self.scan.loops]
            places[axis] = loops.induction_variable(
                Position._fields[axis], span.format, span.low, moves
            )
        wait = self.latency - 1
        blank = delayed(m, loops.lasts[-1], "blank", wait) if self.masks_spare_lanes else None
        for index, (tap, ring) in enumerate(zip(self.scan.taps, rings, strict=True)):
            address = origin + self._offsets[index] if index else origin
            address = delayed(m, resized(address, len(ring.read_address)), f"address{index}")
            m.d.comb += ring.read_address.eq(address)
            outside = self._outside(tap, places)
            word = self._padded(m, io, ring.read_data, outside, blank)
            only_delays = self.fabric.deep and outside is None
            taps.append(delayed(m, word, f"tap{index}", ends_in_flop=only_delays))
        m.d.comb += io.taps.eq(Cat(taps))

    @property
    def _most_frames(self) -> int:
        return ceil_div(self.capacity, self.scan.beats) + 1

    @property
    def _overshoots(self) -> bool:
        """Whether windows in the padding start beyond where the next frame's first one does."""
        return self.scan.travel(self.scan.strides, 0, self.scan.forward_depth) > self.scan.beats

    def _outside(self, tap: Position, places: dict[int, Signal]) -> Value | None:
        tests = []
        for axis, span in self._padded_axes:
            first, stop = -tap[axis], self.scan.size[axis] - tap[axis]
            if span.high < first or span.low >= stop:
                return Const(1, 1)
            tests += [places[axis] < first] if span.low < first else []
            tests += [places[axis] >= stop] if span.high >= stop else []
        return reduce(or_, tests) if tests else None

    def _padded(
        self, m: Module, io: Ports, word: Value, outside: Value | None, blank: Value | None
    ) -> Value:
        fmt, bits = self.fmt, self.element.bits
        if fmt.element.bits != bits:
            word = Cat(resized(value, bits) for value in elements(word, fmt.element))
        if outside is not None:
            fill = resized(operand(io, "fill", self.fill), bits).replicate(fmt.lanes)
            late = delayed(m, outside, "outside", self.latency - 1, ends_in_flop=self.fabric.deep)
            word = Mux(late, fill, word)
        if blank is None:
            return word
        word, kept = named(m, word, "word"), (fmt.lanes - fmt.spare) * bits
        least = Const(self.element.min, bits).replicate(fmt.spare)
        return Cat(word[:kept], Mux(blank, least, word[kept:]))

    def own_cost(self) -> Resources:
        scan, bits, taps = self.scan, self._pointer_bits, len(self.scan.taps)
        margin, address = self._margin_bits, (self._depths[0] - 1).bit_length()
        places = sum(span.format.bits for _, span in self._padded_axes)
        counts = [*(loop.length for loop in scan.loops), scan.beats, scan.pause + 1]
        cost = sum(map(count_cost, counts), Resources())
        variables, frames = (
            margin * (1 + self._overshoots) + bits + places,
            self._most_frames.bit_length(),
        )
        cost += Resources(lut=variables * (0.3 + 0.1 * len(scan.loops)), ff=variables)
        cost += Resources(lut=1.2 * bits + margin + 2 * len(scan.loops) + frames + 5)
        cost += Resources(ff=2 * bits + frames + 2 + taps * address)
        edges = len(self._padded_axes)
        cost += Resources(
            lut=taps * 2 * edges + taps - 1, ff=(self.latency - 1) * taps * bool(edges)
        )
        data = taps * self.fmt.lanes * self.element.bits
        return cost + Resources(lut=data * bool(edges) * (self.fill.low < self.fill.high), ff=data)
