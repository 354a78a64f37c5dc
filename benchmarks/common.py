"""What the benchmarks share: the ruler for area, the corpus, and the table of results."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeVar

import hwgen
from hwgen.bundle.bundle import digest
from hwgen.tools.locate import YOSYS, require
from hwgen.util.files import cache_folder, staged
from hwgen.util.reports import cell_text

_SHARED = Path(__file__).resolve().parents[2] / "shared"
CORPUS = Path(os.environ.get("HWGEN_CORPUS", _SHARED / "corpus"))
#: The script that all area targets are measured with. Without it, `hwgen synth` counts alike.
AREA_SCRIPT = Path(os.environ.get("HWGEN_AREA", _SHARED / "tools" / "area"))

Result = TypeVar("Result")


@dataclass(frozen=True)
class Figure:
    """A measurement, and the target that it is held to, if any."""

    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self) -> bool:
        is_low_enough = self.at_most is None or self.value <= self.at_most
        return is_low_enough and (self.at_least is None or self.value >= self.at_least)

    def __str__(self) -> str:
        bounds = {">=": self.at_least, "<=": self.at_most}
        target = " ".join(f"{sign} {cell_text(x)}" for sign, x in bounds.items() if x is not None)
        verdict = "" if self.is_met else "MISSED"
        return f"{self.name:64} {cell_text(self.value):>12}  {target:14} {verdict}".rstrip()


def corpus_cnn(name: str) -> Path:
    return next(path for path in (CORPUS / "cnn").glob(f"{name}.*") if path.suffix != ".npz")


@contextmanager
def generated(design: hwgen.Design) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield hwgen.generate(design, Path(scratch, "bundle"))


def remembered(bundle: Path, measure: Callable[[], Result], *conditions: object) -> Result:
    """What `measure` gives, kept in the cache under the bundle's Verilog and `conditions`."""
    sources = json.loads((bundle / "manifest.json").read_text())["sources"]
    files = [*(bundle / name for name in sources), *sorted(bundle.glob("*.mem"))]
    key = require(YOSYS).version, conditions, [digest(file.read_bytes()) for file in files]
    path = cache_folder() / "benchmarks" / digest(repr(key).encode())
    if not path.exists():
        with staged(path) as scratch:
            scratch.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def area(bundle: Path, family: str = "xc7") -> dict[str, float]:
    """`lut`, `ff`, `dsp`, `bram36`, `uram` and, on 7-series, `logic_ns` of a bundle."""

    def measure() -> dict[str, float]:
        if not AREA_SCRIPT.exists():
            facts = hwgen.synth(bundle, tool="yosys").report.facts
            return facts["measured"] | {"logic_ns": facts["logic_ns"]}
        command = [sys.executable, AREA_SCRIPT, bundle, "--family", family]
        return json.loads(subprocess.check_output(command, env=os.environ | require(YOSYS).env))

    return remembered(bundle, measure, "area", family)


def at_250_mhz(name: str, design: hwgen.Design) -> Iterator[Figure]:
    """The design on an xc7a200t with deep pipelines, against the same at 100 MHz."""
    normal, fast = (design.replace(part="xc7a200t", clock=mhz) for mhz in (100, 250))
    with generated(normal) as first, generated(fast) as second:
        before, after = area(first), area(second)
    yield Figure(f"{name}: logic_ns at 100 MHz", before["logic_ns"])
    yield Figure(f"{name}: logic_ns at 250 MHz", after["logic_ns"], at_most=2.8)
    for kind in ("lut", "ff"):
        yield Figure(f"{name}: {kind} at 100 MHz", before[kind])
        most = 1.15 * before[kind] if kind == "lut" else None
        yield Figure(f"{name}: {kind} at 250 MHz", after[kind], at_most=most)
    estimated = fast.hardware.cost()
    for kind, limit in {"dsp": 0, "bram36": 0, "lut": None, "ff": None}.items():
        error = 100 * abs(estimated[kind] - after[kind]) / max(after[kind], 1)
        yield Figure(f"{name}: error of the {kind} estimate, %", error, at_most=limit)


def command_usage(*arguments: object) -> resource.struct_rusage:
    """What a command uses of the machine, start-up included."""
    command = [sys.executable, "-m", "hwgen", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage


def timed_command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes that a command takes."""
    began = time.perf_counter()
    megabytes = command_usage(*arguments).ru_maxrss / 1024
    return time.perf_counter() - began, megabytes


class Usage(NamedTuple):
    #: Whether the work gave a true value.
    result: bool
    seconds: float
    megabytes: float


def forked(work: Callable[[], object], seconds: int = 0, megabytes: int = 0) -> Usage | None:
    """The CPU time and memory that `work` takes, unaffected by earlier peaks and cached results.

    It runs in a copy of this process, under any caps that are given. None if it fails.
    """
    reader, writer = get_context("fork").Pipe()

    def measure() -> None:
        if seconds:
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        if megabytes:
            mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + (megabytes << 20),) * 2)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        is_true = bool(work())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        writer.send(Usage(is_true, sum(os.times()[:4]), (peak - before) / 1024))

    process = get_context("fork").Process(target=measure)
    process.start()
    process.join()
    return None if process.exitcode else reader.recv()


def main(*benchmarks: Callable[[], Iterable[Figure]]) -> None:
    """Run the benchmarks named on the command line, or all. Exits with 1 if a target is missed."""
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"no benchmark {unknown.pop()}; choose from {', '.join(by_name)}")
    missed = 0
    for name in sys.argv[1:] or by_name:
        for figure in by_name[name]():
            print(figure, flush=True)
            missed += not figure.is_met
    sys.exit(1 if missed else 0)
