"""The memories for weights, thresholds and scales: ROMs, or RAMs that the host loads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from math import ceil, expm1
from typing import Protocol

import numpy as np
from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib.data import StructLayout, View
from amaranth.lib.wiring import In, Member, Out

from hwgen.blocks.image import Image
from hwgen.blocks.memory import LUT_RAM_DEPTH, Memory, Storage
from hwgen.blocks.registers import delayed
from hwgen.dataflow.hardware.signals import count_cost, vector
from hwgen.hdl.block import Block, Instance, Instances, Submodules
from hwgen.hdl.record import ABSENT, Record
from hwgen.numerics import IntFormat, Span
from hwgen.parts import Fabric, Resources
from hwgen.util.errors import InputError

#: The price of a block RAM in LUTs, when a small memory chooses between the two.
LUTS_PER_BRAM = 400
#: A ROM with fewer words has few distinct bit columns.
_SHALLOW_ROM = 16
#: An entry is the bits that one write sets: the widest shape of block RAM and UltraRAM.
ENTRY_BITS = 72
LOAD_BUS = StructLayout({"entry": ENTRY_BITS, "write": 1, "restart": 1})


class LoadPort(Record):
    """One link of the daisy chain by which writable memories are loaded, one after another."""

    #: A `LOAD_BUS`, broadcast to all memories.
    bus: View
    #: High once all earlier memories are loaded.
    enable: Signal
    #: High once the memories behind this port are loaded too.
    done: Signal


class _WithLoadPort(Protocol):
    load: LoadPort


class Loadable(Block):
    """A block that may contain writable memories, and then has a `LoadPort` named `load`.

    The load ports of its submodules are chained for it, in the order of `memories`.
    """

    def memories(self) -> Iterator["ConstantMemory"]:
        for entry in self.submodules().values():
            for block in [entry] if isinstance(entry, Block) else entry:
                yield from block.memories() if isinstance(block, Loadable) else ()

    @cached_property
    def needs_loading(self) -> bool:
        return any(memory.writable for memory in self.memories())

    def load_port(self) -> Member:
        """The declaration of `load`, or `ABSENT` if nothing inside is writable."""
        if not self.needs_loading:
            return ABSENT
        return Out(LoadPort(bus=In(LOAD_BUS), enable=In(1), done=Out(1)).signature)

    def assemble(self, io: _WithLoadPort) -> tuple[Module, list[Instance]]:
        m, instances = super().assemble(io)
        inside = (i for i in instances if isinstance(i.block, Loadable) and i.block.needs_loading)
        if ports := [instance.io.load for instance in inside]:
            m.d.comb += io.load.done.eq(chain_loads(m, io.load.bus, io.load.enable, ports))
        return m, instances


def chain_loads(m: Module, bus: View, enable: Value, ports: Sequence[LoadPort]) -> Value:
    """Enables each port when the one before is done, and returns the last one's `done`."""
    for port in ports:
        m.d.comb += [port.bus.eq(bus), port.enable.eq(enable)]
        enable = port.done
    return enable


def _shares_columns(depth: int, writable: bool, storage: Storage = "distributed") -> bool:
    """Whether many bit columns of a memory are equal, and so share logic and an output register."""
    return storage == "distributed" and not writable and depth < _SHALLOW_ROM


@cache
def _memory_cost(
    width: int, depth: int, storage: Storage, fabric: Fabric, writable: bool
) -> Resources:
    if _shares_columns(depth, writable, storage):
        patterns = 1 << depth
        width = ceil(-expm1(-width / patterns) * (patterns - 2))
    registered = fabric.deep and storage != "distributed"
    return Memory(width, depth, storage, fabric, writable, registered=registered).cost()


@cache
def cheapest_storage(width: int, depth: int, fabric: Fabric, *, writable: bool = True) -> Storage:
    def price(storage: Storage) -> float:
        cost = _memory_cost(width, depth, storage, fabric, writable)
        return cost.lut + LUTS_PER_BRAM * cost.bram36

    is_shallow = depth <= 16 * LUT_RAM_DEPTH
    return "distributed" if is_shallow and price("distributed") <= price("block") else "block"


def cheapest_memory(width: int, depth: int, fabric: Fabric) -> Memory:
    """A RAM in the cheapest storage. At a fast clock, block RAM has an output register."""
    storage = cheapest_storage(width, depth, fabric)
    return Memory(width, depth, storage, fabric, registered=fabric.deep and storage == "block")


@dataclass(frozen=True)
class ConstantMemory(Loadable):
    """A ROM, or a RAM that the host loads, with a read latency of two cycles."""

    width: int
    depth: int
    storage: Storage
    fabric: Fabric
    writable: bool
    #: Returns the contents as `depth` rows of `width` bits. It is called only when needed.
    bits: Callable[[], np.ndarray] = field(repr=False)
    #: Whether this is only a candidate in the search, and so is costed without its contents.
    is_draft: bool = field(default=False, repr=False)

    LATENCY = 2

    class Ports(Record):
        address: Signal
        #: `LATENCY` cycles after `address`.
        word: Signal
        load: LoadPort = ABSENT

    @property
    def _columns(self) -> list[range]:
        """The bits of a word that each `Memory` holds: at most `ENTRY_BITS`, if it is writable."""
        size = ENTRY_BITS if self.writable else self.width
        return [range(low, min(low + size, self.width)) for low in range(0, self.width, size)]

    @property
    def registers_banks(self) -> bool:
        """At a fast clock, the output register comes before the multiplexer of the banks."""
        return self.fabric.deep and self.storage != "distributed"

    @property
    def shares_columns(self) -> bool:
        return _shares_columns(self.depth, self.writable, self.storage)

    @cached_property
    def _image(self) -> Image:
        return Image.of_bits(self.bits())

    def entries(self) -> np.ndarray:
        """The bytes of each write that fills this memory, column by column."""
        bits = np.pad(self.bits(), ((0, 0), (0, -self.width % ENTRY_BITS)))
        by_column = bits.reshape(self.depth, -1, ENTRY_BITS).swapaxes(0, 1)
        return np.packbits(by_column.reshape(-1, ENTRY_BITS), axis=1, bitorder="little")

    def words(self) -> Iterator[tuple[int, ...]]:
        """What each column holds, once any loading is done."""
        return (tuple(self._image.words(column)) for column in self._columns)

    def memories(self) -> Iterator["ConstantMemory"]:
        yield self

    def ports(self) -> Ports:
        address = In(range(self.depth))
        return self.Ports(address=address, word=Out(self.width), load=self.load_port())

    def submodules(self) -> Submodules:
        common = max(self.depth, 2), self.storage, self.fabric
        memory = partial(Memory, registered=self.registers_banks)
        if self.writable:
            return {"column": [memory(len(column), *common) for column in self._columns]}
        return {"column": [memory(self.width, *common, False, self._image)]}

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        columns = inner.each("column", Memory.Ports)
        # The extra register goes on the slow path: a block RAM's output, or a LUT RAM's address.
        in_luts = self.storage == "distributed"
        address = delayed(m, io.address, "read_address", in_luts, ends_in_flop=self.fabric.deep)
        m.d.comb += [memory.read_address.eq(address) for memory in columns]
        word = Cat(memory.read_data for memory in columns)
        m.d.comb += io.word.eq(delayed(m, word, "read", not (in_luts or self.registers_banks)))
        if not self.writable:
            return
        # These have no reset, so that loaded contents survive one.
        row = Signal(range(max(self.depth, 2)), reset_less=True)
        filling = Signal(len(columns) + 1, init=1, reset_less=True)
        write = io.load.bus.write & io.load.enable & ~io.load.done
        with m.If(io.load.bus.restart):
            m.d.sync += [row.eq(0), filling.eq(1)]
        with m.Elif(write & (row == self.depth - 1)):
            m.d.sync += [row.eq(0), filling.eq(filling << 1)]
        with m.Elif(write):
            m.d.sync += row.eq(row + 1)
        m.d.comb += io.load.done.eq(filling[-1])
        for memory, chosen in zip(columns, filling, strict=False):
            m.d.comb += [memory.write.eq(write & chosen), memory.write_address.eq(row)]
            m.d.comb += memory.write_data.eq(io.load.bus.entry)

    def own_cost(self) -> Resources:
        columns = len(self._columns)
        loading = count_cost(self.depth) + Resources(lut=columns + 2, ff=columns)
        flops = (self.depth - 1).bit_length() if self.storage == "distributed" else self.width
        return Resources(ff=0 if self.registers_banks else flops) + loading * self.writable

    def cost(self) -> Resources:
        if not (self.is_draft or self.writable):
            return super().cost()
        common = max(self.depth, 2), self.storage, self.fabric, self.writable
        whole, rest = divmod(self.width, len(self._columns[0]))
        cost = _memory_cost(len(self._columns[0]), *common) * whole + self.own_cost()
        return cost + _memory_cost(rest, *common) if rest else cost


def bits_of(values: np.ndarray, bits: int) -> np.ndarray:
    """Each row of integers as a row of single bits, lowest first."""
    size = next(size for size in (1, 2, 4, 8) if bits <= 8 * size)
    octets = np.ravel(values.astype(f"<i{size}")).view(np.uint8)
    whole = np.unpackbits(octets, bitorder="little").reshape(len(values), -1, 8 * size)
    return whole[..., :bits].reshape(len(values), -1)


@dataclass(frozen=True, eq=False)
class Constants(Loadable):
    """A table of constants, with a read latency of `latency`. Equal bit columns are stored once."""

    #: For each output port, the format of its numbers and their values as (rows, lanes).
    fields: Mapping[str, tuple[IntFormat, np.ndarray]] = field(repr=False)
    fabric: Fabric
    writable: bool

    class Ports(Record):
        """Only the ports that `fields` names exist. Each is an array with an element a lane."""

        address: Signal
        #: For `Bias`.
        bias: View = ABSENT
        #: For `Gain`.
        factor: View = ABSENT
        #: For `Scale`, as in `Requantize.Ports`. `none` stands in where all are constant.
        multiplier: View = ABSENT
        extra_shift: View = ABSENT
        offset: View = ABSENT
        negative_offset: View = ABSENT
        none: View = ABSENT
        #: For `Clamp`.
        zero_point: View = ABSENT
        low: View = ABSENT
        high: View = ABSENT
        #: For `Search`.
        threshold: View = ABSENT
        falling: View = ABSENT
        #: For `Lookup`, and the initial values of a state.
        entry: View = ABSENT
        #: The value of a window's padding.
        fill: View = ABSENT
        load: LoadPort = ABSENT

    @property
    def depth(self) -> int:
        return max(len(values) for _, values in self.fields.values())

    @property
    def shares_columns(self) -> bool:
        return _shares_columns(self.depth, self.writable)

    @cached_property
    def _layout(self) -> tuple[np.ndarray, list[int]]:
        """The stored bits, and each output bit's source: 0, 1, or 2 plus its stored column."""
        for name, (number, values) in self.fields.items():
            if not number.holds(Span.of(values)):
                raise InputError(f"its {name} does not fit the {number} that is kept for it.")
        bits = np.hstack([bits_of(values, f.bits) for f, values in self.fields.values()])
        if self.writable:
            return bits, list(range(2, 2 + bits.shape[1]))
        seen = {bytes(self.depth): 0, b"\1" * self.depth: 1}
        places = [seen.setdefault(column.tobytes(), len(seen)) for column in bits.T]
        columns = np.frombuffer(b"".join(seen), np.uint8).reshape(-1, self.depth)
        return columns[2:].T, places

    @property
    def latency(self) -> int:
        return ConstantMemory.LATENCY if self._layout[0].size else 0

    def ports(self) -> Ports:
        rows = {name: Out(vector(f, values.shape[1])) for name, (f, values) in self.fields.items()}
        return self.Ports(address=In(range(self.depth)), **rows, load=self.load_port())

    def submodules(self) -> Submodules:
        bits, writable = self._layout[0], self.writable
        if not (width := bits.shape[1]):
            return {}
        storage = cheapest_storage(width, max(self.depth, 2), self.fabric, writable=writable)
        return {
            "store": ConstantMemory(width, self.depth, storage, self.fabric, writable, bits.view)
        }

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        runs: list[range] = []
        for place in self._layout[1]:
            joins = place > 2 and bool(runs) and runs[-1].stop == place
            runs.append(range(runs.pop().start if joins else place, place + 1))
        if self.latency:
            memory = inner.one("store", ConstantMemory.Ports)
            m.d.comb += memory.address.eq(io.address)
        row = Cat(
            memory.word[run.start - 2 : run.stop - 2] if run[0] > 1 else Const(run[0], 1)
            for run in runs
        )
        m.d.comb += Cat(getattr(io, name) for name in self.fields).eq(row)
