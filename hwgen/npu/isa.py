"""The instruction set. The docstrings define it, and `interpreter.py` runs it.

A program is a list of instructions without branches. Each goes to the queue of its unit, and the
four units work through their queues at the same time:

    memory -> Load -> weight FIFO    -> Matrix -> results -> Vector -> scratchpad -> Store -> memory
                   -> parameter FIFO ----------------------> Vector
                   -> scratchpad     -> Matrix, Vector

The FIFOs and the results keep their own order. All other order comes from `Waits`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from hwgen.npu import bitfields
from hwgen.npu.bitfields import count, signed, unsigned
from hwgen.npu.machine import LINE_TAPS, LONGEST_LINE, SHORTEST_LINE, VALUE_BITS, Machine
from hwgen.numerics import ceil_div

WORD_BYTES = 8
OPCODE_BITS = 4
#: The widths of a scratchpad address, of an offset into a region, and of a loop's counter.
ADDRESS_BITS, REGION_BITS, COUNT_BITS = 24, 32, 16
#: A position may be negative, or past the end, where a window lies in the padding.
POSITION_BITS = ADDRESS_BITS + 2
#: The width of each unit's count of finished instructions.
WAIT_BITS = 24


class Unit(IntEnum):
    """The values are the opcodes. Memory that is all zeros or all ones holds no instruction."""

    LOAD = 1
    MATRIX = 2
    VECTOR = 3
    STORE = 4


class Region(IntEnum):
    """The host gives each an address and a size. Only `WORK` and `OUTPUT` can be written."""

    PROGRAM = 0
    CONSTANTS = 1
    INPUT = 2
    WORK = 3
    OUTPUT = 4


WRITABLE = Region.WORK, Region.OUTPUT


class Cause(IntEnum):
    """Why a run ended."""

    FINISHED = 0
    BAD_INSTRUCTION = 1
    OUTSIDE_REGION = 2
    READ_ERROR = 3
    WRITE_ERROR = 4
    DEADLOCK = 5
    BUS_TIMEOUT = 6
    RESET = 7


CAUSES = {
    Cause.FINISHED: "the program ran to its end",
    Cause.BAD_INSTRUCTION: "the program holds an invalid instruction",
    Cause.OUTSIDE_REGION: "a transfer left its region, or a region is read-only or misaligned",
    Cause.READ_ERROR: "memory answered a read with an error",
    Cause.WRITE_ERROR: "memory answered a write with an error",
    Cause.DEADLOCK: "the program waits for something that it never provides",
    Cause.BUS_TIMEOUT: "memory did not answer in time",
    Cause.RESET: "the host asked for a reset",
}


class Buffer(IntEnum):
    """Where a load puts its bytes."""

    SCRATCHPAD = 0
    WEIGHTS = 1
    PARAMETERS = 2


#: The regions that each FIFO can be loaded from. Their addresses are aligned.
FIFO_REGIONS = {
    Buffer.WEIGHTS: (Region.CONSTANTS, Region.WORK),
    Buffer.PARAMETERS: (Region.CONSTANTS,),
}


class Source(IntEnum):
    """Where a vector instruction reads its values: `TEMP` is the lanes' temporary memory."""

    ZERO = 0
    RESULTS = 1
    SCRATCHPAD = 2
    TEMP = 3


class Order(IntEnum):
    """The word of the temporary memory that a value takes as its operand."""

    #: The one that `Source.TEMP` gives, at no further cost.
    SOURCE = 0
    #: The one at `operand_read`, plus the number of the value, of its block, or of its pixel.
    VALUE = 1
    BLOCK = 2
    PIXEL = 3


class Reduce(IntEnum):
    """How a vector instruction combines a pixel's values into its total."""

    NONE = 0
    SUM = 1
    GREATEST = 2


class TotalUse(IntEnum):
    """What a vector instruction does with a pixel's total, as a softmax or a norm needs."""

    NONE = 0
    SUBTRACT = 1
    DIVIDE = 2
    DIVIDE_BY_ROOT = 3


@dataclass(frozen=True)
class Waits:
    """An instruction starts once each unit has finished this many, counted from the start.

    Units finish in order. A load has finished when its data is in place, a matrix instruction when
    it has read the scratchpad, a vector instruction when it has written, and a store when memory
    has answered. Only the vector unit finishes one instruction before it starts the next.
    """

    load: int = unsigned(WAIT_BITS, 0)
    matrix: int = unsigned(WAIT_BITS, 0)
    vector: int = unsigned(WAIT_BITS, 0)
    store: int = unsigned(WAIT_BITS, 0)


@dataclass(frozen=True)
class Loop:
    """`count` iterations, each `step` bytes after the last."""

    count: int = count(COUNT_BITS, 1)
    step: int = unsigned(ADDRESS_BITS, 0)


@dataclass(frozen=True)
class Window:
    """A two-dimensional view of the scratchpad, surrounded by `fill`.

    A position is (y, x), both in bytes, so y moves by whole rows of an image. Lane n there reads
    the byte at `base + y + x + n` if `0 <= y < height` and `0 <= x + n < width`, and else `fill`.
    Loops start at (`top`, `left`). Addresses wrap at `ADDRESS_BITS`, so `base` may lie before 0.
    """

    base: int = unsigned(ADDRESS_BITS, 0)
    height: int = count(ADDRESS_BITS, 1)
    width: int = count(ADDRESS_BITS, 1)
    top: int = signed(POSITION_BITS, 0)
    left: int = signed(POSITION_BITS, 0)
    fill: int = signed(8, 0)


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """`rows` rows of `length` bytes. Row r is at `offset + r * stride` in `region`.

    In the scratchpad it is at `address + r * pitch`. Any alignment will do.

    An `indexed` transfer adds the low 32 bits of the vector unit's total number `index` to its
    offset, as an unsigned number. That total must not change until the transfer has finished.
    """

    waits: Waits = Waits()
    region: Region = unsigned(3)
    offset: int = unsigned(REGION_BITS)
    length: int = count(ADDRESS_BITS)
    rows: int = count(COUNT_BITS, 1)
    stride: int = unsigned(REGION_BITS, 0)
    address: int = unsigned(ADDRESS_BITS, 0)
    pitch: int = unsigned(ADDRESS_BITS, 0)
    indexed: bool = unsigned(1, False)
    index: int = unsigned(6, 0)


@dataclass(frozen=True, kw_only=True)
class Load(Transfer):
    """Copies from memory to the scratchpad, or appends to a FIFO as it makes room.

    A word of the weight FIFO has a byte for each column, and one of the parameter FIFO a byte for
    each lane. FIFOs are loaded from `CONSTANTS`, and weights also from `WORK`. Such a load is not
    indexed, and its `offset`, `length` and `stride` are whole words. A load that waits for room
    holds up all later loads.
    """

    unit: ClassVar[Unit] = Unit.LOAD
    buffer: Buffer = unsigned(2, Buffer.SCRATCHPAD)


@dataclass(frozen=True, kw_only=True)
class Store(Transfer):
    """Copies from the scratchpad to memory."""

    unit: ClassVar[Unit] = Unit.STORE


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """Multiplies pixels by weights. Loops nest in the order of the fields, outermost first.

    A pass is one iteration of `channels`. It takes `weight_rows` words from the weight FIFO, or
    `last_weight_rows` in that loop's last iteration; the array's other rows get zeros. Then, for
    each pixel of `y` and `x`, column c sums `lane[r] * weights[r][c]` over the rows r.

    The passes of a tile add up in the accumulators, one row for each pixel. The last one appends
    the tile's `pixels` rows to the results, once there is room for all of them.

    In a `depthwise` pass, column c < lanes reads lane `c % depthwise_lanes` alone. Weight row
    `3 * i + j` multiplies that lane of the pixel `i` lines above and `2 - j` pixels before the
    current one. The first `skip_y` lines and the first `skip_x` pixels of each line give no sum.
    Weights must be zero for `i > skip_y`, for `2 - j > skip_x`, and in all other rows and columns.

    A `packed` pass, which needs `Machine.unpacks`, takes 4-bit weights for all rows from
    `1 + rows / 2` words. The low half of each byte serves the first half of the rows, and the high
    half serves the others. The first word holds scales less one, from 1 to 16. Each further word
    holds signed numbers for the next row of each half. A weight is its number times its scale.
    """

    unit: ClassVar[Unit] = Unit.MATRIX
    waits: Waits = Waits()
    window: Window
    #: `kernel_y` and `y` step along the window's y, and the other loops along its x.
    tiles: Loop = Loop()
    kernel_y: Loop = Loop()
    kernel_x: Loop = Loop()
    channels: Loop = Loop()
    y: Loop = Loop()
    x: Loop = Loop()
    #: The sums in a pass: `(y.count - skip_y) * (x.count - skip_x)`.
    pixels: int = count(9)
    weight_rows: int = count(7)
    last_weight_rows: int = count(7)
    #: A tile's first pass adds to what the accumulators hold.
    accumulate: bool = unsigned(1, False)
    #: A tile's last pass leaves its sums in the accumulators, and appends nothing.
    partial: bool = unsigned(1, False)
    depthwise: bool = unsigned(1, False)
    skip_y: int = unsigned(2, 0)
    skip_x: int = unsigned(2, 0)
    packed: bool = unsigned(1, False)

    @property
    def passes(self) -> int:
        """The passes of one tile."""
        return self.kernel_y.count * self.kernel_x.count * self.channels.count


@dataclass(frozen=True)
class Destination:
    """Where in the scratchpad a vector instruction writes: a step for each of its outer loops."""

    base: int = unsigned(ADDRESS_BITS, 0)
    block_step: int = unsigned(ADDRESS_BITS, 0)
    y_step: int = unsigned(ADDRESS_BITS, 0)
    x_step: int = unsigned(ADDRESS_BITS, 0)
    #: The bytes written for each pixel, and the same in the last block.
    lanes: int = count(7, 1)
    last_lanes: int = count(7, 1)
    #: A value is written as this many signed bytes, as in `split_planes`, this far apart. The
    #: planes of one pixel must not overlap.
    planes: int = count(2, 1)
    plane_step: int = unsigned(ADDRESS_BITS, 0)


@dataclass(frozen=True, kw_only=True)
class Vector:
    """Computes one value in each lane for each pixel of each block, at one tap a cycle.

        x = source + bias
        p = x * (temp if times_temp else multiplier) + (temp if plus_temp else offset)
        y = clamp(p >> shift, low, high)
        byte = (y + zero_point) % 256
        y = byte = temp_memory[temp_read + byte], if lookup

    Each lane has its own `Parameters`, which one record from the parameter FIFO updates before
    the instruction, or before `each_block`. With `by_sign`, a negative x uses `negative_offset`.
    With `ties_to_even`, the shift clears its lowest bit if it drops only zeros.

    Value number n of the instruction has its `Source.TEMP` at `temp_read + n`, and its operand
    `temp` where `order` says. It can write y to `temp_write + n`, and its byte or its planes to
    the scratchpad. It must not read what an earlier n wrote. Unless it looks up, only an
    instruction that does nothing with y but write one byte may have a zero point.

    With `interpolate`, y becomes a curve's value at y, which must be within `CURVE_INPUTS`. Each
    word of the curve has a segment's slope in its low bits, and its base above them.

    Pixel number m of any block uses total `total_read + m`. `SUBTRACT` puts its negative in place
    of the offset. The divisions put `divide(x, total, root, divide_shift)` in place of
    `p >> shift`. `reduce` combines y, of the lanes that the destination counts, into total
    `total_write + m`. An instruction must not use a total that it writes, and a block that reduces
    has at most `TOTAL_WORDS` pixels.

    `hwgen.numerics.lanes` defines this arithmetic, and the widths.
    """

    unit: ClassVar[Unit] = Unit.VECTOR
    waits: Waits = Waits()
    source: Source = unsigned(2)
    #: A scratchpad source is the sum of the signed bytes of all taps, or else the `greatest`.
    window: Window = Window()
    #: `y` and `kernel_y` step along the window's y, and the other loops along its x.
    blocks: Loop = Loop()
    y: Loop = Loop()
    x: Loop = Loop()
    kernel_y: Loop = Loop()
    kernel_x: Loop = Loop()
    greatest: bool = unsigned(1, False)
    #: Each step of `kernel_y` multiplies the sum so far by 256, so the taps can be the planes of a
    #: value. The results then give a row for each tap, and not for each pixel.
    wide: bool = unsigned(1, False)
    #: Idle cycles before each pixel's taps. A pixel needs a cycle for each plane that it writes.
    pause: int = unsigned(2, 0)
    #: Block b reads part `first_part + b % parts` of the oldest `pixels` rows of results. With
    #: `release`, it frees those rows if it is the last of `parts`, or the last block.
    pixels: int = count(9, 1)
    first_part: int = unsigned(5, 0)
    parts: int = count(5, 1)
    release: bool = unsigned(1, False)
    each_block: bool = unsigned(1, False)
    times_temp: bool = unsigned(1, False)
    plus_temp: bool = unsigned(1, False)
    by_sign: bool = unsigned(1, False)
    ties_to_even: bool = unsigned(1, False)
    low: int = signed(VALUE_BITS, -1 << (VALUE_BITS - 1))
    high: int = signed(VALUE_BITS, (1 << (VALUE_BITS - 1)) - 1)
    zero_point: int = unsigned(8, 0)
    #: The temporary memory has one read port. A lookup excludes every other read. Any other two
    #: can share it, if a pixel takes an even number of cycles.
    lookup: bool = unsigned(1, False)
    temp_read: int = unsigned(9, 0)
    order: Order = unsigned(2, Order.SOURCE)
    operand_read: int = unsigned(9, 0)
    interpolate: bool = unsigned(1, False)
    coarse: bool = unsigned(1, False)
    #: The curve starts at word `curve * SEGMENTS` of the temporary memory.
    curve: int = unsigned(2, 0)
    total_use: TotalUse = unsigned(2, TotalUse.NONE)
    total_read: int = unsigned(10, 0)
    divide_shift: int = unsigned(6, 0)
    reduce: Reduce = unsigned(2, Reduce.NONE)
    #: The first block combines with what the totals hold, in place of starting them anew.
    resume: bool = unsigned(1, False)
    total_write: int = unsigned(10, 0)
    to_scratchpad: bool = unsigned(1, True)
    to_temp: bool = unsigned(1, False)
    temp_write: int = unsigned(9, 0)
    destination: Destination = Destination()
    #: The counter that records the cycle in which this instruction finishes.
    layer: int = unsigned(9, 0)

    @property
    def reads_temp(self) -> bool:
        return self.source == Source.TEMP or self.times_temp or self.plus_temp

    @property
    def divides(self) -> bool:
        return self.total_use in (TotalUse.DIVIDE, TotalUse.DIVIDE_BY_ROOT)

    @property
    def temp_reads(self) -> int:
        """The words of the temporary memory that each value reads."""
        has_operand = self.times_temp or self.plus_temp
        is_apart = has_operand and self.source == Source.TEMP and self.order != Order.SOURCE
        return self.reads_temp + is_apart + self.lookup + self.interpolate

    @property
    def pixel_cycles(self) -> int:
        return self.kernel_y.count * self.kernel_x.count + self.pause

    @property
    def block_cycles(self) -> int:
        return self.y.count * self.x.count * self.pixel_cycles


Instruction = Load | Matrix | Vector | Store
KINDS: dict[Unit, type[Instruction]] = {kind.unit: kind for kind in (Load, Matrix, Vector, Store)}


def words_of(kind: type) -> int:
    """The length of an instruction: its opcode, its fields, then zeros up to a whole word."""
    return ceil_div(OPCODE_BITS + bitfields.width_of(kind), 8 * WORD_BYTES)


def word_bytes(machine: Machine, buffer: Buffer) -> int:
    """The bytes in a word of a buffer."""
    return (1, machine.cols, machine.lanes)[buffer]


def is_valid(machine: Machine, instruction: Instruction) -> bool:
    """Whether the hardware takes an instruction whose fields all fit."""
    match instruction:
        case Load(buffer=buffer) if buffer != Buffer.SCRATCHPAD:
            sizes = instruction.offset | instruction.length | instruction.stride
            is_whole = not sizes % word_bytes(machine, buffer)
            return (
                instruction.region in FIFO_REGIONS[buffer] and is_whole and not instruction.indexed
            )
        case Matrix(packed=True) if instruction.depthwise or not machine.unpacks:
            return False
        case Matrix():
            line_fits = SHORTEST_LINE <= instruction.x.count <= LONGEST_LINE
            rows = max(instruction.weight_rows, instruction.last_weight_rows)
            skips_fit = max(instruction.skip_y, instruction.skip_x) < LINE_TAPS
            return rows <= machine.rows and skips_fit and (line_fits or not instruction.depthwise)
        case Vector():
            parts_fit = instruction.first_part + instruction.parts <= machine.parts
            most_reads = 1 if instruction.lookup or instruction.pixel_cycles % 2 else 2
            has_time = instruction.pixel_cycles >= instruction.destination.planes
            return parts_fit and has_time and instruction.temp_reads <= most_reads
    return True


def encode(instructions: Iterable[Instruction]) -> bytes:
    """The bytes of a program. Raises `ValueError` if a field does not fit."""
    return b"".join(
        (bitfields.pack(each) << OPCODE_BITS | each.unit).to_bytes(
            WORD_BYTES * words_of(type(each)), "little"
        )
        for each in instructions
    )


def decode(code: bytes) -> Iterator[Instruction]:
    """The instructions of a program. Raises `ValueError` on reaching one that is malformed."""
    start = 0
    while start < len(code):
        kind: type = KINDS[Unit(code[start] % (1 << OPCODE_BITS))]
        end = start + WORD_BYTES * words_of(kind)
        bits = int.from_bytes(code[start:end], "little") >> OPCODE_BITS
        if end > len(code) or bits >> bitfields.width_of(kind):
            raise ValueError(f"the instruction at byte {start} is cut short, or has stray bits")
        yield bitfields.unpack(kind, bits)
        start = end
