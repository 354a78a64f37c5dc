"""A stand-in for the calls of PYNQ that hwgen's driver makes, on a simulated board.

Each follows PYNQ 3.0.1 and 3.1, in the file that its docstring names. The board's addresses, DMAs
and connections come from the block design that the stand-in for Vivado built.
"""

import json
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from testing.pynq.dma import Dma

#: The cache line of the Cortex-A53, and the least that Linux allocates.
_LINE, _PAGE = 64, 4096


class PynqBuffer(np.ndarray):
    """As in buffer.py. The array is the CPU's cache, and meets DRAM only in these two methods.

    They take only a slice's own cache lines, as in 3.0.1. In 3.1 they take the whole buffer.
    """

    def __array_finalize__(self, parent):
        self.board, self.pages, self.start = getattr(parent, "origin", [None] * 3)

    @property
    def origin(self):
        return self.board, self.pages, self.start

    @property
    def device_address(self):
        return self.start + self.ctypes.data - self.pages.ctypes.data

    def _lines(self):
        first = (self.device_address - self.start) // _LINE * _LINE
        stop = -(-(self.device_address - self.start + self.nbytes) // _LINE) * _LINE
        return self.start + first, self.pages[first:stop]

    def flush(self):
        self.board.store(*self._lines())

    def invalidate(self):
        address, lines = self._lines()
        lines[:] = self.board.fetch(address, len(lines))


class Board:
    """`hardware` is the packaged core: a `Verilated`, or a model with the same methods."""

    def __init__(self, hardware, *, pll_mhz=1000, free_memory=range(0x1684_0000, 0x1E84_0000)):
        self.hardware, self._pll_mhz, self._free = hardware, pll_mhz, free_memory
        self._next, self._random = free_memory.start, np.random.default_rng(0)
        #: The DRAM of each live buffer, by address.
        self.buffers = {}
        self.loaded, self.dmas, self._divider = None, {}, 1
        #: The rate of the reference clock at the last download.
        self.locked_mhz = None

    def module(self):
        """What `import pynq` gives."""
        board = self

        class Clocks:
            """As in ps.py: the nearest rate that the board's PLL gives."""

            @property
            def fclk0_mhz(self):
                return board._pll_mhz / board._divider

            @fclk0_mhz.setter
            def fclk0_mhz(self, mhz):
                board._divider = round(board._pll_mhz / mhz)

        def overlay(bitfile_name, download=True):
            return Overlay(board, bitfile_name, download)

        return SimpleNamespace(
            Overlay=overlay,
            Clocks=Clocks(),
            MMIO=lambda base_addr, length: Mmio(board, base_addr, length),
            allocate=self._allocate,
        )

    def _allocate(self, shape, dtype, cacheable=False):
        """As in pl_server/xrt_device.py. It has any contents, and is freed when dropped."""
        assert self.loaded, "an overlay must be loaded first"
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        start, span = self._next, -(-size // _PAGE) * _PAGE
        if not size or start + span > self._free.stop:
            raise RuntimeError("BO allocation failed")
        self._next += span + _PAGE
        pages = self._random.integers(256, size=span, dtype=np.uint8)
        self.buffers[start] = pages.copy()
        self.store(start, pages)
        weakref.finalize(pages, self.buffers.pop, start)
        buffer = pages[:size].view(dtype).reshape(shape).view(PynqBuffer)
        buffer.board, buffer.pages, buffer.start = self, pages, start
        return buffer

    def _dram(self, address, size):
        for start, octets in list(self.buffers.items()):
            if start <= address and address + size <= start + len(octets):
                return octets[address - start :][:size]
        raise AssertionError(f"{address:#x} is in no buffer")

    def store(self, address, octets):
        self._dram(address, len(octets))[:] = octets
        if self.hardware.has_memory_port:
            self.hardware.store(address, octets)

    def fetch(self, address, size):
        octets = self._dram(address, size).copy()
        return self.hardware.fetch(address, size) if self.hardware.has_memory_port else octets

    def download(self, overlay):
        if overlay.clock_dict:
            self._divider = overlay.clock_dict[0]["divisor0"]
        self.loaded, self.locked_mhz = overlay, self._pll_mhz / self._divider
        self.hardware.reset()
        self.dmas = {}
        for pin, peer in overlay.handoff["peers"].items():
            if pin.endswith(("/M_AXIS_MM2S", "/S_AXIS_S2MM")):
                cell, stream = pin.partition("/")[0], peer.removeprefix("accelerator/")
                self.dmas[cell] = Dma(self, stream, overlay.handoff["cells"][cell]["parameters"])

    def _decoded(self, address):
        for cell, entry in self.loaded.ip_dict.items():
            if 0 <= (offset := address - entry["phys_addr"]) < entry["addr_range"]:
                return cell, offset
        raise AssertionError(f"nothing answers at {address:#x}")

    def read(self, address):
        """Time passes before each read."""
        by_stream = {dma.stream: dma for dma in self.dmas.values()}
        for stream, octets, is_last in self.hardware.run():
            by_stream[stream].complete(octets, is_last)
        cell, offset = self._decoded(address)
        if cell == "gpio":
            assert offset == 8
            return self.hardware.status()
        return self.dmas.get(cell, self.hardware).read(offset)

    def write(self, address, word):
        cell, offset = self._decoded(address)
        if cell == "gpio":
            assert offset == 0
            self.hardware.clear(word)
        else:
            self.dmas.get(cell, self.hardware).write(offset, word)


class Overlay:
    """As in overlay.py and bitstream.py."""

    def __init__(self, board, bitfile_name, download):
        if not isinstance(bitfile_name, str):
            raise TypeError("Bitstream name has to be a string.")
        self._board = board
        self.handoff = json.loads(Path(bitfile_name).with_suffix(".hwh").read_text())
        cells = self.handoff["cells"]
        self.ip_dict = {name: cell for name, cell in cells.items() if "phys_addr" in cell}
        # For a PLL at 1,500 MHz, whatever the board's is.
        self.clock_dict = {0: {"enable": 1, "divisor0": 15, "divisor1": 1}}
        if download:
            self.download()

    def download(self):
        self._board.download(self)

    def is_loaded(self):
        return self._board.loaded is self


class Mmio:
    """As in mmio.py."""

    def __init__(self, board, base_addr, length):
        self._board, self._addresses = board, range(base_addr, base_addr + length, 4)

    def _address(self, offset):
        if offset < 0 or offset % 4:
            raise MemoryError("Unaligned access: offset must be multiple of 4.")
        return self._addresses[offset // 4]

    def read(self, offset=0):
        return self._board.read(self._address(offset))

    def write(self, offset, data):
        if type(data) is not int:
            raise ValueError("Data type must be int or bytes.")
        self._board.write(self._address(offset), int(np.uint32(data)))
