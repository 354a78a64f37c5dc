"""Contiguous memory that the programmable logic can reach."""

import numpy as np


class Buffer:
    """The HP ports do not snoop the caches, so a write flushes and a read invalidates.

    PYNQ 3.1 does each to the whole buffer, so what seldom changes needs a buffer of its own.
    """

    def __init__(self, size: int, memory_bytes: int) -> None:
        import pynq

        try:
            self._bytes = pynq.allocate((max(size, 1),), np.uint8, cacheable=True)
        except RuntimeError as error:
            raise MemoryError(
                f"Linux has no {size:,} contiguous bytes ({error}). Free other buffers, or boot "
                "with a larger cma= argument."
            ) from None
        self.size, self.address = size, int(self._bytes.device_address)
        if self.address + size > memory_bytes:
            raise MemoryError(
                f"Linux gave memory at {self.address:#x}, but the design reaches only the first "
                f"{memory_bytes >> 20} MiB. Boot with a cma= argument that lies below that."
            )

    def write(self, offset: int, octets: np.ndarray) -> None:
        if octets.size:
            part = self._bytes[offset : offset + octets.size]
            part[:] = octets.reshape(-1)
            part.flush()

    def read(self, offset: int, size: int) -> np.ndarray:
        part = self._bytes[offset : offset + size]
        if size:
            part.invalidate()
        return np.array(part)
