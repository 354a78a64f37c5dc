"""A core's neurons: their state, their parameters and the units that update them."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout, View
from amaranth.lib.wiring import In, Out

from hwgen.blocks.memory import Memory
from hwgen.blocks.registers import delay_cost, delayed, shape_of
from hwgen.blocks.select import choice_cost, choose
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.record import ABSENT, Record
from hwgen.numerics import IntFormat
from hwgen.parts import Fabric, Resources
from hwgen.spiking.hardware.memories import ram, ram_latency
from hwgen.spiking.hardware.neuron import Neuron
from hwgen.spiking.hardware.table import Table


@dataclass(frozen=True)
class ParameterRam(Block):
    """One parameter of every neuron. The host writes one value; a read returns a whole slot."""

    number: IntFormat
    slots: int
    units: int
    default: int
    latency: int
    fabric: Fabric

    class Ports(Record):
        write: Signal
        neuron: Signal
        data: Signal
        #: The slot to read.
        address: Signal
        #: One element for each unit, `latency` cycles after `address`.
        value: View

    @property
    def _wait(self) -> int:
        return self.latency - ram_latency(self.slots, self.fabric)

    def ports(self) -> Ports:
        value = shape_of(self.number)
        return self.Ports(
            write=In(1),
            neuron=In(range(self.slots * self.units)),
            data=In(value),
            address=In(range(self.slots)),
            value=Out(ArrayLayout(value, self.units)),
        )

    def submodules(self) -> Submodules:
        contents = (self.default,) * self.slots if self.default else ()
        return {"unit": [ram(self.number.bits, self.slots, self.fabric, contents)] * self.units}

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        unit_bits = (self.units - 1).bit_length()
        for index, store in enumerate(inner.each("unit", Memory.Ports)):
            m.d.comb += store.write.eq(io.write & (io.neuron[:unit_bits] == index))
            m.d.comb += [
                store.write_address.eq(io.neuron[unit_bits:]),
                store.write_data.eq(io.data),
            ]
            m.d.comb += store.read_address.eq(io.address)
            m.d.comb += io.value[index].eq(delayed(m, store.read_data, "read", self._wait))

    def own_cost(self) -> Resources:
        return Resources(lut=self.units > 1, ff=self.number.bits * self._wait) * self.units


def read_latency(parameter: str) -> int:
    """Cycles to read a parameter, at least: one for a decay, which its multiplier registers."""
    return 1 if parameter.endswith("decay") else 2


class ParameterPorts(Table.Ports):
    """The table of a built-in parameter, by slot."""

    value: View


class SlotPorts(Table.Ports):
    """The table that describes each slot."""

    #: The index of the slot's first neuron in its population, divided by `units`.
    group: Signal
    #: Masks of the units that hold a neuron, and of those that hold a readout neuron.
    live: View
    readout: View


class SlotUpdate(Record):
    """The result of updating one slot. There is no back-pressure."""

    valid: Signal
    #: High on a population's last slot.
    last: Signal
    #: A bit for each unit. An event's index is `group * units`, plus its position here.
    fired: Signal
    slot: Signal
    group: Signal


def slot_update(units: int, slots: int, groups: int) -> wiring.Signature:
    return SlotUpdate(
        valid=Out(1),
        last=Out(1),
        fired=Out(units),
        slot=Out(range(slots)),
        group=Out(range(groups)),
    ).signature


@dataclass(frozen=True)
class Neurons(Block):
    """Updates one slot in each cycle: `units` neurons, one in each neuron pipeline."""

    neuron: Neuron = field(repr=False)
    units: int
    slot_table: Table = field(repr=False)
    #: The parameters that are stored for each neuron. Others that can vary are inputs.
    stores: tuple[tuple[str, Table | ParameterRam], ...] = field(repr=False)
    #: The fewest cycles from `slot` to `sums` that the accumulators allow.
    earliest_sums: int

    class Ports(Record):
        # `hwgen sim` probes some ports and signals by name, in stored bundles too: see probes.py.
        valid: Signal
        last: Signal
        #: High during a CLEAR, which zeroes each state.
        wiping: Signal
        slot: Signal
        #: The slot's summed input, `sums_at` cycles after `slot`.
        sums: View
        #: `latency` cycles after `slot`.
        o: SlotUpdate
        refractory: Signal = ABSENT
        reset: Signal = ABSENT
        #: Between updates, reads the states of `peek_slot`. From the next cycle on, `peek_unit`
        #: selects the one on `voltage` and `current`. With a `peek_latency` of 2 they come a cycle
        #: later still, from registers that hold while `advance` is low.
        peek: Signal = ABSENT
        peek_slot: Signal = ABSENT
        peek_unit: Signal = ABSENT
        advance: Signal = ABSENT
        voltage: Signal = ABSENT
        current: Signal = ABSENT
        #: The host's write of a parameter, with a strobe `write_NAME` for each of `writable`.
        neuron: Signal = ABSENT
        data: Signal = ABSENT

    @property
    def slots(self) -> int:
        return self.slot_table.depth

    @property
    def groups(self) -> int:
        return self.slot_table.span("group").high + 1

    @property
    def _state_latency(self) -> int:
        return ram_latency(self.slots, self.neuron.fabric) if self.neuron.layout.size else 1

    @property
    def peek_latency(self) -> int:
        return self._state_latency if self.readable else 1

    @cached_property
    def _before_at(self) -> int:
        """Cycles from `slot` until the units receive the state."""
        used_at = self.neuron.input_cycles
        needs = [store.latency - used_at[name] for name, store in self.stores]
        return max(self._state_latency, self.earliest_sums - used_at["sum"], *needs)

    def used_at(self, name: str) -> int:
        """Cycles from `slot` until the units use the sum, or a parameter."""
        return self._before_at + self.neuron.input_cycles[name]

    @property
    def sums_at(self) -> int:
        return self.used_at("sum")

    @property
    def latency(self) -> int:
        return self._before_at + self.neuron.latency + 1

    @cached_property
    def _slot_cycles(self) -> dict[str, int]:
        """For each memory port and for the output, the cycles after `slot` at which it needs it."""
        start, used_at, end = self._before_at, self.neuron.input_cycles, self.latency
        cycles = {name: start + used_at[name] - store.latency for name, store in self.stores}
        cycles |= {"read": start - self._state_latency, "write": end - 1}
        return cycles | {"slot_table": end - 1 - self.slot_table.latency, "out": end}

    @property
    def shared(self) -> list[str]:
        """The parameters that come from registers."""
        return [
            name for name in self.neuron.input_cycles if name not in ("sum", *dict(self.stores))
        ]

    @property
    def writable(self) -> list[str]:
        return [name for name, store in self.stores if isinstance(store, ParameterRam)]

    @property
    def readable(self) -> list[str]:
        fields = dict(self.neuron.layout) if self.neuron.is_readable else {}
        return [
            name for name in ("voltage", "current")[: 1 + bool(self.writable)] if name in fields
        ]

    def ports(self) -> Ports:
        neuron, slot = self.neuron, In(range(self.slots))
        optional = {name: In(shape_of(neuron.spans[name].format)) for name in self.shared}
        if self.readable:
            optional |= {"peek": In(1), "peek_slot": slot, "peek_unit": In(range(self.units))}
            optional |= {name: Out(neuron.layout[name].shape) for name in self.readable}
        if self.peek_latency > 1:
            optional |= {"advance": In(1, init=1)}
        if self.writable:
            optional |= {"neuron": In(range(self.slots * self.units)), "data": In(32)}
        return self.Ports(
            valid=In(1),
            last=In(1),
            wiping=In(1),
            slot=slot,
            sums=In(ArrayLayout(shape_of(neuron.total), self.units)),
            o=Out(slot_update(self.units, self.slots, self.groups)),
            **optional,
        ).extended({f"write_{name}": In(1) for name in self.writable})

    def submodules(self) -> Submodules:
        # `hwgen sim` finds the memories of stored bundles by these instance names.
        parts: dict[str, Block | list[Block]] = {
            "roster": self.slot_table,
            "unit": [self.neuron] * self.units,
        }
        if width := self.neuron.layout.size * self.units:
            parts["states"] = ram(width, self.slots, self.neuron.fabric)
        return parts | {f"{name}_store": store for name, store in self.stores}

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        cycles, slots = self._slot_cycles, {0: io.slot}
        # A table's column can be a bit of its address, which then goes straight into an adder.
        late = partial(delayed, m, ends_in_flop=self.neuron.fabric.deep)
        for earlier, later in pairwise(sorted({0, *cycles.values()})):
            slots[later] = late(slots[earlier], f"slot{later}", later - earlier)
        slot = {name: slots[cycle] for name, cycle in cycles.items()}
        reading = delayed(m, io.valid, "reading", cycles["read"], reset=True)
        writing = delayed(m, reading, "writing", cycles["write"] - cycles["read"], reset=True)

        units = inner.each("unit", Neuron.Ports)
        for name, _ in self.stores:
            store: ParameterRam.Ports | ParameterPorts
            if name in self.writable:
                store = inner.one(f"{name}_store", ParameterRam.Ports)
                m.d.comb += store.write.eq(getattr(io, f"write_{name}"))
                m.d.comb += [store.neuron.eq(io.neuron), store.data.eq(io.data)]
            else:
                store = inner.one(f"{name}_store", ParameterPorts)
            m.d.comb += store.address.eq(slot[name])
            m.d.comb += [getattr(u, name).eq(store.value[i]) for i, u in enumerate(units)]
        for index, unit in enumerate(units):
            m.d.comb += [unit.sum.eq(io.sums[index]), unit.wipe.eq(io.wiping)]
            m.d.comb += [getattr(unit, name).eq(getattr(io, name)) for name in self.shared]
        if self.neuron.layout.size:
            states = inner.one("states", Memory.Ports)
            m.d.comb += [states.write.eq(writing), states.write_address.eq(slot["write"])]
            m.d.comb += states.write_data.eq(Cat(unit.after for unit in units))
            m.d.comb += Cat(unit.before for unit in units).eq(states.read_data)
            m.d.comb += states.read_address.eq(slot["read"])
        if self.readable:
            self._peek(m, io, inner, reading, slot["read"])

        slot_table = inner.one("roster", SlotPorts)
        fired = (Cat(unit.fired for unit in units) & Cat(slot_table.live)) | Cat(slot_table.readout)
        m.d.comb += [
            slot_table.address.eq(slot["slot_table"]),
            io.o.valid.eq(delayed(m, writing & ~io.wiping, "updated", reset=True)),
            io.o.last.eq(delayed(m, io.last, "finished", self.latency, reset=True)),
            io.o.fired.eq(delayed(m, fired, "spikes")),
            io.o.slot.eq(slot["out"]),
            io.o.group.eq(delayed(m, slot_table.group, "group")),
        ]

    def _peek(self, m: Module, io: Ports, inner: Instances, reading: Value, slot: Value) -> None:
        states = inner.one("states", Memory.Ports)
        rows = ArrayLayout(self.neuron.layout, self.units)(states.read_data)
        m.d.comb += states.read.eq(reading | io.peek)
        m.d.comb += states.read_address.eq(Mux(reading, slot, io.peek_slot))
        unit = io.peek_unit
        if self.peek_latency > 1:
            m.d.comb += states.advance.eq(io.advance)
            with m.If(io.advance):
                unit = delayed(m, unit, "peeked_unit")
        for name in self.readable:
            m.d.comb += getattr(io, name).eq(choose(unit, [row[name] for row in rows]))

    def own_cost(self) -> Resources:
        fabric, bits = self.neuron.fabric, (self.slots - 1).bit_length()
        cycles = sorted({0, *self._slot_cycles.values()})
        cost = Resources(lut=2, ff=2 * self.latency + self.units)
        for earlier, later in pairwise(cycles):
            cost += delay_cost(bits, later - earlier, fabric, ends_in_flop=fabric.deep)
        cost += choice_cost(self.neuron.state.bits, self.units, fabric) * len(self.readable)
        return cost + Resources(lut=bits * bool(self.readable))
