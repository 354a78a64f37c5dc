"""Jobs: the steps that a host takes on a design's ports, and the decoding of the replies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hwgen.util.reports import Report

#: A design's inputs or outputs by name. The first output is the one that `hwgen run` saves.
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Beats:
    """The beats on a stream. Each is a row of `tdata` bytes, lowest first, and a `tlast` bit."""

    data: np.ndarray
    last: np.ndarray
    #: On a stream with `tkeep`: a bool for each byte of `data`.
    keep: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.last)

    @classmethod
    def framed(cls, data: np.ndarray, lengths: Sequence[int] | np.ndarray) -> "Beats":
        """Split `data` into packets, with `lengths` giving the beats in each."""
        last = np.zeros(len(data), bool)
        last[np.cumsum(lengths, dtype=int) - 1] = True
        return cls(data, last)

    @classmethod
    def blank(cls, size: int, length: int) -> "Beats":
        """One packet of zeros, with `size` bytes in a beat."""
        return cls.framed(np.zeros((length, size), np.uint8), [length])

    @classmethod
    def of_bytes(cls, octets: np.ndarray, lengths: np.ndarray, size: int) -> "Beats":
        """Packets of these `lengths` in bytes, on a stream with `tkeep` and `size` bytes a beat."""
        beats = -(-lengths // size)
        counts = np.full(beats.sum(), size)
        counts[beats.cumsum() - 1] -= -lengths % size
        keep = np.arange(size) < counts[:, None]
        data = np.zeros(keep.shape, np.uint8)
        data[keep] = octets
        return cls(data, cls.framed(data, beats).last, keep)

    @classmethod
    def of_rows(cls, rows: np.ndarray, last: np.ndarray, size: int) -> "Beats":
        """The inverse of `rows`, for `size` bytes of `tdata`."""
        keep = np.unpackbits(rows[:, size:], axis=1, bitorder="little")[:, :size].astype(bool)
        return cls(rows[:, :size], last, keep if rows.shape[1] > size else None)

    def rows(self) -> np.ndarray:
        """The bytes of each beat's `tdata`, and then those of any `tkeep`."""
        if self.keep is None:
            return self.data
        return np.hstack([self.data, np.packbits(self.keep, axis=1, bitorder="little")])

    def packets(self) -> list[np.ndarray]:
        return np.split(self.data, np.flatnonzero(self.last) + 1)[:-1]

    def packet_bytes(self) -> list[np.ndarray]:
        """The bytes that each packet carries."""
        keep = np.ones(self.data.shape, bool) if self.keep is None else self.keep
        return np.split(self.data[keep], keep.sum(axis=1).cumsum()[self.last])[:-1]


@dataclass(frozen=True)
class Expect:
    """How many packets an output stream must send, and the most beats that they may total."""

    packets: int
    beats: int


@dataclass(frozen=True)
class Transfer:
    """Send whole packets on input streams while receiving on outputs. Keys are `Stream.member`s."""

    send: Mapping[str, Beats]
    receive: Mapping[str, Expect]


@dataclass(frozen=True)
class Write:
    """Write 32-bit words to consecutive registers, from a byte address."""

    address: int
    words: Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Read:
    """Read consecutive registers into the reply's `values`, as uint32."""

    address: int
    count: int = 1


@dataclass(frozen=True)
class Poll:
    """Read a register until a bit of `mask` is set. The reply's `values` holds the last read."""

    address: int
    mask: int


@dataclass(frozen=True)
class Store:
    """Write uint8 values straight into the memory behind the AXI4 port. Takes no cycles."""

    address: int
    octets: np.ndarray


@dataclass(frozen=True)
class Fetch:
    """Read bytes straight from that memory into the reply's `values`. Takes no cycles."""

    address: int
    count: int


@dataclass(frozen=True)
class Confine:
    """Limit the design's memory accesses from now on. No burst may be under way. Takes no cycles.

    Each beat that it reads must touch a `readable` range, and each byte that it writes must lie in
    a `writable` one.
    """

    readable: Sequence[range]
    writable: Sequence[range]


JobStep = Transfer | Write | Read | Poll | Store | Fetch | Confine


@dataclass(frozen=True)
class Reply:
    """The result of one step. Only the fast runner counts cycles; elsewhere they are zero."""

    values: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32))
    beats: Mapping[str, Beats] = field(default_factory=dict)
    #: The cycles of the step's first and last handshake.
    start: int = 0
    end: int = 0
    #: For each output stream, the cycle of each packet's last beat.
    packet_ends: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The bytes of all beats to and from memory, up to the end of the step.
    moved_bytes: int = 0


def streamed_cycles(replies: Sequence[Reply]) -> dict[str, float]:
    """`cycles` from the first input beat to the last output beat."""
    transfers = [reply for reply in replies if reply.beats]
    return {"cycles": transfers[-1].end - transfers[0].start + 1}


@dataclass(frozen=True)
class Deadline:
    """How long steps may take if the host never stalls, and memory has `PROMPT_LATENCY`."""

    #: The most cycles from the first beat to the last. Only a bench asks, so it may take long.
    cycles: Callable[[], int]
    #: The design's own count, if it has one. The limit is then on that, which must cover all beats.
    counter: Callable[[Sequence[Reply]], int] | None = None
    #: The share by which the design may exceed `cycles`, unless that is a strict bound.
    margin: float = 0.02
    #: The most cycles that the design loses for each that a beat comes late.
    delay_factor: int = 1


@dataclass(frozen=True)
class Job:
    """The steps of one computation. They usually give the same result after any other job."""

    steps: Sequence[JobStep]
    #: Turns the replies, one for each step, into outputs. Raises `CheckError` if they are
    #: malformed.
    decode: Callable[[Sequence[Reply]], Arrays]
    #: The most cycles that working hardware can spend without a stream or memory handshake.
    timeout: int
    #: The figures that `hwgen run` reports.
    figures: Callable[[Sequence[Reply]], dict[str, float]] = streamed_cycles
    #: Says where a failure began, given the payloads that passed each tap, by label.
    locate: Callable[[Mapping[str, Sequence[int]]], str | None] = lambda payloads: None
    deadline: Deadline | None = None
    #: About how many cycles the job takes, for a progress bar while the host only polls.
    expected_cycles: int | None = None
    #: What `hwgen run` reports besides the figures.
    report: Callable[[Sequence[Reply]], Report] = lambda replies: Report()
    #: Whether the design keeps state from any earlier job, so that this one must follow a reset.
    needs_reset: bool = False
