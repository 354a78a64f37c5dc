"""One block as one Verilog-2005 module."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from amaranth.hdl import Signal, Value
from amaranth.hdl._ast import Assign
from amaranth.hdl._mem import MemoryInstance
from amaranth.lib import wiring

from hwgen.hdl.block import Block, Instance
from hwgen.hdl.domains import SYNC, Domain
from hwgen.hdl.expressions import Expressions, literal, select, whole_signal
from hwgen.hdl.internals import STARTS_UNDEFINED
from hwgen.hdl.logic import Branches, lower
from hwgen.hdl.ports import flat_ports
from hwgen.hdl.signals import SignalDict
from hwgen.hdl.text import INDENT, LINE_WIDTH, block_comment, comment_lines, folded, port_comment
from hwgen.util.identifiers import Namespace


@dataclass(frozen=True)
class Style:
    """The names of a module's clock and reset, and its comments."""

    clock: str = "clk"
    reset: str = "rst"
    reset_active_low: bool = False
    #: The comment above the module, in place of the block's docstring and parameters.
    heading: str | None = None
    port_comments: Mapping[str, str] = field(default_factory=dict)
    #: The further clocks that the module has ports for. By default, those that it needs.
    domains: tuple[Domain, ...] | None = None


@dataclass(frozen=True)
class Definition:
    """The name and ports of a module that has been written, for instantiating it."""

    name: str
    ports: tuple[str, ...]
    has_clock: bool
    has_reset: bool
    domains: tuple[Domain, ...]
    style: Style


class Library(Protocol):
    def define(self, block: Block) -> Definition: ...
    def store_image(self, stem: str, text: str) -> str: ...


def _range(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def _attributes(attributes: Mapping[str, Any]) -> str:
    pairs = [f'{k} = "{v}"' if isinstance(v, str) else f"{k} = {v}" for k, v in attributes.items()]
    return f"(* {', '.join(pairs)} *) " if pairs else ""


def image_text(words: Sequence[int], width: int) -> str:
    """What `$readmemh` reads."""
    digits, mask = (width + 3) // 4, (1 << width) - 1
    return f"%0{digits}x\n" * len(words) % tuple([word & mask for word in words])


def _domains(block: Block, inner: Sequence[Domain], style: Style) -> dict[str, Domain]:
    """The further domains of a module, by name. `inner` has those that its instances need."""
    domains = {domain.clock: domain for domain in style.domains or ()}
    for domain in (*block.domains(), *inner):
        if style.domains is None:
            domains.setdefault(domain.clock, domain)
        if (found := domains.get(domain.clock)) != domain:
            raise ValueError(f"{block.kind} needs {domain}, but has {found or 'no such clock'}")
    return domains


class ModuleWriter:
    """Turns `block` into `text`, after `library` has defined the blocks inside it."""

    def __init__(self, block: Block, name: str, library: Library, style: Style) -> None:
        self._name, self._library, self._style = name, library, style
        io = block.port_signals()
        module, instances = block.assemble(io)
        self._logic = lower(module, block.domains())
        inner = [domain for each in instances for domain in library.define(each.block).domains]
        inner += [each.domain for each in instances if each.domain]
        self._domains = _domains(block, inner, style)
        self._domain_ports = [port for domain in self._domains.values() for port in domain.ports]
        self._namespace = Namespace(name, style.clock, style.reset, *self._domain_ports)
        self._write = Expressions(self._namespace, self._logic.values())
        self._ports = list(flat_ports(io))
        for port, _, signal in self._ports:
            self._write.names[signal] = self._namespace.claim(port)
        self._ports = [(port, member, self._source(signal)) for port, member, signal in self._ports]
        self._has_clock = self._has_reset = False
        #: Signals that an instance or a memory drives, and whether each is a `reg`.
        self._driven = SignalDict()
        self._declarations: list[str] = []

        placed = [self._instance(instance) for instance in instances]
        memories = [self._memory(*memory) for memory in self._logic.memories]
        body = [self._assignments(), *placed, *memories]
        body += map(self._clocked, self._logic.statements)
        sections = [[*self._signals(), *self._declarations], *body]
        inside = [
            "\n".join(part for line in section for part in folded(INDENT + line))
            for section in sections
            if section
        ]
        heading = comment_lines(style.heading or block_comment(block))
        self.text = "\n".join([*heading, *self._header(), "\n\n".join(inside), "endmodule", ""])
        ports = tuple(self._write.names[signal] for _, _, signal in self._ports)
        domains = tuple(self._domains.values())
        self.definition = Definition(name, ports, self._has_clock, self._has_reset, domains, style)

    def _source(self, port: Signal) -> Signal:
        """If an output only copies an inner signal, that signal, which becomes the port."""
        runs, names = self._logic.wires.get(port, ()), self._write.names
        source = whole_signal(runs[0].value, len(port)) if len(runs) == 1 else None
        if source is None or source in names or source.attrs or self._write.read.get(port):
            return port
        del self._logic.wires[port]
        names[source] = names.pop(port)
        return source

    def _inlined(self, signal: Signal, readers: int) -> Value:
        """The expression that drives `signal`, or `signal` if it is read over `readers` times."""
        runs = self._logic.wires.get(signal, ())
        if len(runs) != 1 or self._write.read.get(signal, 0) > readers:
            return signal
        del self._logic.wires[signal]
        return runs[0].value

    def _clock(self, domain: str) -> str:
        if domain != SYNC:
            return domain
        self._has_clock = True
        return self._style.clock

    def _reset(self, domain: str) -> str:
        if domain != SYNC:
            if not (port := self._domains[domain].reset):
                raise ValueError(f"{self._name} resets logic on `{domain}`, which has no reset")
            return f"!{port}"
        self._has_reset = True
        return "!" * self._style.reset_active_low + self._style.reset

    def _declare(self, signal: Signal) -> str:
        width, name = len(signal), self._write.name(signal)
        if signal in self._logic.registers or self._driven.get(signal):
            return f"reg  {_range(width)}{name} = {literal(signal.init, width)}"
        return f"wire {_range(width)}{name}"

    def _header(self) -> list[str]:
        style = self._style
        rows = [(f"input  wire {style.clock}", style.clock, "")] * self._has_clock
        rows += [(f"input  wire {style.reset}", style.reset, "")] * self._has_reset
        rows += [(f"input  wire {port}", port, "") for port in self._domain_ports]
        for port, member, signal in self._ports:
            direction = "input " if member.flow == wiring.In else "output"
            declaration = f"{_attributes(signal.attrs)}{direction} {self._declare(signal)}"
            rows.append((declaration, port, port_comment(member.shape)))
        column = max(len(declaration) for declaration, _, _ in rows) + 1
        lines = [f"module {self._name} ("]
        for index, (declaration, port, layout) in enumerate(rows):
            line = declaration + "," * (index < len(rows) - 1)
            comment = style.port_comments.get(port, layout)
            lines.append(INDENT + (f"{line:{column}}  // {comment}" if comment else line))
        return [*lines, ");"]

    def _signals(self) -> Iterator[str]:
        ports = SignalDict((signal, member.flow) for _, member, signal in self._ports)
        constants = []
        for signal, name in self._write.names.items():
            if signal not in ports:
                yield f"{_attributes(signal.attrs)}{self._declare(signal)};"
            sources = self._logic.wires, self._logic.registers, self._driven
            if ports.get(signal) != wiring.In and not any(signal in s for s in sources):
                constants.append(f"assign {name} = {literal(signal.init, len(signal))};")
        for name, width, text in self._write.temporaries:
            yield f"wire {_range(width)}{name} = {text};"
        yield from constants

    def _assignments(self) -> list[str]:
        return [
            f"assign {select(self._write.name(signal), len(signal), run.low, run.high)} = "
            f"{self._write.assigned(run.value, run.high - run.low)};"
            for signal, runs in self._logic.wires.items()
            for run in runs
        ]

    def _instance(self, instance: Instance) -> list[str]:
        module = self._library.define(instance.block)
        domain = instance.domain.clock if instance.domain else SYNC
        pins = [f".{module.style.clock}({self._clock(domain)})"] if module.has_clock else []
        resets = [] if instance.reset is None else [self._write.name(instance.reset)]
        if module.has_reset:
            shared = [self._reset(domain)] if instance.shares_reset else []
            level = " | ".join(shared + resets)
            if module.style.reset_active_low:
                level = level[1:] if re.fullmatch(r"!\w+", level) else f"!({level})"
            pins.append(f".{module.style.reset}({level})")
        pins += [f".{port}({port})" for each in module.domains for port in each.ports]
        for port, (_, member, signal) in zip(module.ports, flat_ports(instance.io), strict=True):
            if member.flow == wiring.Out:
                self._driven[signal] = False
            pins.append(f".{port}({self._write.bits(self._inlined(signal, 0), 0, len(signal))})")
        opening = f"{module.name} {self._namespace.claim(instance.name)} ("
        if len(line := f"{opening}{', '.join(pins)});") < LINE_WIDTH - len(INDENT):
            return [line]
        return [opening, *(f"{INDENT}{pin}," for pin in pins[:-1]), INDENT + pins[-1], ");"]

    def _clocked(self, domain: str) -> list[str]:
        body = list(self._statements(self._logic.statements[domain]))
        resets = [
            f"{INDENT}{self._write.name(signal)} <= {literal(signal.init, len(signal))};"
            for signal, clock in self._logic.registers.items()
            if clock == domain and not signal.reset_less
        ]
        if resets:
            body += [f"if ({self._reset(domain)}) begin", *resets, "end"]
        return self._always(domain, body)

    def _always(self, domain: str, body: list[str]) -> list[str]:
        if not body:
            return []
        return [
            f"always @(posedge {self._clock(domain)}) begin",
            *(INDENT + x for x in body),
            "end",
        ]

    def _statements(self, statements: list[Assign | Branches]) -> Iterator[str]:
        for statement in statements:
            if isinstance(statement, Assign):
                width = len(statement.lhs)
                target = self._write.bits(statement.lhs, 0, width)
                yield f"{target} <= {self._write.assigned(statement.rhs, width)};"
                continue
            for index, (test, body) in enumerate(statement.arms):
                guard = "" if test is None else f"if ({self._write.bits(test, 0, 1)}) "
                yield f"{'end else ' * (index > 0)}{guard}begin"
                yield from (INDENT + line for line in self._statements(body))
            yield "end"

    def _memory(self, preferred: str, memory: MemoryInstance) -> list[str]:
        name = self._namespace.claim(preferred)
        depth, width = memory._data.depth, Value.cast(memory._data[0]).shape().width
        attributes = dict(memory._attrs)
        starts_undefined = attributes.pop(STARTS_UNDEFINED, False)
        self._declarations.append(
            f"{_attributes(attributes)}reg  {_range(width)}{name} [0:{depth - 1}];"
        )
        if any(words := memory._data.init._raw):
            image = self._library.store_image(self._name, image_text(words, width))
            lines = [f'initial $readmemh("{image}", {name});']
        else:
            index = self._namespace.claim("word")
            self._declarations.append(f"integer {index};")
            loop = f"for ({index} = 0; {index} < {depth}; {index} = {index} + 1)"
            lines = [f"initial {loop} {name}[{index}] = {literal(0, width)};"]
            if starts_undefined:
                lines = ["`ifndef SYNTHESIS", *lines, "`endif"]

        return [*lines, *self._memory_ports(name, width, memory)]

    def _memory_ports(self, name: str, width: int, memory: MemoryInstance) -> list[str]:
        write, lines = self._write, []
        clocked: dict[str, list[str]] = {domain: [] for domain in self._logic.statements}

        def pin(value: Value) -> Value:
            return self._inlined(value, 1) if isinstance(value, Signal) else value

        def word(port: Any) -> str:
            bits = len(port._addr)
            return f"{name}[{write.bits(pin(port._addr), 0, bits) if bits else 0}]"

        for port in memory._write_ports:
            size, target, content, enable = (
                port._granularity,
                word(port),
                pin(port._data),
                pin(port._en),
            )
            for lane in range(len(port._en)):
                low, high = lane * size, (lane + 1) * size
                change = f"{select(target, width, low, high)} <= {write.bits(content, low, high)};"
                clocked[port._domain].append(f"if ({write.bits(enable, lane, lane + 1)}) {change}")
        for port in memory._read_ports:
            if port._transparent_for:
                raise NotImplementedError("Vivado may miscompile transparent ports: forward")
            self._driven[port._data] = port._domain != "comb"
            target = write.name(port._data)
            if port._domain == "comb":
                lines.append(f"assign {target} = {word(port)};")
            else:
                enabled = write.bits(pin(port._en), 0, 1)
                clocked[port._domain].append(f"if ({enabled}) {target} <= {word(port)};")
        return lines + [line for each in clocked.items() for line in self._always(*each)]
