"""The host's end of the SoC's serial line."""

import struct
import time
from contextlib import nullcontext

from hwgen.bundle.bundle import Bundle
from hwgen.design import Generative
from hwgen.interface import Arrays
from hwgen.interface.cpu import CALL_RESULTS
from hwgen.platforms.known import find_board
from hwgen.platforms.link.line import Requests
from hwgen.platforms.litex.boards import SOC_BOARDS, with_soc
from hwgen.platforms.litex.protocol import MOST_BYTES, Command, Status, fingerprint
from hwgen.platforms.litex.simulator import SimulatedLine, simulated_top
from hwgen.platforms.litex.top import embeddable
from hwgen.util.errors import CheckError, InputError, ToolError
from hwgen.util.progress import progress
from hwgen.util.reports import Report, Section
from hwgen.verify.run import Computed

_WORD_BYTES = 4
#: A longer store shows its progress.
_QUIET_BYTES = 16 << 10


class RemoteCpu:
    """The firmware, from the start of a job. It is a `Cpu`."""

    def __init__(self, line: Requests, bus_bytes: int) -> None:
        self._line = line
        facts = self._checked(line.open())
        start, size, self.clock_hz = struct.unpack_from("<3I", facts)
        self.board = facts[3 * _WORD_BYTES :].decode()
        self.memory = range(start, start + size)
        self.memory_speed = SOC_BOARDS[self.board].memory_speed(bus_bytes)

    def _checked(self, reply: bytes) -> bytes:
        status, content, port = reply[0], reply[1:], self._line.port
        if status == Status.NOT_OPEN:
            raise ToolError(f"the board on {port} was reset during the job. Run it again.")
        if status == Status.NO_DRAM:
            raise ToolError(
                f"the DRAM of the board on {port} failed its test. Reset the board with a "
                "terminal on that port to see why, or build with a lower --clock."
            )
        if status != Status.DONE:
            raise CheckError(f"the firmware says: {content.decode(errors='replace')}.")
        return content

    def _command(self, command: Command, *words: int, data: bytes = b"", cycles: int = 0) -> bytes:
        request = struct.pack(f"<H{len(words)}I", command, *words) + data
        return self._checked(self._line.request(request, cycles / self.clock_hz))

    def store(self, address: int, octets: bytes) -> None:
        step = MOST_BYTES - _WORD_BYTES
        bar = progress("Sending", len(octets))
        with bar if len(octets) > _QUIET_BYTES else nullcontext(lambda done: None) as show:
            for start in range(0, len(octets), step):
                self._command(Command.STORE, address + start, data=octets[start : start + step])
                show(start)

    def fetch(self, address: int, count: int) -> bytes:
        return b"".join(
            self._command(Command.FETCH, address + start, min(MOST_BYTES, count - start))
            for start in range(0, count, MOST_BYTES)
        )

    def call(self, function: int, *arguments: int, cycles: int = 0) -> tuple[int, ...]:
        results = self._command(Command.CALL, function, *arguments, cycles=cycles)
        return struct.unpack(f"<{CALL_RESULTS}I", results)


def line_to(
    bundle: Bundle, simulated: str | None, port: str, baud: int, timeout: float
) -> Requests:
    """The line to the SoC on `port`, or to a simulation of the board that is named."""
    if isinstance(design := embeddable(bundle), Generative) and design.decoder():
        raise InputError(
            "the SoC's serial line runs no language model. Use --engine rtl, or call "
            f"{bundle.top}_prompt from your own firmware."
        )
    if simulated:
        return SimulatedLine(simulated_top(bundle, with_soc(find_board(simulated))))
    return Requests(port, baud, timeout, fingerprint(bundle), MOST_BYTES)


def compute(bundle: Bundle, line: Requests, inputs: Arrays) -> Computed:
    design, bus = embeddable(bundle), bundle.design.interface().memory
    assert bus
    line.connect()
    began, retries = time.perf_counter(), line.retries
    cpu = RemoteCpu(line, bus.data_bits // 8)
    outputs, figures, details = design.run_on(cpu, inputs)
    speed, mhz = cpu.memory_speed, cpu.clock_hz / 1e6
    lines = [
        f"The {cpu.board} at {mhz:g} MHz, with {len(cpu.memory) >> 20} MiB of DRAM.",
        f"The estimate takes it as --memory-latency {speed.latency} --memory-rate {speed.rate:g}.",
    ]
    facts = {"board": cpu.board, "clock_mhz": mhz}
    facts |= {"memory_latency": speed.latency, "memory_rate": speed.rate}
    report = Report(facts, [Section("SoC", lines)]) + details
    figures |= {"retries": line.retries - retries}
    return Computed(outputs, time.perf_counter() - began, figures, None, report)
