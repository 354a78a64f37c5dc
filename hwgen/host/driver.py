"""What every bundle's Python driver shares. This is copied into bundles: see `linker.py`."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from hwgen.numerics import IntFormat, ceil_div, pack_bits, unpack_bits


@dataclass(frozen=True)
class Port:
    """An AXI4-Stream port. Without `tkeep`, each packet is a whole number of beats."""

    is_input: bool
    beat_bytes: int
    has_keep: bool


class Driver:
    """Runs the hardware through `device`, after a reset. With no device it can still pack.

    `device` needs only the methods for the ports that the design has:

    - `write(address, word)` and `read(address)`, for 32-bit registers.
    - `transfer(send, receive)`, which serves all streams at once. By port, `send` has a list of
      packets, each a uint8 array, and `receive` the number of packets and the most bytes in one.
      It returns the packets of each output.
    - `allocate(bytes)`, for memory that the hardware reaches. The buffer has a bus `address`, and
      `write(offset, uint8 array)` and `read(offset, bytes)`, which keep any cache coherent.
    - `wait()` is optional, and is called between two polls of a register.
    """

    usage: ClassVar[str] = "x"
    #: The register of a soft reset.
    reset_address: ClassVar[int | None] = None
    #: The seconds for which a register is polled.
    timeout = 60.0

    def __init__(self, device: Any = None, folder: str | Path | None = None) -> None:
        """`folder` holds the `FILES`. By default it is this file's own."""
        self.device, self.folder = device, Path(folder or Path(__file__).parent)
        if device is not None:
            self._setup()

    def _setup(self) -> None:
        pass

    def reset(self) -> None:
        """Reset the design by software. Stop any DMA first."""
        if self.reset_address is None:
            raise RuntimeError("this design has no soft reset. Generate it with --soft-reset.")
        self.device.write(self.reset_address, 1)
        self.restore()

    def restore(self) -> None:
        """Write again the settings that a reset clears. Call it after a reset by `aresetn`."""

    def _write(self, address: int, word: Any) -> None:
        self.device.write(int(address), int(word) & 0xFFFFFFFF)

    def _poll(self, address: int, mask: int) -> int:
        deadline = time.monotonic() + self.timeout
        while not (word := int(self.device.read(address))) & mask:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the hardware did not finish in {self.timeout:g} s. Reset it.")
            if hasattr(self.device, "wait"):
                self.device.wait()
        return word


def named(
    x: Any, arrays: Mapping[str, Any], needed: Collection[str], optional: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """The arguments of `infer` by name. Labels and expected outputs may come along."""
    given = {**({} if x is None else {"x": x}), **arrays}
    extra = [name for name in given if name not in (*needed, *optional, "y", "label")]
    if extra or any(name not in given for name in needed):
        others = f", and may have {', '.join(optional)}" if optional else ""
        raise ValueError(f"the input has {list(given)}, but it needs {', '.join(needed)}{others}.")
    return {name: np.asarray(given[name]) for name in (*needed, *optional) if name in given}


@dataclass(frozen=True)
class Stream:
    """How rows of `row` values lie in a port's bytes."""

    name: str
    beat_bytes: int
    element: IntFormat
    row: int
    #: Without packing: the values in a beat, which follow each other with no gaps. Otherwise 0.
    lanes: int = 0
    #: With packing: a transfer is one packet ("tlast"), or holds many, of the length that its
    #: first beat gives ("header") or that each end with a row of all ones ("marker").
    framing: str = "tlast"

    def _bytes(self, rows: Any) -> Any:
        if self.lanes:
            return rows * ceil_div(self.row, self.lanes) * self.beat_bytes
        return rows * self.row * self.element.dtype.itemsize

    def pack(self, rows: np.ndarray, lengths: Any) -> list[np.ndarray]:
        """The transfers for packets of these lengths, in rows."""
        if self.lanes:
            beats = np.pad(rows, ((0, 0), (0, -self.row % self.lanes))).reshape(-1, self.lanes)
            octets = pack_bits(beats, self.element.bits).ravel()
        else:
            octets = rows.astype(self.element.dtype.newbyteorder("<")).ravel().view(np.uint8)
        if self.framing == "header":
            header = int(lengths[0]).to_bytes(self.beat_bytes, "little")
            return [np.concatenate([np.frombuffer(header, np.uint8), octets])]
        if self.framing == "marker":
            return [octets]
        return np.split(octets, self._bytes(np.cumsum(lengths))[:-1])

    def expect(self, packets: int, rows: int) -> tuple[int, int]:
        """The transfers, and the most bytes in one, for packets of at most so many rows."""
        if self.framing == "tlast":
            return packets, self._bytes(rows)
        return 1, self._bytes(packets * rows)

    def unpack(self, transfers: list[np.ndarray], packets: int, rows: int | None) -> np.ndarray:
        """The rows of these packets. If `rows` is None, each ends with a row of all ones."""
        sizes = np.array([len(each) for each in transfers], np.int64)
        count, size = self.expect(packets, rows or 1)
        wrong = sizes != size if rows else (sizes % self._bytes(1) != 0) | (sizes < size)
        if len(sizes) != count or wrong.any():
            raise RuntimeError(
                f"{self.name} gave {len(sizes)} packets of {sizes.sum()} bytes in all, which is "
                "not what the job gives. Reset the hardware."
            )
        octets = np.concatenate(transfers)
        if not self.lanes:
            return octets.view(self.element.dtype.newbyteorder("<")).reshape(-1, self.row)
        values = unpack_bits(octets.reshape(-1, self.beat_bytes), self.lanes, self.element)
        values = values.reshape(len(octets) // self._bytes(1), -1)[:, : self.row]
        if not rows:
            values[sizes.cumsum() // self._bytes(1) - 1] = self.element.max
        return values


@dataclass(frozen=True)
class Job:
    """`unpack(device.transfer(send, receive))` gives the result."""

    send: dict[str, list[np.ndarray]]
    receive: dict[str, tuple[int, int]]
    unpack: Callable[[Mapping[str, list[np.ndarray]]], Any]


class StreamDriver(Driver):
    """The driver of a design with streams."""

    streams: ClassVar[dict[str, Stream]]

    def pack(self, x: Any = None, /, **arrays: Any) -> Job:
        raise NotImplementedError

    def infer(self, x: Any = None, /, **arrays: Any) -> Any:
        """The hardware's result, as `hwgen run` saves it."""
        return self._run(self.pack(x, **arrays))

    def _run(self, job: Job) -> Any:
        received = self.device.transfer(job.send, job.receive)
        if self.reset_address is not None and self.device.read(self.reset_address):
            raise RuntimeError("the hardware raised error: a transfer was malformed. Reset it.")
        return job.unpack(received)
