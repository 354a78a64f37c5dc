"""Sampling and forcing signals, and checking memories, inside a simulated design.

Anything missing from the Verilog is skipped: a netlist is flat, and another release may have used
other names.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cocotb.triggers import FallingEdge, RisingEdge

from hwgen.interface import CLOCK, CORE, SHELL, Contents, Probe
from hwgen.verify.reads import ADVANCE, READ_PORT, Reads

#: A limit on forced reads, to keep the bench of a large design short.
_MOST_FORCED_READS = 200_000
#: Words in instance names, and what stored bundles of the first release have in their place.
_FORMER_NAMES = {"output_fifo": "outlet", "unit": "step"}


def _instance(scope: Any, name: str) -> Any:
    try:
        return scope[name]
    except KeyError:
        return scope[re.sub("|".join(_FORMER_NAMES), lambda word: _FORMER_NAMES[word[0]], name)]


def _handles(dut: Any, path: Sequence[str], ports: Sequence[str]) -> list[Any]:
    try:
        scope = (dut[SHELL] if hasattr(dut, SHELL) else dut)[CORE]
        for instance in path:
            scope = _instance(scope, instance)
        return [scope[port] for port in ports]
    except (KeyError, TypeError):
        return []


class ProbedSignal:
    """The simulator's handles for a probe. If `is_found`, call `sample` or `force` each cycle."""

    def __init__(self, dut: Any, probe: Probe) -> None:
        handles = _handles(dut, probe.path, probe.ports)
        levels = "1" * len(probe.high) + "0" * len(probe.low)
        self.is_found, self.samples, self.clock = bool(handles), list[int](), probe.clock
        self._levels = list(zip(handles, levels, strict=False))
        self._data: Any = handles[-1] if handles else None
        self._pending = deque([False] * probe.lag)

    def _is_due(self) -> bool:
        self._pending.append(all(str(handle.value) == level for handle, level in self._levels))
        return self._pending.popleft()

    def sample(self) -> None:
        if self._is_due():
            self.samples.append(int(self._data.value.resolve("zeros")))

    def force(self, values: Iterator[int]) -> None:
        if self._is_due():
            self._data.value = next(values, 0)


async def force(dut: Any, forced: Mapping[Probe, Sequence[int]]) -> None:
    """Deposit values in registers on falling edges, as every simulator allows, until cancelled."""
    signals = [(ProbedSignal(dut, probe), iter(values)) for probe, values in forced.items()]
    (clock,) = {probe.clock for probe in forced}
    edge = FallingEdge(dut[clock])
    while True:
        await edge
        for signal, values in signals:
            signal.force(values)


class _ReadPort:
    """Checks the first read of each address."""

    def __init__(self, contents: Contents, handles: list[Any]) -> None:
        self.contents, self.name = contents, ".".join((CORE, *contents.path))
        self._read, self.address, self._data, *self._advance = handles
        #: Addresses as the simulator's bit strings, which saves a conversion in every cycle.
        self.unread = set(map(self._binary, range(len(contents.words))))
        #: The address that was read in each of the last cycles, if it is to be checked.
        self._requested: deque[str | None] = deque()
        self.resume()

    def resume(self) -> None:
        self._requested = deque([None] * self.contents.latency)

    def _binary(self, address: int) -> str:
        return f"{address:0{len(self.address)}b}"

    def request(self, address: int) -> None:
        if self._binary(address) in self.unread:
            self.address.value = address

    def sample(self) -> str | None:
        due = self._requested.popleft()
        fault = self._check_data(due) if due and due in self.unread else None
        address = str(self.address.value)
        is_new = address in self.unread and str(self._read.value) == "1"
        if any(str(advance.value) == "0" for advance in self._advance):
            # The output register holds, so the last read's data waits in the RAM.
            self._requested.appendleft(None)
            if str(self._read.value) != "1":
                return fault
            self._requested.pop()
        self._requested.append(address if is_new else None)
        return fault

    def _check_data(self, requested: str) -> str | None:
        self.unread.remove(requested)
        address, bits = int(requested, 2), str(self._data.value)
        got = "X" if bits.strip("01") else f"{int(bits, 2):x}"
        if got == (wanted := f"{self.contents.words[address]:x}"):
            return None
        return f"{self.name} gives {got} at address {address}, expected {wanted}"


class MemoryChecker:
    """Compares the memories' read data with the design's words, across all jobs of a bench."""

    def __init__(self, dut: Any, memories: Sequence[Contents]) -> None:
        found = (
            (each, _handles(dut, each.path, READ_PORT + (ADVANCE,) * (each.latency > 1)))
            for each in memories
        )
        self._ports = [_ReadPort(contents, handles) for contents, handles in found if handles]
        self._persistent = [port for port in self._ports if not port.contents.is_initial]
        self._stored = sum(len(each.words) for each in memories)
        self._dut = dut
        self._fault: str | None = None

    def resume(self) -> None:
        """Drop pending reads, whose data came while the checker was not sampling."""
        for port in self._ports:
            port.resume()

    def sample(self, clock: str) -> None:
        self._sample([port for port in self._persistent if port.contents.clock == clock])

    def _sample(self, ports: Sequence[_ReadPort]) -> None:
        for port in ports:
            if port.unread and (fault := port.sample()):
                self._fault = self._fault or fault

    async def read_initial(self) -> None:
        """Force reads of power-up contents that the host overwrites. Call in the first reset."""
        ports = [port for port in self._ports if port.contents.is_initial]
        if not ports:
            return
        await FallingEdge(self._dut[CLOCK])
        driven = [(port.address, port.address.value) for port in ports]
        await self._read_by_force(ports)
        # In Icarus a net keeps a deposited value until its driver changes.
        await FallingEdge(self._dut[CLOCK])
        for address, value in driven:
            address.value = value

    async def read_the_rest(self) -> None:
        """Force reads of the addresses that no job read. This corrupts the design's state."""
        ports = [p for p in self._persistent if p.unread and not p.contents.is_swept]
        for clock in dict.fromkeys(port.contents.clock for port in ports):
            await self._read_by_force([p for p in ports if p.contents.clock == clock], clock)

    async def _read_by_force(self, ports: Sequence[_ReadPort], clock: str = CLOCK) -> None:
        addresses = sorted({int(address, 2) for port in ports for address in port.unread})
        self.resume()
        # Ports may share an address net, so all get the same address. Extra cycles collect the
        # last reads' data.
        extra = addresses[:1] * max((port.contents.latency for port in ports), default=0)
        for address in addresses[: _MOST_FORCED_READS // max(len(ports), 1)] + extra:
            await FallingEdge(self._dut[clock])
            for port in ports:
                port.request(address)
            await RisingEdge(self._dut[clock])
            self._sample(ports)

    @property
    def reads(self) -> Reads:
        missed = (
            f"{port.name} never reads address {int(min(port.unread), 2)} "
            f"({len(port.unread)} of {len(port.contents.words)} unread)"
            for port in self._ports
            if port.contents.is_swept and port.unread
        )
        read = sum(len(port.contents.words) - len(port.unread) for port in self._ports)
        return Reads(self._stored, read, self._fault or next(missed, None))
