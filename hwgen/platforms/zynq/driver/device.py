"""The loaded overlay, as the `device` that a bundle's host code works through."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from weakref import WeakSet

import numpy as np

from hwgen.platforms.zynq.driver.dma import Channel
from hwgen.platforms.zynq.driver.memory import Buffer

#: The two channels of the GPIO.
_CLEAR, _CORE_STATUS = 0x0, 0x8
_PAUSE_SECONDS = 20e-6


class Layout(NamedTuple):
    """What the driver must know of the design and of the block design."""

    fingerprint: int
    reference_mhz: float
    memory_bytes: int
    has_model: bool
    #: For each stream, the cell of its DMA and the bytes in a beat there.
    dmas: Mapping[str, tuple[str, int]]


class Device:
    """Registers, streams and memory, as the host code asks for them."""

    #: Buffers that the hardware may still write to. Linux gets them back at the next download.
    _kept: ClassVar[set[Buffer]] = set()

    def __init__(
        self, bitstream: Path, layout: Layout, ports: Mapping[str, Any], timeout: float
    ) -> None:
        self._layout, self._timeout = layout, timeout
        self._lent: WeakSet[Buffer] = WeakSet()
        self.overlay = _load(bitstream, layout.reference_mhz)
        self._kept.clear()
        cells = self.overlay.ip_dict
        if "gpio" not in cells or self._map("gpio").read(_CORE_STATUS) >> 1 != layout.fingerprint:
            raise RuntimeError(
                f"{bitstream} was built from other sources than this driver. Build it again, or "
                "copy the driver from its folder."
            )
        self._gpio = self._map("gpio")
        self._registers: Any = self._map("accelerator") if "accelerator" in cells else None
        self._channels = {
            name: Channel(name, self._map(cell), ports[name], size, self._buffer)
            for name, (cell, size) in layout.dmas.items()
        }

    def _map(self, cell: str) -> Any:
        import pynq

        entry = self.overlay.ip_dict[cell]
        return pynq.MMIO(entry["phys_addr"], entry["addr_range"])

    def check_loaded(self) -> None:
        """An access to another overlay's addresses can hang the processor."""
        if not self.overlay.is_loaded():
            raise RuntimeError("another overlay has been loaded. Make a new Accelerator.")

    def reset(self) -> None:
        """The design is held while its DMAs restart, so that no old beat reaches either."""
        self._gpio.write(_CLEAR, 1)
        self._finish({channel: channel.restart() for channel in self._channels.values()})
        self.wait()
        self._gpio.write(_CLEAR, 0)
        self.wait()

    def keep_memory(self) -> None:
        """After a failure, the host code's buffers must outlive it."""
        self._kept.update(self._lent)

    def write(self, address: int, word: int) -> None:
        self._registers.write(int(address), int(word) & 0xFFFF_FFFF)

    def read(self, address: int) -> int:
        return self._registers.read(int(address))

    def wait(self) -> None:
        time.sleep(_PAUSE_SECONDS)

    def allocate(self, size: int) -> Buffer:
        self._lent.add(buffer := self._buffer(size))
        return buffer

    def _buffer(self, size: int) -> Buffer:
        return Buffer(int(size), self._layout.memory_bytes)

    def transfer(
        self, send: Mapping[str, Sequence[np.ndarray]], receive: Mapping[str, tuple[int, int]]
    ) -> dict[str, list[np.ndarray]]:
        received: dict[str, list[np.ndarray]] = {name: [] for name in receive}
        channels = self._channels
        work = {channels[n]: channels[n].receive(*receive[n], received[n]) for n in receive}
        self._finish(work | {channels[n]: channels[n].send(send[n]) for n in send}, watches=True)
        return received

    def _finish(self, work: dict[Channel, Iterator[None]], *, watches: bool = False) -> None:
        """Serve all channels in turn, since a design may stall one stream until another moves.

        With `watches`, a fault of the design ends the wait.
        """
        seen: list[int] = []
        moved_at = time.monotonic()
        while True:
            work = {channel: steps for channel, steps in work.items() if not next(steps, True)}
            if watches and self._gpio.read(_CORE_STATUS) & 1:
                raise RuntimeError("the design has raised `error`. Its README.md gives the causes.")
            if not work:
                return
            if (positions := [channel.position() for channel in work]) != seen:
                seen, moved_at = positions, time.monotonic()
            elif time.monotonic() - moved_at > self._timeout:
                names = ", ".join(channel.name for channel in work)
                raise TimeoutError(f"no packet has moved on {names} for {self._timeout:g} s")
            self.wait()


def _load(bitstream: Path, reference_mhz: float) -> Any:
    for path in (bitstream, bitstream.with_suffix(".hwh")):
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing. Vivado writes it: see README.md.")
    import pynq

    overlay = pynq.Overlay(str(bitstream), download=False)
    # PYNQ would copy Vivado's dividers, which give another rate if the board booted with other PLL
    # settings. The rate must be right before the download, when the MMCM locks to it.
    overlay.clock_dict = {}
    pynq.Clocks.fclk0_mhz = reference_mhz
    if abs((mhz := pynq.Clocks.fclk0_mhz) - reference_mhz) > 0.002 * reference_mhz:
        raise RuntimeError(
            f"the board's PLL makes {mhz:g} MHz, and the design was timed for {reference_mhz:g}. "
            "Boot the board with PYNQ's own image."
        )
    overlay.download()
    return overlay
