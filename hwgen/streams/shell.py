"""The block around a design that has packed streams, a soft reset or a bus clock."""

from dataclasses import dataclass, field
from typing import Any

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from hwgen.blocks.axi import axi_port
from hwgen.blocks.crossing import AsyncFifo, Synchronizer
from hwgen.blocks.registers import delayed
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.domains import Domain
from hwgen.hdl.record import Record
from hwgen.hdl.stream import connect, connect_while, stream
from hwgen.interface import CORE, StreamBus
from hwgen.parts import Resources
from hwgen.streams.control import AxiLiteCrossing, SoftReset
from hwgen.streams.framing import PacketJoiner, SplitterPorts
from hwgen.streams.gearbox import Unpacker
from hwgen.streams.plan import ShellPlan, Stage

#: For the design's clock, as None, and the bus's: a list of signals.
_ByClock = dict[Domain | None, list[Value]]


def _payload(bus: StreamBus) -> StructLayout:
    keep = {"keep": bus.bytes} if bus.has_keep else {}
    return StructLayout({"data": bus.bits, **keep, "last": 1})


@dataclass(frozen=True)
class Shell(Block):
    """Adapts the ports of `core` to a system: their width, their clock, and a reset by software."""

    core: Block = field(repr=False)
    plan: ShellPlan = field(repr=False)

    class Ports(Record):
        """These follow the streams and any register port, named as the core's."""

        #: The core's, or a malformed transfer.
        error: Signal

    def ports(self) -> Ports:
        outer = self.plan.interface
        members = {
            b.member: (In if b.is_input else Out)(stream(_payload(b))) for b in outer.streams
        }
        if outer.registers:
            members[outer.registers.member] = axi_port(outer.registers)
        return self.Ports(error=Out(1)).preceded(members)

    def _stages(self, bus: StreamBus) -> dict[str, Stage]:
        return {f"{bus.name}_{stage.role}": stage for stage in self.plan.stages(bus)}

    def submodules(self) -> Submodules:
        plan, blocks = self.plan, {CORE: self.core}
        for bus in plan.core.streams:
            blocks |= {name: stage.block for name, stage in self._stages(bus).items()}
        if plan.reset_block:
            blocks["soft_reset"] = plan.reset_block
        if domain := plan.domain:
            blocks["error_crossing"] = Synchronizer(1, domain)
            if bus_ := plan.core.registers:
                blocks["register_crossing"] = AxiLiteCrossing(
                    bus_.address_bits, plan.fabric, domain
                )
            if plan.soft_reset:
                blocks["request_crossing"] = Synchronizer(1)
                blocks["acknowledge_crossing"] = Synchronizer(1, domain)
        return blocks

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        plan, core = self.plan, inner.one(CORE, Record)
        errors: _ByClock = {plan.domain: [], None: [getattr(core, "error")]}  # noqa: B009
        for bus in plan.core.streams:
            self._connect_stream(m, bus, io, inner, errors)
        self._connect_registers(m, io, inner)
        if plan.domain:
            crossing = inner.one("error_crossing", Synchronizer.Ports)
            fault = Signal()
            m.d.sync += fault.eq(Cat(errors[None]).any())
            m.d.comb += crossing.i.eq(fault)
            errors[plan.domain].append(crossing.o)
        m.d.comb += io.error.eq(Cat(errors[plan.domain]).any())
        if plan.soft_reset:
            self._connect_soft_reset(m, io, inner)

    def _connect_stream(
        self, m: Module, bus: StreamBus, io: Ports, inner: Instances, errors: _ByClock
    ) -> None:
        port, core = getattr(io, bus.member), getattr(inner.one(CORE, Record), bus.member)
        links: list[Any] = [port if bus.is_input else core]
        for name, stage in self._stages(bus).items():
            block: Any = inner.one(name, Record)
            links += block.i, block.o
            if stage.domain:
                inner.clock_by(stage.domain, name)
            if isinstance(ports := stage.block.ports(), Unpacker.Ports):
                errors[stage.domain].append(block.error)
            if isinstance(ports, SplitterPorts) and not self._is_answered(bus):
                m.d.comb += block.ends.ready.eq(1)
            if isinstance(stage.block, PacketJoiner):
                asking = self.plan.core.stream(str(stage.block.layout.answers))
                connect(m, inner.one(f"{asking.name}_unpacker", SplitterPorts).ends, block.ends)
        links.append(core if bus.is_input else port)
        for source, sink in zip(links[::2], links[1::2], strict=True):
            if self.plan.soft_reset and (source is port or sink is port):
                is_resetting = inner.one("soft_reset", SoftReset.Ports).is_resetting
                connect_while(m, source, sink, ~is_resetting)
            else:
                connect(m, source, sink)

    def _is_answered(self, bus: StreamBus) -> bool:
        return any(layout.answers == bus.member for layout in self.plan.layouts)

    def _connect_registers(self, m: Module, io: Ports, inner: Instances) -> None:
        outer, own = self.plan.interface.registers, self.plan.core.registers
        if not outer:
            return
        manager = wiring.flipped(getattr(io, outer.member))
        for name in ("soft_reset", "register_crossing"):
            if name in inner.groups:
                block: Any = inner.one(name, Record)
                wiring.connect(m, manager, block.axi)
                manager = own and block.core
        if own:
            wiring.connect(m, manager, getattr(inner.one(CORE, Record), own.member))

    def _connect_soft_reset(self, m: Module, io: Ports, inner: Instances) -> None:
        """The design's clock is reset first. The bus's end of a FIFO follows, and leaves last."""
        plan, control = self.plan, inner.one("soft_reset", SoftReset.Ports)
        request = control.request
        if plan.domain:
            inner.clock_by(plan.domain, "soft_reset")
            there = inner.one("request_crossing", Synchronizer.Ports)
            m.d.comb += there.i.eq(request)
            request = there.o
        acknowledge = clear = delayed(m, request, "core_reset", reset=True)
        if plan.domain:
            back = inner.one("acknowledge_crossing", Synchronizer.Ports)
            m.d.comb += back.i.eq(clear)
            acknowledge = back.o
            m.d.comb += inner.one("error_crossing", Synchronizer.Ports).clear.eq(acknowledge)
        m.d.comb += [control.acknowledge.eq(acknowledge), control.error.eq(io.error)]

        inner.reset_while(clear, CORE)
        resets = {plan.domain: acknowledge, None: clear}
        for bus in plan.core.streams:
            for name, stage in self._stages(bus).items():
                if isinstance(stage.block, AsyncFifo):
                    fifo = inner.one(name, AsyncFifo.Ports)
                    m.d.comb += fifo.i_clear.eq(resets[stage.block.source])
                    m.d.comb += fifo.o_clear.eq(resets[stage.block.sink])
                else:
                    inner.reset_while(resets[stage.domain], name)
        if "register_crossing" in inner.groups:
            crossing = inner.one("register_crossing", AxiLiteCrossing.Ports)
            m.d.comb += [crossing.i_clear.eq(acknowledge), crossing.o_clear.eq(clear)]

    def own_cost(self) -> Resources:
        plan = self.plan
        reset = Resources(lut=2 * len(plan.layouts) + 2, ff=1) * plan.soft_reset
        return reset + Resources(lut=1, ff=bool(plan.domain))
