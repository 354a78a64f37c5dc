"""The bench's memory, behind an AXI4 manager port. `harness/memory.h` is the fast runner's."""

import random
from dataclasses import dataclass, field
from typing import Any

import cocotb
from cocotb.queue import Queue
from cocotb.triggers import ClockCycles
from cocotbext import axi
from cocotbext.axi import axi_channels as channels
from cocotbext.axi.sparse_memory import SparseMemory

from hwgen.interface import (
    ERROR_ADDRESSES,
    PAGE_BYTES,
    SLOW_ADDRESSES,
    SLOW_CYCLES,
    Confine,
    MemoryBus,
)
from hwgen.util.errors import CheckError
from hwgen.verify.monitor import Monitor

#: The most bursts in each direction that wait for their answer.
_OUTSTANDING = 64
#: The share of bursts that are answered late.
_LATE_SHARE = 0.25
_EVERYWHERE = (range(1 << 64),)


@dataclass
class _Burst:
    #: The address of the bus word that each beat lies in.
    words: list[int]
    response: axi.AxiResp
    latency: int
    #: The cycle from which it may be answered.
    due: int = 0
    #: The bytes of a read's words, if it takes effect at once.
    early: list[bytes] = field(default_factory=list)
    #: The bytes of a write, by address.
    written: dict[int, int] = field(default_factory=dict)


class Memory:
    """Answers each direction in order, but reorders reads against writes as far as AXI allows.

    A write takes effect just before its response. A read takes effect when it is requested or,
    by chance, when it is answered.
    """

    def __init__(self, dut: Any, bus: MemoryBus, monitor: Monitor, domain: dict[str, Any]) -> None:
        self.contents = SparseMemory(1 << 64)
        #: The most cycles by which a response is late.
        self.lateness = 0
        self.rng = random.Random(0)
        self._bus, self._monitor, self._clock = bus, monitor, domain["clock"]
        self._word_bytes = bus.data_bits // 8
        self._limits = Confine(_EVERYWHERE, _EVERYWHERE)
        port = axi.AxiBus.from_prefix(dut, bus.name)
        self.ar = channels.AxiARSink(port.read.ar, **domain)
        self.r = channels.AxiRSource(port.read.r, **domain)
        self.aw = channels.AxiAWSink(port.write.aw, **domain)
        self.w = channels.AxiWSink(port.write.w, **domain)
        self.b = channels.AxiBSource(port.write.b, **domain)
        self._channels = self.ar, self.r, self.aw, self.w, self.b
        for channel in self._channels:
            channel.queue_occupancy_limit = 2
        self._tasks: list[Any] = []
        self._unanswered = 0

    def set_prompt(self, is_prompt: bool) -> None:
        """A prompt memory takes write addresses far ahead of their data, as estimates assume."""
        self.aw.queue_occupancy_limit = _OUTSTANDING if is_prompt else 2

    def restart(self) -> None:
        """Drop all bursts. Call this at the end of each reset."""
        for task in self._tasks:
            task.cancel()
        for channel in self._channels:
            channel.clear()
        self._unanswered = 0
        reads, writes = Queue[_Burst](_OUTSTANDING), Queue[_Burst](_OUTSTANDING)
        workers = [self._take_reads(reads), self._answer_reads(reads)]
        workers += [self._take_writes(writes), self._answer_writes(writes)]
        self._tasks = [cocotb.start_soon(worker) for worker in workers]

    def confine(self, limits: Confine) -> None:
        if self._unanswered or not (self.r.idle() and self.b.idle()):
            raise CheckError(f"{self._bus.name} has bursts under way, but should be quiet")
        self._limits = limits

    def _require(self, condition: bool, signal: str, fault: str) -> None:
        if not condition:
            self._monitor.report(f"{self._bus.name}_{signal} {fault}")

    async def _request(self, name: str) -> _Burst:
        """The next burst on the channel `ar` or `aw`."""
        request, bus = await getattr(self, name).recv(), self._bus
        address, length, size, kind, cache = (
            int(getattr(request, name + signal))
            for signal in ("addr", "len", "size", "burst", "cache")
        )
        step, beats = 1 << size, length + 1
        address -= address % step
        is_plain = kind == axi.AxiBurstType.INCR and step <= self._word_bytes
        self._require(is_plain, f"{name}addr", "began a burst that is not INCR, or too wide")
        in_page = address % PAGE_BYTES + beats * step <= PAGE_BYTES
        self._require(in_page, f"{name}addr", "began a burst across a 4 kB boundary")
        self._require(beats <= bus.max_burst, f"{name}len", f"exceeds {bus.max_burst} beats")
        self._require(bus.cache in (None, cache), f"{name}cache", f"is {cache}, not {bus.cache}")
        self._unanswered += 1
        latency = self.rng.randint(0, self.lateness) * (self.rng.random() < _LATE_SHARE)
        return _Burst(
            [(address + beat * step) & -self._word_bytes for beat in range(beats)],
            axi.AxiResp.SLVERR if address in ERROR_ADDRESSES else axi.AxiResp.OKAY,
            latency + SLOW_CYCLES * (address in SLOW_ADDRESSES),
        )

    async def _next_due(self, bursts: Queue[_Burst]) -> _Burst:
        burst = await bursts.get()
        if (cycles := burst.due - self._monitor.cycle) > 0:
            await ClockCycles(self._clock, cycles)
        return burst

    async def _take_reads(self, reads: Queue[_Burst]) -> None:
        while True:
            burst = await self._request("ar")
            first, last = burst.words[0], burst.words[-1]
            is_allowed = any(
                span.start < first + self._word_bytes and last < span.stop
                for span in self._limits.readable
            )
            self._require(is_allowed, "araddr", f"reads outside the given memory, from {first:#x}")
            if self.rng.random() < 0.5:
                burst.early = [self.contents.read(word, self._word_bytes) for word in burst.words]
            burst.due = self._monitor.cycle + burst.latency
            await reads.put(burst)

    async def _answer_reads(self, reads: Queue[_Burst]) -> None:
        while True:
            burst = await self._next_due(reads)
            for beat, word in enumerate(burst.words):
                data = (
                    burst.early[beat] if burst.early else self.contents.read(word, self._word_bytes)
                )
                answer = channels.AxiRTransaction(
                    rdata=int.from_bytes(data, "little"),
                    rresp=burst.response,
                    rlast=beat == len(burst.words) - 1,
                )
                await self.r.send(answer)
            self._unanswered -= 1

    async def _take_writes(self, writes: Queue[_Burst]) -> None:
        while True:
            burst = await self._request("aw")
            for index, word in enumerate(burst.words, 1):
                beat = await self.w.recv()
                is_last = index == len(burst.words)
                self._require(int(beat.wlast) == is_last, "wlast", "is on the wrong beat")
                data, strobes = int(beat.wdata), int(beat.wstrb)
                lanes = (lane for lane in range(self._word_bytes) if strobes >> lane & 1)
                burst.written |= {word + lane: data >> 8 * lane & 0xFF for lane in lanes}
            for address in burst.written:
                if not any(address in span for span in self._limits.writable):
                    fault = f"writes outside the given memory, at {address:#x}"
                    self._require(False, "wstrb", fault)
            burst.due = self._monitor.cycle + burst.latency
            await writes.put(burst)

    async def _answer_writes(self, writes: Queue[_Burst]) -> None:
        while True:
            burst = await self._next_due(writes)
            if burst.response == axi.AxiResp.OKAY:
                for address, octet in burst.written.items():
                    self.contents.write(address, bytes([octet]))
            await self.b.send(channels.AxiBTransaction(bresp=burst.response))
            self._unanswered -= 1
