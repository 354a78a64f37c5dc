"""One block's own logic as a circuit, with the points at which its paths end."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from amaranth.hdl import Signal, Value
from amaranth.hdl._ast import Assign, Operator
from amaranth.hdl._mem import MemoryInstance
from amaranth.lib.wiring import In

from hwgen.hdl.block import Block, Instance
from hwgen.hdl.delay.circuit import ONE, ZERO, Circuit, Kind, Net, Node
from hwgen.hdl.delay.operators import Bits, Operators
from hwgen.hdl.domains import SYNC, Domain
from hwgen.hdl.logic import Branches, Logic, lower, targets, walk
from hwgen.hdl.ports import flat_ports
from hwgen.hdl.signals import SignalDict

_RAMS = {"distributed": Kind.LUT_RAM, "block": Kind.BLOCK_RAM, "ultra": Kind.ULTRA_RAM}


class Endpoint(NamedTuple):
    """Nets that must settle before a clock edge."""

    name: str
    #: The field of `Delays` that holds their setup time.
    setup: str
    nets: tuple[Net, ...]
    #: The rate of its clock, as a multiple of the design's.
    multiple: int = 1
    #: If they are the inputs of flip-flops, the output of one of those.
    flop: Net | None = None


@dataclass
class Use:
    """An instance, with a net for each bit of its inputs and then one for its reset."""

    name: str
    block: Block
    #: The rate of its `sync`, as a multiple of the design's clock.
    multiple: int = 1
    inputs: Bits = field(default_factory=list)
    outputs: Bits = field(default_factory=list)
    #: The node that stands for each cone of its logic.
    calls: Bits = field(default_factory=list)
    #: How much wider the real block is than the timed one, which scales the loads of its reset.
    scale: float = 1


class Netlist:
    """`results` gives the nets of all outputs of an instance, before its inputs are known."""

    def __init__(
        self, block: Block, results: Callable[[Circuit, Use], Bits], multiple: int = 1
    ) -> None:
        self.circuit = Circuit()
        #: The name and the nets of each port. The last input is the reset.
        self.inputs: list[tuple[str, Bits]] = []
        self.outputs: list[tuple[str, Bits]] = []
        self.endpoints: list[Endpoint] = []
        self.uses: list[Use] = []
        #: For each flip-flop without a reset, the nets of its input and its enable.
        self.plain_registers: dict[Net, tuple[Net, Net]] = {}
        #: The outputs of registers and memories that run on a multiple of the design's clock.
        self.multiples: dict[Net, int] = {}
        self._rates = {SYNC: multiple} | {each.clock: _rate(each) for each in block.domains()}

        io = block.port_signals()
        module, instances = block.assemble(io)
        self._logic: Logic = lower(module, block.domains())
        self._nets, self._runs = SignalDict(), SignalDict()
        self._operators = Operators(self.circuit, self._read)
        ports = list(flat_ports(io))
        for name, member, signal in ports:
            if member.flow == In:
                self._nets[signal] = self._input(name, len(signal))
        (self._reset,) = self._input("reset", 1)
        self._declare_state()
        inner_inputs = [self._declare_instance(instance, results) for instance in instances]

        # In the order of the source, most wires read only earlier ones, so recursion stays shallow.
        for signal in self._logic.wires:
            self._read(signal, 0, len(signal))
        bits = self._operators.bits
        self.outputs = [(name, bits(port)) for name, member, port in ports if member.flow != In]
        for use, instance, signals in zip(self.uses, instances, inner_inputs, strict=True):
            also = [] if instance.reset is None else bits(instance.reset)
            use.inputs += chain.from_iterable(map(bits, signals))
            use.inputs.append(self.circuit.any(self._reset, *also))
        for name, memory in self._logic.memories:
            self._connect_memory(name.strip("_"), memory)
        self._connect_registers()

    def _input(self, name: str, width: int) -> Bits:
        self.inputs.append((name, self.circuit.add_word(width, Kind.INPUT)))
        return self.inputs[-1][1]

    def _declare(self, signal: Signal, kind: Kind, name: str, domain: str) -> None:
        self._nets[signal] = self.circuit.add_word(len(signal), kind, detail=name)
        if (rate := self._rates.get(domain, 1)) > 1:
            self.multiples |= dict.fromkeys(self._nets[signal], rate)

    def _end(
        self, name: str, setup: str, nets: tuple[Net, ...], domain: str, flop: Net | None = None
    ) -> None:
        self.endpoints.append(Endpoint(name, setup, nets, self._rates[domain], flop))

    def _declare_state(self) -> None:
        products = SignalDict(
            (statement.lhs, True)
            for statement in walk(self._logic.clocked)
            if isinstance(statement, Assign) and isinstance(statement.lhs, Signal)
            if isinstance(statement.rhs, Operator) and statement.rhs.operator == "*"
            if self._operators.is_in_dsp(statement.rhs)
        )
        for signal, domain in self._logic.registers.items():
            kind = Kind.PRODUCT_REGISTER if signal in products else Kind.REGISTER
            self._declare(
                signal, kind, signal.name.replace("__payload__", "_").replace("__", "_"), domain
            )
        for name, memory in self._logic.memories:
            for port in memory._read_ports:
                kind = _ram_kind(memory)
                self._declare(
                    port._data,
                    Kind.REGISTER if kind is Kind.LUT_RAM else kind,
                    name[1:],
                    port._domain,
                )

    def _declare_instance(
        self, instance: Instance, results: Callable[[Circuit, Use], Bits]
    ) -> list[Value]:
        """Give nets to its outputs, and return its inputs."""
        rate = _rate(instance.domain) if instance.domain else self._rates[SYNC]
        self.uses.append(use := Use(instance.name, instance.block.for_timing(), rate))
        use.outputs, inputs, low = results(self.circuit, use), [], 0
        widths = {} if use.block is instance.block else _widths(use.block)
        for name, member, signal in flat_ports(instance.io):
            width = widths.get(name, whole := len(signal))
            use.scale = max(use.scale, whole / max(width, 1))
            if member.flow == In:
                inputs.append(signal if width == whole else signal[:width])
            else:
                nets = use.outputs[low : (low := low + width)]
                self._nets[signal] = nets + [ZERO] * (whole - width)
        return inputs

    def _read(self, signal: Signal, low: int, high: int) -> Bits:
        if (nets := self._nets.get(signal)) is not None:
            return nets[low:high]
        if (drivers := self._logic.wires.get(signal)) is None:
            return [signal.init >> place & 1 for place in range(low, high)]
        # Only the runs that are read, as one part of a signal may depend on another.
        nets = self._runs.get(signal) or self._runs.setdefault(signal, [None] * len(signal))
        index = max(bisect_right(drivers, low, key=lambda driver: driver.low) - 1, 0)
        while index < len(drivers) and (run := drivers[index]).low < high:
            if nets[run.low] is None:
                nets[run.low : run.high] = self._operators.sized(run.value, run.high - run.low)
            index += 1
        if high - low == len(nets):
            self._nets[signal] = nets
        return nets[low:high]

    def _assignments(
        self, statements: list[Assign | Branches], guard: Net
    ) -> Iterator[tuple[Net, Net, Net]]:
        """Each flip-flop that is assigned, with the value and the condition."""
        circuit, operators = self.circuit, self._operators
        for statement in statements:
            if isinstance(statement, Assign):
                spans = targets(statement.lhs, 0, len(statement.lhs))
                flops = [net for span in spans for net in self._read(*span)]
                values = operators.sized(statement.rhs, len(flops))
                yield from ((*pair, guard) for pair in zip(flops, values, strict=True))
                continue
            otherwise = guard
            for test, body in statement.arms:
                holds = ONE if test is None else operators.bits(test)[0]
                if (reached := circuit.all(otherwise, holds)) != ZERO:
                    yield from self._assignments(body, reached)
                otherwise = circuit.all(otherwise, circuit.inverse(holds))

    def _connect_registers(self) -> None:
        """As in synthesis, the conditions under which a flip-flop changes become its enable."""
        circuit, pins = self.circuit, dict[Net, tuple[Net, Net]]()
        enables: dict[tuple[Net, Net], Net] = {}
        for flop, value, guard in self._assignments(self._logic.clocked, ONE):
            if flop in pins:
                before, enable = pins[flop]
                if (enable, guard) not in enables:
                    enables[enable, guard] = circuit.any(enable, guard)
                value, guard = circuit.mux(guard, value, before), enables[enable, guard]
            pins[flop] = value, guard
        if not pins:
            return
        # Synthesis removes the flip-flops that nothing reads.
        read = [nets for _, nets in self.outputs] + [use.inputs for use in self.uses]
        live = circuit.reached(chain(*read, *(end.nets for end in self.endpoints)), pins)
        for signal, domain in self._logic.registers.items():
            flops = [flop for flop in self._nets[signal] if flop in pins and flop in live]
            if not flops:
                continue
            kind, _, name, _ = circuit.nodes[flops[0]]
            values, guards = zip(*map(pins.get, flops), strict=True)
            setup = "product_setup" if kind is Kind.PRODUCT_REGISTER else "register_setup"
            self._end(name, setup, values, domain, flops[-1])
            self._end(name, "enable_setup", guards, domain)
            if signal.reset_less:
                # A DSP keeps the register behind its adder.
                outside = (x for x in flops if circuit.nodes[pins[x][0]].kind != Kind.PRODUCT_SUM)
                self.plain_registers |= {flop: pins[flop] for flop in outside}
            else:
                self._end(name, "reset_setup", (self._reset,) * len(flops), domain)

    def _connect_memory(self, name: str, memory: MemoryInstance) -> None:
        circuit, bits, kind = self.circuit, self._operators.bits, _ram_kind(memory)
        setup = "lut_ram_setup" if kind is Kind.LUT_RAM else "ram_setup"
        for port in memory._write_ports:
            nets = *bits(port._addr), *bits(port._data), *bits(port._en)
            self._end(name, setup, nets, port._domain)
        for port in memory._read_ports:
            address, enable, flops = bits(port._addr), bits(port._en), bits(port._data)
            if kind is not Kind.LUT_RAM:
                self._end(name, setup, (*address, *enable), port._domain)
                continue
            word = circuit.table(address)
            if memory._write_ports:
                word = circuit.add(Kind.GATE, (word, circuit.add(kind, detail=name)))
            if port._domain == "comb":
                for net in flops:
                    circuit.nodes[net] = Node(Kind.GATE, (word,), width=len(flops))
            else:
                self._end(name, "register_setup", (word,), port._domain, flops[-1])
                self._end(name, "enable_setup", tuple(enable * len(flops)), port._domain)
                self.plain_registers |= dict.fromkeys(flops, (word, enable[0]))


@lru_cache(maxsize=256)
def _widths(block: Block) -> dict[str, int]:
    return {name: len(signal) for name, _, signal in flat_ports(block.port_signals())}


def _rate(domain: Domain) -> int:
    """Logic on an unrelated clock is timed as if it ran on the design's."""
    return domain.multiple or 1


def _ram_kind(memory: MemoryInstance) -> Kind:
    style = memory._attrs.get("ram_style") or memory._attrs.get("rom_style")
    return _RAMS.get(style, Kind.LUT_RAM)
