"""The simulated memory. All 64-bit addresses hold bytes, except as said here."""

from typing import NamedTuple

#: The size of the memory that starts at address 0.
MEMORY_BYTES = 1 << 31
#: Bursts at these addresses get an error response.
ERROR_ADDRESSES = range(MEMORY_BYTES, 1 << 32)
#: Bursts at these addresses are answered `SLOW_CYCLES` later than others, to test timeouts.
SLOW_ADDRESSES = range(1 << 48, 1 << 49)
SLOW_CYCLES = 400
#: No AXI burst may cross a multiple of this.
PAGE_BYTES = 4096
#: The cycles that memory takes to answer, unless an option says otherwise.
USUAL_LATENCY = 40
#: Those that the memory of `hwgen sim` takes when it is not late.
PROMPT_LATENCY = 2


class MemorySpeed(NamedTuple):
    """What an estimate assumes of the memory."""

    #: The cycles until it answers.
    latency: int = USUAL_LATENCY
    #: The bytes that it moves in a cycle, reads and writes together. None keeps any bus busy.
    rate: float | None = None

    def beat_cycles(self, bus_bytes: int) -> float:
        """The cycles for which a beat occupies the memory."""
        return bus_bytes / self.rate if self.rate else 0

    def assumption(self) -> str:
        rate = f"to move {self.rate:g} bytes a cycle" if self.rate else "to keep the bus busy"
        return (
            f"Memory is assumed to answer in {self.latency} cycles (--memory-latency), and then "
            f"{rate} (--memory-rate)."
        )


USUAL_MEMORY = MemorySpeed()
