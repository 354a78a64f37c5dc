"""Running a job's steps on a simulated design, with cocotbext-axi's drivers."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from cocotb.triggers import ClockCycles
from cocotbext import axi

from hwgen.interface import (
    CLOCK,
    RESET,
    RESET_OVERLAP,
    Beats,
    Confine,
    Fetch,
    Interface,
    JobStep,
    Poll,
    Read,
    Reply,
    Store,
    StreamBus,
    Transfer,
    Write,
    sample_bytes,
)
from hwgen.util.errors import CheckError
from hwgen.verify.clocks import Clocks
from hwgen.verify.memory import Memory
from hwgen.verify.monitor import Monitor

#: How many cycles each stall, or each stretch without one, may last. Most last one.
_RUNS = (1, 1, 1, 1, 1, 1, 2, 3, 5, 17)
#: Register accesses that are issued without waiting for each other.
_WORDS_IN_FLIGHT = 8
#: How often a design that is full may send a few results, before it may send them all.
_TRICKLES = 24


def _pauses(share: float, seed: float) -> Iterator[bool]:
    rng = random.Random(seed)
    while True:
        yield from repeat(rng.random() < share, rng.choice(_RUNS))


def _frames(beats: Beats) -> Iterator[axi.AxiStreamFrame]:
    """A frame's items are bytes on a stream with `tkeep`, and otherwise whole beats."""
    if beats.keep is None:
        for packet in beats.packets():
            yield axi.AxiStreamFrame([int.from_bytes(beat.tobytes(), "little") for beat in packet])
        return
    for packet, keep in zip(beats.packets(), Beats(beats.keep, beats.last).packets(), strict=True):
        yield axi.AxiStreamFrame(packet.tobytes(), keep.ravel().astype(int).tolist())


def _beats(frames: Sequence[axi.AxiStreamFrame], stream: StreamBus) -> Beats:
    items = [item for frame in frames for item in frame.tdata]
    if not stream.has_keep:
        return Beats.framed(sample_bytes(items, stream.bits), [len(f.tdata) for f in frames])
    data = np.array(items, np.uint8).reshape(-1, stream.bytes)
    keep = np.array([bit for frame in frames for bit in frame.tkeep], bool).reshape(data.shape)
    return replace(Beats.framed(data, [len(f.tdata) // stream.bytes for f in frames]), keep=keep)


class Host:
    """Drives the clocks, the resets and every bus of a design."""

    def __init__(self, dut: Any, interface: Interface, monitor: Monitor) -> None:
        self._interface, self._monitor = interface, monitor
        self._clock, self._reset = dut[CLOCK], dut[RESET]
        #: The clock and the reset of each further domain that has one.
        self._others = [(dut[d.clock], dut[d.reset]) for d in interface.domains if d.reset]
        self._set_resets(0)
        self._clocks = Clocks(dut, interface.domains)
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)

        def domain(clock: str) -> dict[str, Any]:
            reset = dut[interface.reset_of(clock)]
            return {"clock": dut[clock], "reset": reset, "reset_active_level": False}

        #: The drivers that send to the design, and those that receive from it.
        self._senders: list[Any] = []
        self._receivers: list[Any] = []

        self._streams = {}
        for stream in interface.streams:
            kind = axi.AxiStreamSource if stream.is_input else axi.AxiStreamSink
            lanes = {} if stream.has_keep else {"byte_lanes": 1}
            driver = kind(
                axi.AxiStreamBus.from_prefix(dut, stream.name), **lanes, **domain(stream.clock)
            )
            self._streams[stream.member] = driver
            (self._senders if stream.is_input else self._receivers).append(driver)
        self._result_sinks = self._receivers.copy()
        if interface.registers:
            bus = axi.AxiLiteBus.from_prefix(dut, interface.registers.name)
            self._registers = axi.AxiLiteMaster(bus, **domain(interface.registers.clock))
            write, read = self._registers.write_if, self._registers.read_if
            self._senders += [write.aw_channel, write.w_channel, read.ar_channel]
            self._receivers += [write.b_channel, read.r_channel]
        if interface.memory:
            self._memory = memory = Memory(dut, interface.memory, monitor, domain(CLOCK))
            self._senders += [memory.b, memory.r]
            self._result_sinks.append(memory.w)
            self._receivers += [memory.aw, memory.w, memory.ar]

    def set_traffic(
        self, gaps: float, back_pressure: float, lateness: int, rng: random.Random
    ) -> None:
        """Without stalls the clocks have their stated rates, so that cycles can be checked."""
        if gaps or back_pressure:
            self.draw_clocks(rng)
        else:
            self._clocks.restore_ratios()
        if self._interface.memory:
            self._memory.lateness, self._memory.rng = lateness, random.Random(rng.random())
            self._memory.set_prompt(not (gaps or back_pressure))
        for drivers, share in ((self._senders, gaps), (self._receivers, back_pressure)):
            for driver in drivers:
                driver.set_pause_generator(_pauses(share, rng.random()) if share else None)
                driver.pause = False

    async def block_outputs(self, cycles: int) -> None:
        """Hold `ready` low on the results, and wait until nothing has moved for `cycles`."""
        self._pause_results(True)
        # Many register writes may come before the first beat.
        while not self._monitor.has_moved_data:
            await self.idle(16)
        while self._monitor.cycle - self._monitor.last_progress < cycles:
            await self.idle(16)
        self._monitor.progressed()

    async def trickle_outputs(self, cycles: int, rng: random.Random) -> None:
        """Block the results, then take a few at a time, to stall the design in many states."""
        await self.block_outputs(cycles)
        for _ in range(_TRICKLES):
            self._pause_results(False)
            await self.idle(rng.randint(1, 4))
            self._pause_results(True)
            await self.idle(cycles // _TRICKLES + 2)
        self._pause_results(False)

    def _pause_results(self, pause: bool) -> None:
        for sink in self._result_sinks:
            sink.pause = pause

    def draw_clocks(self, rng: random.Random) -> None:
        self._clocks.draw_ratios(rng)

    async def idle(self, cycles: int) -> None:
        await ClockCycles(self._clock, cycles)

    def _set_resets(self, level: int) -> None:
        for _, reset in ((self._clock, self._reset), *self._others):
            reset.value = level

    async def reset(self, cycles: int) -> None:
        self._set_resets(0)
        for clock, _ in self._others:
            # The first edge may come at this very instant, before the reset falls.
            await ClockCycles(clock, 1 + RESET_OVERLAP)
        await self.idle(max(cycles, RESET_OVERLAP) if self._others else cycles)
        for driver in self._streams.values():
            driver.clear()
        if self._interface.memory:
            self._memory.restart()
        self._set_resets(1)

    def stop_streams(self) -> None:
        """Drop all packets under way, as a DMA does when it is reset."""
        self._monitor.abandon_streams()
        for driver in self._streams.values():
            driver.clear()
            driver.assert_reset()

    async def soft_reset(self) -> None:
        address = registers.reset_address if (registers := self._interface.registers) else None
        assert address is not None
        self.stop_streams()
        await self._access(Write(address, [1]))
        self.stop_streams()
        self._monitor.resume_streams()

    async def run(self, steps: Sequence[JobStep]) -> list[Reply]:
        """Run the steps in order. Consecutive transfers overlap, to keep the design busy."""
        replies, queued = [], 0
        for index, step in enumerate(steps):
            queued = max(queued, index)
            while queued < len(steps) and isinstance(ahead := steps[queued], Transfer):
                self._queue(ahead)
                queued += 1
            if isinstance(step, Transfer):
                replies.append(await self._receive(step))
                for member in step.send if queued == index + 1 else ():
                    await self._streams[member].wait()
            else:
                replies.append(Reply(await self._access(step)))
        return replies

    def _queue(self, transfer: Transfer) -> None:
        for member, beats in transfer.send.items():
            for frame in _frames(beats):
                self._streams[member].send_nowait(frame)
        for member, expect in transfer.receive.items():
            self._monitor.limits[self._interface.stream(member).prefix] += expect.beats

    async def _receive(self, transfer: Transfer) -> Reply:
        received = {}
        for member, expect in transfer.receive.items():
            stream, sink = self._interface.stream(member), self._streams[member]
            frames = [await sink.recv(compact=False) for _ in range(expect.packets)]
            received[member] = _beats(frames, stream)
            self._monitor.limits[stream.prefix] -= expect.beats - len(received[member])
        return Reply(beats=received)

    async def _access(self, step: Write | Read | Poll | Store | Fetch | Confine) -> np.ndarray:
        values = []
        match step:
            case Store(address, octets):
                self._memory.contents.write(address, octets.tobytes())
            case Fetch(address, count):
                return np.frombuffer(self._memory.contents.read(address, count), np.uint8)
            case Confine():
                self._memory.confine(step)
            case Write(address, words):
                octets = np.asarray(words, np.int64).astype("<u4")
                for first in range(0, len(words), _WORDS_IN_FLIGHT):
                    some = octets[first : first + _WORDS_IN_FLIGHT].tobytes()
                    _expect_okay(await self._registers.write(address + 4 * first, some))
                    self._monitor.progressed()
            case Read(address, count):
                for first in range(0, count, _WORDS_IN_FLIGHT):
                    values += await self._read(
                        address + 4 * first, min(count - first, _WORDS_IN_FLIGHT)
                    )
                    self._monitor.progressed()
            case Poll(address, mask):
                while not (values := await self._read(address, 1))[0] & mask:
                    await self.idle(8)
                self._monitor.progressed()
        return np.array(values, np.uint32)

    async def _read(self, address: int, count: int) -> list[int]:
        response = _expect_okay(await self._registers.read(address, 4 * count))
        return np.frombuffer(response.data, "<u4").tolist()


def _expect_okay(response: Any) -> Any:
    if response is not None and response.resp != axi.AxiResp.OKAY:
        raise CheckError(f"an access at register {response.address:#x} got an error response")
    return response
