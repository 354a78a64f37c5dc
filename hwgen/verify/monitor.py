"""A protocol monitor for every port of a simulated design, with a watchdog for hangs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from typing import Any

from cocotb.triggers import RisingEdge, select

from hwgen.interface import CLOCK, Interface, Pin, Probe
from hwgen.util.errors import CheckError
from hwgen.verify.inside import MemoryChecker, ProbedSignal


@dataclass
class _Channel:
    """A valid/ready channel. `payload` holds only the ports that the design drives."""

    name: str
    valid: Any
    ready: Any
    payload: dict[str, Any]
    is_output: bool
    #: The payload at the last clock edge, if `valid` was high and `ready` low.
    stalled_payload: list[str] | None = None
    #: Whether reset was asserted at the last clock edge.
    was_reset: bool = True


class _FlagState(Enum):
    MUST_RISE = auto()
    MUST_STAY = auto()
    MAY_FALL = auto()


def _channels(dut: Any, pins: Sequence[Pin]) -> list[_Channel]:
    channels = []
    for valid in (pin for pin in pins if pin.name.endswith("valid")):
        prefix = valid.name.removesuffix("valid")
        driven = [pin.name for pin in pins if pin.name.startswith(prefix) and not pin.is_input]
        payload = {name: dut[name] for name in driven if not name.endswith(("valid", "ready"))}
        handshake = dut[valid.name], dut[f"{prefix}ready"]
        channels.append(_Channel(prefix, *handshake, payload, not valid.is_input))
    return channels


def _level(handle: Any) -> bool:
    if (level := str(handle.value)) not in "01":
        raise CheckError(f"{handle._name} is {level}")
    return level == "1"


class Monitor:
    """Checks that outputs are never X when valid, and are stable until they are accepted."""

    def __init__(self, dut: Any, interface: Interface) -> None:
        self.cycle = self.last_progress = 0
        #: The most cycles that may pass without progress.
        self.timeout = 0
        self._outputs = [stream.prefix for stream in interface.streams if not stream.is_input]
        #: By channel: the handshakes so far, and the most that are allowed.
        self.beats: Counter[str] = Counter()
        self.limits = dict.fromkeys(self._outputs, 0)
        #: The payloads that have passed each probe, once `record` has been called.
        self.tapped: dict[str, list[int]] = {}
        #: The cycles from the first stream or memory handshake to the latest. A pause in which the
        #: host writes a register does not count.
        self.working_cycles = 0
        self._last_worked: int | None = None
        #: The most cycles with such a handshake after a register write. Endless traffic is a hang.
        self.most_traffic: int | None = None
        self._traffic = 0
        self._has_streamed = False
        self._streams = {stream.prefix for stream in interface.streams}
        self._dut, self._signals = dut, list[ProbedSignal]()
        self._memories: MemoryChecker | None = None
        self._reported: str | None = None
        self._unchecked: set[str] = set()
        #: By the name of their clock.
        self._channels: dict[str, list[_Channel]] = {CLOCK: []}
        self._channels |= {tap.clock: [] for tap in interface.taps}
        for port in interface.buses:
            self._channels.setdefault(port.clock, []).extend(_channels(dut, port.pins()))
        self._resets = {clock: dut[interface.reset_of(clock)] for clock in self._channels}
        self._flags = {flag.name: dut[flag.name] for flag in interface.flags}
        #: The state of the flag that a directed test expects. Any other flag must stay low.
        self._expected: dict[str, _FlagState] = {}
        #: For each response channel, the request channels that must all have a handshake first.
        self._requests = {}
        if bus := interface.registers and interface.registers.name:
            self._requests = {f"{bus}_b": (f"{bus}_aw", f"{bus}_w"), f"{bus}_r": (f"{bus}_ar",)}
        self._register_port = interface.registers.name if interface.registers else "no port"

    def record(self, probes: Sequence[Probe], memories: MemoryChecker | None = None) -> None:
        """Start sampling these probes, and checking these memories' reads."""
        signals = {probe.label: ProbedSignal(self._dut, probe) for probe in probes}
        self._signals = [signal for signal in signals.values() if signal.is_found]
        self.tapped = {label: each.samples for label, each in signals.items() if each.is_found}
        self._memories = memories
        if memories:
            memories.resume()

    def expect_flag(self, flag: str | None) -> None:
        """Require `flag` to rise and stay high, and all others to be low. Lifts the beat limits."""
        self._expected = {flag: _FlagState.MUST_RISE} if flag else {}
        self.limits.clear()

    def release_flag(self) -> None:
        """Allow the expected flag to fall."""
        self._expected = dict.fromkeys(self._expected, _FlagState.MAY_FALL)

    def abandon_streams(self) -> None:
        """Allow output streams to offer anything, and to withdraw it, as in a soft reset."""
        self._unchecked = set(self._outputs)

    def resume_streams(self) -> None:
        """Check them again, as after a reset."""
        self._unchecked = set()
        self.limits = {name: self.beats[name] for name in self._outputs}
        for channel in chain(*self._channels.values()):
            if channel.name in self._outputs:
                channel.stalled_payload = None

    @property
    def awaited_flag(self) -> str | None:
        """The expected flag, until it has risen."""
        return next(
            (n for n, state in self._expected.items() if state is _FlagState.MUST_RISE), None
        )

    @property
    def has_moved_data(self) -> bool:
        """Whether there has been a stream or memory handshake since the last reset."""
        return not all(name.startswith(self._register_port) for name in self.beats)

    def progressed(self) -> None:
        """Restart the watchdog."""
        self.last_progress = self.cycle

    def report(self, fault: str) -> None:
        """Take a fault that another part of the bench has found."""
        self._reported = self._reported or fault

    async def until_fault(self) -> str:
        """Check every cycle until there is a fault, and return its description."""
        return (await select(*map(self._watch, self._channels)))[1]

    async def _watch(self, clock: str) -> str:
        edge, reset = RisingEdge(self._dut[clock]), self._resets[clock]
        try:
            while True:
                await edge
                self.cycle += clock == CLOCK
                if str(reset.value) != "1":
                    self._restart(clock)
                    continue
                self._sample_channels(clock)
                self._sample_inside(clock)
                if clock == CLOCK:
                    self._sample()
        except CheckError as fault:
            return f"{fault} (cycle {self.cycle})"

    def _restart(self, clock: str) -> None:
        for channel in self._channels[clock]:
            channel.stalled_payload, channel.was_reset = None, True
        if clock != CLOCK:
            return
        self.progressed()
        self.beats.clear()
        self._reported = None
        self.limits = dict.fromkeys(self._outputs, 0)
        self._expected = {}

    def _sample_channels(self, clock: str) -> None:
        if self._reported:
            raise CheckError(self._reported)
        moved = []
        for channel in self._channels[clock]:
            valid, ready = _level(channel.valid), _level(channel.ready)
            if channel.is_output and channel.name not in self._unchecked:
                self._check_output(channel, valid, ready)
            if valid and ready:
                moved.append(channel.name)
        self.beats.update(moved)
        if not moved:
            return
        self._has_streamed |= not self._streams.isdisjoint(moved)
        if not all(name.startswith(self._register_port) for name in moved):
            self.working_cycles += self.cycle - (self._last_worked or self.cycle - 1)
            self._last_worked, self._traffic = self.cycle, self._traffic + 1
        elif f"{self._register_port}_w" in moved:
            self._last_worked, self._traffic = None, 0
        if self.most_traffic and self._traffic > self.most_traffic:
            raise CheckError("the design hangs: its memory accesses do not end")
        # While a flag is expected, output beats are no progress: endless ones must still time out.
        idle = (self._register_port, *self._outputs) if self._expected else self._register_port
        if not all(name.startswith(idle) for name in moved):
            self.progressed()

    def _sample_inside(self, clock: str) -> None:
        for signal in self._signals:
            if signal.clock == clock:
                signal.sample()
        # Any weights that the host loads are in place before the first beat.
        if self._memories and self._has_streamed:
            self._memories.sample(clock)

    def _sample(self) -> None:
        self._check_flags()
        if self.cycle - self.last_progress > self.timeout:
            if self.awaited_flag:
                raise CheckError(f"{self.awaited_flag} did not rise")
            raise CheckError(f"the design hangs: nothing has moved for {self.timeout} cycles")

    def _check_flags(self) -> None:
        for name, flag in self._flags.items():
            match self._expected.get(name), _level(flag):
                case None, True:
                    raise CheckError(f"{name} rose")
                case _FlagState.MUST_RISE, True:
                    self._expected[name] = _FlagState.MUST_STAY
                case _FlagState.MUST_STAY, False:
                    raise CheckError(f"{name} fell before it was cleared")

    def _check_output(self, channel: _Channel, valid: bool, ready: bool) -> None:
        name = channel.name
        if valid and channel.was_reset:
            raise CheckError(f"{name}valid is high straight after a reset")
        channel.was_reset = False
        if not valid:
            if channel.stalled_payload is not None:
                raise CheckError(f"{name}valid fell before {name}ready")
            return
        if self.beats[name] == self.limits.get(name):
            raise CheckError(f"{name}valid offers more beats than the job has")
        if any(self.beats[name] >= self.beats[request] for request in self._requests.get(name, ())):
            raise CheckError(f"{name}valid rose before the request was taken")
        payload = [str(handle.value) for handle in channel.payload.values()]
        for port, now, before in zip(
            channel.payload, payload, channel.stalled_payload or payload, strict=True
        ):
            if now.strip("01"):
                raise CheckError(f"{port} holds X while it is valid")
            if now != before:
                raise CheckError(f"{port} changed before {name}ready")
        channel.stalled_payload = None if ready else payload
