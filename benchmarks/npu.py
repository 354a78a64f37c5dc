"""The NPU against its targets. Cycles are counted on the Verilog, from start to last write."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hwgen
from benchmarks.common import (
    Figure,
    area,
    at_250_mhz,
    command_usage,
    corpus_cnn,
    generated,
    main,
)
from hwgen import InputError, Npu
from hwgen.bundle.bundle import Bundle
from hwgen.model.host import random_frames
from hwgen.npu import timing
from hwgen.npu.compiler import compile_graph
from testing.graphs import Grower
from testing.models import networks
from testing.npu_graphs import LargeGrower
from testing.npu_timing import counted_and_estimated

LARGE = {"rows": 32, "cols": 64, "bus_width": 256, "part": "xck26"}
SMALL = {"rows": 16, "cols": 16, "bus_width": 128, "part": "xc7a100t"}
#: The targets hold at the first memory latency.
LATENCIES = 40, 100
#: The most error of the estimate, in percent.
MOST_ERROR = 3
#: The estimate is also checked on these: a narrow and a wide bus, short bursts, and little RAM.
UNUSUAL = (
    {"rows": 4, "cols": 8, "lut_cols": 2, "bus_width": 256, "scratchpad": 8},
    {"rows": 16, "cols": 4, "bus_width": 64, "scratchpad": 16, "max_burst": 4},
    {"rows": 8, "cols": 32, "bus_width": 64, "scratchpad": 16, "max_burst": 256},
)


def _resnet50(folder: str) -> Path:
    """With random weights, which take the same cycles as trained ones."""
    (path := Path(folder, "resnet50.onnx")).write_bytes(networks.resnet50())
    return path


def _errors(estimated: np.ndarray, counted: np.ndarray) -> tuple[float, float]:
    """From the cycles of each layer, the error in percent: in total, and in the worst layer."""
    by_layer = np.abs(estimated - counted) / np.maximum(counted, 1)
    return 100 * abs(estimated.sum() / counted.sum() - 1), 100 * by_layer.max()


def _measure(bundle: Path, design: Npu, latency: int) -> tuple[int, float, float]:
    """A frame's cycles, and the `_errors`. `run` fails unless it equals the golden model."""
    frame = random_frames(design.graph, np.random.default_rng(0), 1)
    facts = hwgen.run(bundle, frame, memory_latency=latency).report.facts
    estimated = [x.cycles for x in timing.simulate(design.program, design.plan, latency).layers]
    counted = [layer["cycles"] for layer in facts["layers"]]
    return facts["latency"], *_errors(np.array(estimated), np.array(counted))


def _targets(hardware: dict, targets: dict[Path, int]) -> Iterator[Figure]:
    """All the models run on one bundle's Verilog."""
    first = Npu(model=next(iter(targets)), **hardware)
    part, size = first.target, "{rows}x{cols}".format(**hardware)
    pressure = part.pressure(first.hardware.cost())[0]
    yield Figure(f"{size}: estimated share of the routable {part.id}", pressure, at_most=1)
    with generated(first) as bundle:
        for model, most in targets.items():
            hwgen.reload(bundle, model)
            design = Bundle.open(bundle).design
            for latency in LATENCIES:
                cycles, total, worst = _measure(bundle, design, latency)
                name = f"{model.stem} on {size}, latency {latency}"
                yield Figure(f"{name}: cycles", cycles, most if latency == LATENCIES[0] else None)
                yield Figure(f"{name}: estimate's error, %", total, at_most=MOST_ERROR)
                yield Figure(f"{name}: in the worst layer, %", worst, at_most=MOST_ERROR)


def small() -> Iterator[Figure]:
    targets = {"resnet8_int8": 62_000, "dscnn_int8": 28_000, "autoencoder_int8": 20_000}
    return _targets(SMALL, {corpus_cnn(name): most for name, most in targets.items()})


def large() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _targets(
            LARGE, {corpus_cnn("mobilenet_v2"): 550_000, _resnet50(folder): 2_600_000}
        )


def estimate() -> Iterator[Figure]:
    """Random models, but for those whose operands are wider than the array's."""
    graphs = [grower(seed).graph() for grower in (Grower, LargeGrower) for seed in range(20)]
    for hardware in (SMALL, *UNUSUAL):
        design, errors = Npu(model=corpus_cnn("tfc_w2a2"), **hardware), []
        with generated(design) as folder:
            bundle = Bundle.open(folder)
            for graph in graphs:
                try:
                    program = compile_graph(graph, design.plan.machine)
                except InputError:
                    continue
                for latency in (1, *LATENCIES):
                    counted, estimated = counted_and_estimated(bundle, program, latency)
                    errors.append(_errors(estimated[:, 0], counted[:, 0]))
        name = "{} runs on {rows}x{cols}: worst error".format(len(errors), **hardware)
        total, by_layer = np.max(errors, axis=0)
        yield Figure(f"{name} of a total, %", total, at_most=MOST_ERROR)
        yield Figure(f"{name} of a layer, %", by_layer, at_most=MOST_ERROR)


def size() -> Iterator[Figure]:
    """Yosys counts LUTs well only on 7-series, where no listed part has the DSPs for this array."""
    design = Npu(model=corpus_cnn("dscnn_int8"), **LARGE | {"part": "xc7k325t", "mac": "packed"})
    with generated(design) as bundle:
        measured = area(bundle)
    yield Figure("32x64: logic_ns", measured["logic_ns"], at_most=5)
    estimated = design.hardware.cost()
    for kind in ("lut", "ff", "dsp", "bram36"):
        name = f"32x64: {kind}, estimated at {estimated[kind]:,.0f}"
        yield Figure(name, measured[kind], at_most=50_000 if kind == "lut" else None)


def fast_clock() -> Iterator[Figure]:
    design = Npu(model=corpus_cnn("dscnn_int8"), rows=8, cols=8, scratchpad=16, part="xc7a200t")
    yield from at_250_mhz("8x8", design)


def compiler() -> Iterator[Figure]:
    """The whole of `generate`: reading the model, compiling it and writing the Verilog."""
    options = [f"--{name.replace('_', '-')}={value}" for name, value in LARGE.items()]
    with tempfile.TemporaryDirectory() as folder:
        usage = command_usage(
            "generate", "npu", _resnet50(folder), *options, "-o", Path(folder, "x")
        )
    yield Figure("resnet50: CPU seconds to generate", usage.ru_utime + usage.ru_stime, at_most=30)
    yield Figure("resnet50: MB of memory", usage.ru_maxrss / 1024, at_most=2000)


if __name__ == "__main__":
    main(small, large, estimate, size, fast_clock, compiler)
