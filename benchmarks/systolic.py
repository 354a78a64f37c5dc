"""The bare arrays: area, cycles, generation, simulation speed and the estimate's error."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import hwgen
from benchmarks.common import Figure, area, at_250_mhz, generated, main, timed_command
from hwgen.bundle.bundle import Bundle
from hwgen.tools.process import execute
from hwgen.verify.sim import RESULTS_FILE, bench_env
from hwgen.verify.simulators import on_verilator

#: Options, and the most DSPs, LUTs and flip-flops for each MAC.
AREA_TARGETS = {
    "int8 ws": ({"mac": "packed"}, (0.5, 16, 32)),
    "int4 ws": ({"activation": "int4", "weight": "int4", "accumulator": "int16"}, (0.25, 19, 28)),
    "int8 ws, double-pumped": ({"double_pump": True}, (0.25, 14, 40)),
    "int8 os": ({"dataflow": "os"}, (1, 20, 40)),
}

_INT4 = {"activation": "int4", "weight": "int4", "accumulator": "int16"}
#: The options of the 8x8 arrays that are built for a fast clock.
FAST = {
    "int8 ws": {},
    "int8 os": {"dataflow": "os"},
    "int4 ws": _INT4,
    "int4 os": _INT4 | {"dataflow": "os"},
    "int8 ws in LUTs": {"mac": "lut"},
    "int8 ws, 2:4": {"sparsity": "2:4"},
}


def _array(**options: object) -> hwgen.Design:
    return hwgen.Systolic(rows=16, cols=16, part="xc7a200t", **options)


def _matrices(size: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(size)
    return {name: rng.integers(-128, 128, (size, size)) for name in "ab"}


def size() -> Iterator[Figure]:
    for label, (options, limits) in AREA_TARGETS.items():
        with generated(_array(**options)) as bundle:
            measured = area(bundle)
            estimated = json.loads((bundle / "manifest.json").read_text())["estimate"]["resources"]
        for kind, limit in zip(("dsp", "lut", "ff"), limits, strict=True):
            yield Figure(f"16x16 {label}: {kind} a MAC", measured[kind] / 256, at_most=limit)
        yield Figure(f"16x16 {label}: logic_ns", measured["logic_ns"], at_most=5)
        for kind, limit in {"dsp": 0, "bram36": 0, "lut": 10, "ff": 10}.items():
            error = 100 * abs(estimated[kind] - measured[kind]) / max(measured[kind], 1)
            yield Figure(f"16x16 {label}: error of the {kind} estimate, %", error, at_most=limit)


def cycles() -> Iterator[Figure]:
    for dataflow in ("ws", "os"):
        with generated(_array(dataflow=dataflow)) as bundle:
            for side, limit in ((256, 66_200), (100, 5_100)):
                counted = hwgen.run(bundle, _matrices(side)).cycles or 0
                yield Figure(f"16x16 {dataflow}: cycles for {side}^3", counted, at_most=limit)


def pumped_cycles() -> Iterator[Figure]:
    """The counts with and without double pumping, on matrices that fill no tile evenly."""
    for dataflow in ("ws", "os"):
        counts = []
        for double_pump in (False, True):
            with generated(_array(dataflow=dataflow, double_pump=double_pump)) as bundle:
                counts.append(hwgen.run(bundle, _matrices(100)).cycles or 0)
        more = counts[1] - counts[0]
        yield Figure(f"16x16 {dataflow}: more cycles if double-pumped", more, at_most=0, at_least=0)


def fast_clock() -> Iterator[Figure]:
    for label, options in FAST.items():
        yield from at_250_mhz(f"8x8 {label}", hwgen.Systolic(rows=8, cols=8, **options))


def generation() -> Iterator[Figure]:
    for dataflow in ("ws", "os"):
        for side, scale in ((128, 1), (256, 4)):
            label = f"{side}x{side} {dataflow}"
            design = "systolic", "--rows", side, "--cols", side, "--dataflow", dataflow
            with tempfile.TemporaryDirectory() as folder:
                seconds, megabytes = timed_command("generate", *design, "-o", folder)
                verilog = sum(path.stat().st_size for path in Path(folder).glob("*.v"))
            yield Figure(f"{label}: seconds to generate", seconds, at_most=15 * scale)
            yield Figure(f"{label}: MB of memory", megabytes, at_most=1000 * scale)
            yield Figure(f"{label}: MB of Verilog", verilog / 1e6, at_most=2 * scale)
            yield Figure(
                f"{label}: seconds to estimate", timed_command("estimate", *design)[0], at_most=1
            )


def _cocotb_rate(folder: Path) -> float:
    """Cycles a second of `hwgen sim`'s bench on Verilator, from the times that cocotb reports."""
    bundle = Bundle.open(folder)
    simulation = on_verilator(bundle, None, None)
    execute(simulation.command, cwd=folder, env=bench_env(bundle, 1, folder) | simulation.env)
    rates = []
    for test in ElementTree.parse(folder / RESULTS_FILE).iter("testcase"):
        facts = {entry.get("name"): entry.get("value", "") for entry in test.iter("property")}
        rates.append(float(facts["sim_time_duration"]) / 10 / float(test.get("time", "")))
    return max(rates)


def speed() -> Iterator[Figure]:
    with generated(_array()) as bundle:
        result = hwgen.run(bundle, _matrices(512))
        rate, cocotb_rate = (result.cycles or 0) / result.seconds, _cocotb_rate(bundle)
    yield Figure("16x16: cycles a second in run", rate)
    yield Figure("16x16: cycles a second in cocotb on Verilator, its fastest check", cocotb_rate)
    yield Figure("16x16: run against cocotb, times", rate / cocotb_rate, at_least=20)


if __name__ == "__main__":
    main(size, cycles, pumped_cycles, fast_clock, generation, speed)
