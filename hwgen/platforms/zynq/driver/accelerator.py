"""What a user calls."""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from hwgen.platforms.timing import Timing, timed
from hwgen.platforms.zynq.driver.device import Device, Layout


class Driver:
    """The design on a board. After a failure it resets itself, and can be used again."""

    #: The bundle's host code, which knows what the bytes mean.
    host_code: Any
    layout: Layout
    bitstream: Path

    def __init__(self, bitstream: str | Path | None = None, *, timeout: float = 30) -> None:
        """Load the bitstream and any weights. `timeout` is the seconds allowed without progress."""
        path = Path(bitstream or self.bitstream).absolute()
        self._device = Device(path, self.layout, self.host_code.PORTS, timeout)
        #: PYNQ's `Overlay`, for interrupts and for any cores that you have added.
        self.overlay = self._device.overlay
        self._device.reset()
        #: The host code's own driver, for calls such as `append` and `read_weights`.
        self.host = self.host_code.Accelerator(self._device)
        self.host.timeout = timeout

    def reset(self) -> None:
        """Start afresh, as a stateful model must for each new stream of frames."""
        self._device.check_loaded()
        if self.layout.dmas:
            self._device.reset()
            self.host.restore()
        elif self.layout.has_model:
            # A reset from outside could cut a burst short, which hangs the processor's port. An NPU
            # has a reset of its own, and an engine keeps no state.
            self.host.reset()

    def infer(self, inputs: Any = None, /, **arrays: Any) -> Any:
        """The output array, or a dict of them if the model has several.

        The inputs are those of `hwgen run`: an array, arrays by name, or a .npy or .npz file.
        """
        self._device.check_loaded()
        try:
            return self.host.infer(**_named(inputs), **arrays)
        except (RuntimeError, TimeoutError, MemoryError, KeyboardInterrupt):
            self._device.keep_memory()
            self.reset()
            raise

    def benchmark(self, inputs: Any = None, repeats: int = 100) -> Timing:
        """Time `repeats` calls of `infer`, after one warm-up call. The default is one example."""
        if repeats < 1:
            raise ValueError(f"repeats is {repeats}, but it must be at least 1.")
        arrays = _named(inputs) or self.host.example()
        outputs = self.infer(arrays)
        first = next(iter(outputs.values())) if isinstance(outputs, Mapping) else outputs
        items = len(first) if self.layout.has_model or "x" in arrays else 1
        return timed(lambda: self.infer(arrays), items, repeats)

    @classmethod
    def main(cls) -> None:
        parser = argparse.ArgumentParser(description="Run the design on this board.")
        parser.add_argument("--input", help="a .npy or .npz file, as for `hwgen run`")
        parser.add_argument(
            "--output", type=Path, help="a .npy file, or a .npz for several outputs"
        )
        parser.add_argument("--benchmark", type=int, metavar="REPEATS", help="time so many calls")
        given = parser.parse_args()
        if (given.benchmark is None and not given.output) or (given.output and not given.input):
            parser.error("give --input and --output, or --benchmark")
        try:
            names = list(cls.host_code.Accelerator.model.outputs) if cls.layout.has_model else []
            if given.output:
                _check_output(given.output, Path(given.input), len(names))
            inputs, driver = _named(given.input), cls()
            if given.output:
                outputs = driver.infer(inputs)
                if len(names) < 2:
                    outputs = dict.fromkeys(names or ["output"], outputs)
                _save(given.output, outputs)
            if given.benchmark is not None:
                timing = driver.benchmark(inputs, given.benchmark)
                print(
                    f"{timing.throughput:.4g} a second. A call: {1e3 * timing.median_seconds:.3g} "
                    f"ms, p99 {1e3 * timing.p99_seconds:.3g}."
                )
        except (ImportError, OSError, ValueError, RuntimeError, MemoryError) as error:
            sys.exit(f"error: {error}")


def _named(inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, str | Path):
        with Path(inputs).open("rb") as file:
            try:
                return _named(np.load(file, allow_pickle=False))
            except MemoryError:
                raise
            except Exception:  # Damage brings out errors of zipfile, zlib and Python's parser.
                raise ValueError(f"{inputs} is no whole .npy or .npz file of numbers.") from None
    if isinstance(inputs, Mapping):
        return dict(inputs)
    return {} if inputs is None else {"x": inputs}


def _check_output(path: Path, source: Path, count: int) -> None:
    if path.suffix.lower() not in (".npy", ".npz"):
        raise ValueError(f"--output is {path}, but it must name a .npy or .npz file.")
    if count > 1 and path.suffix.lower() != ".npz":
        raise ValueError(f"the model has {count} outputs. Give --output a .npz file.")
    if path.resolve() == source.resolve():
        raise ValueError(f"--output would replace the input, {source}. Name another file.")
    if not path.parent.is_dir():
        raise ValueError(f"{path.parent} is not a folder. Make it, or give another --output.")


def _save(path: Path, outputs: Mapping[str, np.ndarray]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    if path.suffix.lower() == ".npz":
        # `np.savez` cannot take names such as `file`.
        with ZipFile(partial, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array)
    else:
        with partial.open("wb") as file:
            np.save(file, next(iter(outputs.values())))
    partial.replace(path)
