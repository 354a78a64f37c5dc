"""What the beats of a design's stream hold, and how they lie in the bytes of a packed one."""

from dataclasses import dataclass
from math import gcd
from typing import Literal

from amaranth.lib.data import StructLayout

from hwgen.numerics import IntFormat, ceil_div

#: How a packed stream shows where the design's own packets end.
#: - `tlast`: each is a packet on the bus too.
#: - `header`: an input's first beat holds the design's beats in each. An output has no header.
#: - `marker`: each ends with a beat of all ones, which carries nothing else.
Framing = Literal["tlast", "header", "marker"]

StreamWidth = Literal[32, 64, 128, 256, 512, 1024]

#: The bits of a header that count.
HEADER_BITS = 32


@dataclass(frozen=True)
class StreamLayout:
    """A stream of `lanes` values a beat."""

    element: IntFormat
    lanes: int
    #: Every so many values start a new beat, such as a pixel's channels. Spare lanes are not sent.
    row: int
    framing: Framing = "tlast"
    #: With `tlast` framing, the beats of a packet.
    packet: int = 0
    #: For an output: the input whose packets it answers one for one, and whose `tlast` it repeats.
    answers: str | None = None
    #: The most packets that await an answer when the design runs at full rate.
    in_flight: int = 64
    #: The most beats that come together. A slower bus gets a FIFO for them.
    burst: int = 1

    def __str__(self) -> str:
        rows = f" in rows of {self.row}" * (self.row != self.lanes)
        return f"{self.lanes} x {self.element}{rows}"

    @property
    def value_bytes(self) -> int:
        """The size of the NumPy or C type that holds a value."""
        return self.element.dtype.itemsize

    @property
    def folds(self) -> int:
        """The beats of a row."""
        return ceil_div(self.row, self.lanes)

    @property
    def beat(self) -> StructLayout:
        return StructLayout({"data": self.lanes * self.element.bits, "last": 1})

    def bytes_of(self, beats: float) -> float:
        return beats * self.row * self.value_bytes / self.folds


@dataclass(frozen=True)
class PackedLayout:
    """A stream on a bus of `bus_bytes`. Sizes are in units.

    A unit is the largest group of values that no beat, row or bus word divides.
    """

    stream: StreamLayout
    bus_bytes: int

    def __str__(self) -> str:
        return f"{self.stream}, on {8 * self.bus_bytes} bits"

    @property
    def values(self) -> int:
        """In a bus word."""
        return self.bus_bytes // self.stream.value_bytes

    @property
    def unit(self) -> int:
        return gcd(self.values, self.stream.lanes, self.stream.row)

    @property
    def unit_bits(self) -> int:
        return self.unit * self.stream.element.bits

    @property
    def unit_bytes(self) -> int:
        return self.unit * self.stream.value_bytes

    @property
    def word(self) -> int:
        """The units of a bus word: a power of two."""
        return self.values // self.unit

    @property
    def full(self) -> int:
        """The units of a full beat."""
        return min(self.stream.lanes, self.stream.row) // self.unit

    @property
    def tail(self) -> int:
        """The units of a row's last beat."""
        return (self.stream.row // self.unit - 1) % self.full + 1

    @property
    def may_pause(self) -> bool:
        """Whether an input may lose a cycle a packet, when its last word completes two beats."""
        return self.tail < self.full > self.word

    @property
    def bus_beat(self) -> StructLayout:
        return StructLayout({"data": 8 * self.bus_bytes, "keep": self.bus_bytes, "last": 1})
