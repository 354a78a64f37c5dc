"""Memories, built from banks in the primitives' own shapes so that all tools map them alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import memory
from amaranth.lib.wiring import In, Out

from hwgen.blocks.image import Image
from hwgen.blocks.select import choice_cost, choose
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.internals import STARTS_UNDEFINED, set_contents
from hwgen.hdl.record import ABSENT, Record
from hwgen.numerics import ceil_div, ceil_pow2
from hwgen.parts import Fabric, RamShape, Resources

#: The kind of RAM, as Vivado's `ram_style` attribute names it.
Storage = Literal["distributed", "block", "ultra"]

#: Deeper than this, LUT RAM needs multiplexers between its primitives.
LUT_RAM_DEPTH = 64
#: Yosys spends up to this factor more LUTs on a large logic ROM whose bits are mostly 0 or mostly
#: 1. The factor rises over the first range, of LUT counts. It falls over the second, of the share
#: of bits that have the rarer value. This needs timing slack, which a deep design lacks.
BIASED_ROM_FACTOR, BIASED_ROM_LUTS, BIASED_ROM_BALANCE = 2.9, (288, 576), (0.36, 0.44)
#: Yosys's LUT overhead on a ROM that is deeper than one LUT.
DEEP_ROM_FACTOR = 1.45


def natural_depth(words: int, fabric: Fabric) -> int:
    """`words` rounded up to a power of two, and to at least the shallowest primitive's depth."""
    shapes = fabric.lut_ram if words <= LUT_RAM_DEPTH else fabric.block_ram
    return max(ceil_pow2(words), min(shape.depth for shape in shapes))


def natural_storage(depth: int) -> Storage:
    return "distributed" if depth <= LUT_RAM_DEPTH else "block"


@dataclass(frozen=True)
class _MemoryBlock(Block):
    width: int
    depth: int
    storage: Storage
    fabric: Fabric
    writable: bool = True
    #: The first words at power-up; the rest are zero.
    contents: tuple[int, ...] | Image = field(default=(), repr=False)
    #: Whether `write` has a bit for each byte.
    byte_writes: bool = field(default=False, repr=False)
    #: Whether the words may hold anything at power-up.
    starts_undefined: bool = field(default=False, repr=False)
    #: Whether each bank has an output register, with no logic before it. That adds a cycle.
    registered: bool = field(default=False, repr=False)
    #: Whether a LUT RAM gives the word in the cycle of its address. `read` then has no effect.
    asynchronous: bool = field(default=False, repr=False)

    class Ports(Record):
        write: Signal = ABSENT
        write_address: Signal = ABSENT
        write_data: Signal = ABSENT
        read: Signal
        read_address: Signal
        #: Valid `latency` cycles after `read`, and held until the next one's.
        read_data: Signal
        #: The output register's enable. Left alone, it is high.
        advance: Signal = ABSENT

    @property
    def latency(self) -> int:
        return 1 + self.registered - self.asynchronous

    def ports(self) -> Ports:
        address = In(range(self.depth))
        write = {"write": In(self._enables), "write_address": address, "write_data": In(self.width)}
        read = {"read": In(1, init=1), "read_address": address, "read_data": Out(self.width)}
        read |= {"advance": In(1, init=1)} if self.registered else {}
        return self.Ports(**(write if self.writable else {}), **read)

    def for_timing(self) -> Block:
        return replace(self, contents=())

    @property
    def _enables(self) -> int:
        return self.width // 8 if self.byte_writes else 1

    @cached_property
    def _image(self) -> Image:
        given = self.contents
        return given if isinstance(given, Image) else Image.of_words(given, self.width)

    @property
    def _shapes(self) -> tuple[RamShape, ...]:
        fabric = self.fabric
        by_storage = {"distributed": fabric.lut_ram, "block": fabric.block_ram}
        shapes = by_storage.get(self.storage, fabric.ultra_ram)
        if not self.byte_writes or self.storage == "distributed":
            return shapes
        # A write enable covers nine bits, so the parity bits go unused.
        return tuple(replace(s, width=s.width // 9 * 8) for s in shapes if s.width >= 9)

    @property
    def _whole_depth(self) -> int:
        return ceil_pow2(self.depth)

    def _tiles(self, shape: RamShape) -> tuple[int, int]:
        return ceil_div(self.depth, shape.depth), ceil_div(self.width, shape.width)


class Bank(_MemoryBlock):
    """One block RAM, one UltraRAM or one LUT RAM array, with a registered read.

    In a `Memory` with `whole_rows`, it is several of them side by side.
    """

    @property
    def kind(self) -> str:
        return f"{'ram' if self.writable else 'rom'}_{self.depth}x{self.width}"

    @property
    def _counted_words(self) -> int:
        """The number of initialized words, plus one that represents the zeros after them."""
        return min(len(self.contents) + 1, self.depth)

    @cached_property
    def _stored_bits(self) -> list[int]:
        """The bits to store. A block ROM omits constant bits, which only some tools would drop."""
        if not self.contents or self.writable or self.storage == "distributed":
            return list(range(self.width))
        words, columns = self._counted_words, self._image.columns()
        return [bit for bit, column in enumerate(columns) if 0 < column.bit_count() < words]

    @property
    def _built_depth(self) -> int:
        """Yosys would fold a block RAM of another depth into its width, which Vivado does not."""
        return self._whole_depth if self.storage == "block" else self.depth

    def without_contents(self) -> "Bank":
        return replace(self, contents=())

    def whole_image(self) -> list[int] | None:
        """The contents of the whole primitive; None if constant bits are omitted or all are 0."""
        if len(self._stored_bits) < self.width or not any(self._image.data):
            return None
        return self._image.words() + [0] * (self._built_depth - len(self._image))

    def build(self, m: Module, io: _MemoryBlock.Ports, inner: Instances) -> None:
        stored = self._stored_bits
        if len(stored) == self.width:
            m.d.comb += io.read_data.eq(self._read(m, io, self.width, self._image.words()))
            return
        bits = [Const(bool(column), 1) for column in self._image.columns()]
        if stored:
            word = self._read(m, io, len(stored), self._image.words(stored))
            for bit, value in zip(stored, word, strict=True):
                bits[bit] = value
        m.d.comb += io.read_data.eq(Cat(bits))

    def _read(
        self, m: Module, io: _MemoryBlock.Ports, width: int, contents: Sequence[int]
    ) -> Signal:
        style = "ram_style" if self.writable else "rom_style"
        in_logic = self.storage == "distributed" and not self.writable
        # Yosys reads `rom_block` first, and would take "distributed" to mean LUT RAM.
        for_yosys = {"rom_block": "logic"} if in_logic else {"no_rw_check": 1}
        # A word's bytes may be read while its other bytes are written.
        attributes = {style: self.storage, **(for_yosys if self._enables == 1 else {})}
        attributes |= {STARTS_UNDEFINED: 1} if self.starts_undefined else {}
        words = memory.Memory(shape=width, depth=self._built_depth, init=(), attrs=attributes)
        set_contents(words, contents)
        m.submodules.words = words
        if self.writable:
            write = words.write_port(granularity=width // self._enables)
            m.d.comb += write.en.eq(io.write)
            m.d.comb += [write.addr.eq(io.write_address), write.data.eq(io.write_data)]
        read = words.read_port(domain="comb" if self.asynchronous else "sync")
        m.d.comb += [] if self.asynchronous else read.en.eq(io.read)
        m.d.comb += read.addr.eq(io.read_address)
        if not self.registered:
            return read.data
        output = Signal(width, reset_less=True)
        with m.If(io.advance):
            m.d.sync += output.eq(read.data)
        return output

    @cached_property
    def _columns(self) -> tuple[int, float]:
        """The number of distinct non-constant columns, and their rarer value's mean share."""
        if not self.contents:
            return self.width, 0
        words, ones = self._counted_words, map(int.bit_count, set(self._image.columns()))
        rare = [min(count, words - count) for count in ones if 0 < count < words]
        return len(rare), sum(rare) / max(len(rare) * words, 1)

    def _logic_cost(self) -> Resources:
        (bits, balance), reach = self._columns, 1 << self.fabric.lut_inputs
        # The multiplexers between LUTs come in powers of two.
        luts, factor = bits * ceil_div(self._whole_depth, reach), 1.0
        if reach >= 64 and self._whole_depth >= 64:
            # Correct for the bias that even random bits show in a short column.
            balance += 0.4 / self.depth**0.5
            ramp = 0 if self.fabric.deep else np.interp(luts, BIASED_ROM_LUTS, (0, 1))
            ramp *= np.interp(balance, BIASED_ROM_BALANCE, (1, 0))
            factor = DEEP_ROM_FACTOR if self.depth > reach else 1
            factor += (BIASED_ROM_FACTOR - factor) * float(ramp)
        return Resources(lut=luts * factor, ff=bits)

    def own_cost(self) -> Resources:
        """Yosys leaves the output register in flip-flops. Vivado can move it into a block RAM."""
        is_logic = self.storage == "distributed" and not self.writable
        if not self.registered:
            return self._array_cost()
        bits = self._columns[0] if is_logic else len(self._stored_bits)
        return self._array_cost() + Resources(ff=bits)

    def _array_cost(self) -> Resources:
        if self.storage != "distributed":
            width = len(self._stored_bits)
            deep_enough = (shape for shape in self._shapes if shape.depth >= self.depth)
            cost = min(ceil_div(width, shape.width) * shape.cost for shape in deep_enough)
            return Resources(bram36=cost) if self.storage == "block" else Resources(uram=cost)
        if not self.writable:
            return self._logic_cost()
        costs = []
        for shape in self._shapes:
            rows, columns = self._tiles(shape)
            luts = rows * (columns * shape.cost + (rows > 1))
            primitives = Resources(lut=luts, ff=0 if self.asynchronous else self.width)
            costs.append(primitives + choice_cost(self.width, rows, self.fabric))
        return min(costs, key=lambda cost: cost.lut)


@dataclass(frozen=True)
class Memory(_MemoryBlock):
    """A simple dual-port memory, or a ROM, with a read latency of one cycle.

    An output register adds another, and an asynchronous read takes none.

    Reading the address that is being written gives an undefined value. Add a bypass around the
    memory where that can happen.
    """

    #: Whether the primitives that hold the same addresses are one Verilog array. Yosys takes time
    #: for each array in proportion to the whole design, so this suits wide memories.
    whole_rows: bool = field(default=False, repr=False)

    @cached_property
    def _shape(self) -> RamShape:
        if self.storage == "distributed":
            return RamShape(self._whole_depth, self.width, 0)

        def price(shape: RamShape) -> tuple[float, int, int]:
            rows, columns = self._tiles(shape)
            return rows * columns * shape.cost, rows, columns

        primitive = min(self._shapes, key=price)
        return replace(primitive, width=self.width) if self.whole_rows else primitive

    def for_clock(self) -> Self:
        """This memory, with an output register if it is a block RAM or UltraRAM on a fast clock."""
        return replace(self, registered=self.fabric.deep and self.storage != "distributed")

    def submodules(self) -> Submodules:
        shape, banks = self._shape, []
        for first in range(0, self.depth, shape.depth):
            depth = min(shape.depth, self.depth - first)
            for low in range(0, self.width, shape.width):
                width = min(shape.width, self.width - low)
                contents = self._image.cut(first, depth, low, width)
                kind = self.storage, self.fabric, self.writable
                options = self.byte_writes, self.starts_undefined, self.registered
                banks.append(Bank(width, depth, *kind, contents, *options, self.asynchronous))
        return {"bank": banks}

    def build(self, m: Module, io: _MemoryBlock.Ports, inner: Instances) -> None:
        shape = self._shape
        rows, columns = self._tiles(shape)
        inner_bits, words = (shape.depth - 1).bit_length(), []
        all_banks = inner.each("bank", Bank.Ports)
        for row in range(rows):
            banks = all_banks[row * columns : (row + 1) * columns]
            for column, bank in enumerate(banks):
                m.d.comb += [bank.read.eq(io.read), bank.read_address.eq(io.read_address)]
                if self.registered:
                    m.d.comb += bank.advance.eq(io.advance)
                if self.writable:
                    here = io.write[column * shape.width // 8 :] if self.byte_writes else io.write
                    if rows > 1:
                        in_row = io.write_address[inner_bits:] == row
                        here &= in_row.replicate(len(here)) if self.byte_writes else in_row
                    m.d.comb += [bank.write.eq(here), bank.write_address.eq(io.write_address)]
                    m.d.comb += bank.write_data.eq(io.write_data[column * shape.width :])
            words.append(Cat(bank.read_data for bank in banks))
        read_row = Signal(range(rows), reset_less=True)
        with m.If(io.read):
            m.d.sync += read_row.eq(io.read_address[inner_bits:])
        if self.registered:
            output_row = Signal(range(rows), reset_less=True)
            with m.If(io.advance):
                m.d.sync += output_row.eq(read_row)
            read_row = output_row
        m.d.comb += io.read_data.eq(choose(read_row, words))

    def own_cost(self) -> Resources:
        rows, _ = self._tiles(self._shape)
        enables = rows * self._enables * (rows > 1 and self.writable)
        decode = Resources(lut=enables, ff=(rows - 1).bit_length() * self.latency)
        return decode + choice_cost(self.width, rows, self.fabric)
