"""CNN pipelines: the corpus against its own references, area, cycles, and the compiler's speed."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hwgen
from benchmarks.common import (
    CORPUS,
    Figure,
    area,
    at_250_mhz,
    corpus_cnn,
    generated,
    main,
    timed_command,
)
from hwgen.dataflow.design import Cnn
from testing.designs.cnn import random_design

EXAMPLE = Path(__file__).parents[1] / "examples" / "cnn" / "fashion.onnx"
#: The part, the most cycles a frame, and any limits on area.
TARGETS: dict[str, tuple[str, int, dict[str, float]]] = {
    "tfc_w1a1": ("xc7a100t", 8, {}),
    "kws_w3a3": ("xc7a100t", 130, {}),
    "cnv_w1a1_random": ("xc7a100t", 32_768, {"lut": 15_000, "bram36": 80}),
    "resnet8_int8": ("xc7a100t", 50_000, {}),
    "resnet8_pow2": ("xck26", 8_192, {}),
}
#: The other models that are simulated, at rates that fit an xc7a100t.
OTHERS = {"tfc_w2a2": 64, "dscnn_int8": 30_000, "autoencoder_int8": 4_000}
#: The most cycles that one model is simulated for.
SIMULATED_CYCLES = 500_000


def _design(name: str) -> Cnn:
    part, most = TARGETS[name][:2] if name in TARGETS else ("xc7a100t", OTHERS[name])
    return Cnn(model=corpus_cnn(name), part=part, cycles=most)


def _error(estimated: float, measured: float) -> float:
    return 100 * abs(estimated - measured) / max(measured, 1)


def simulate(name: str) -> Iterator[Figure]:
    """`hwgen.run` fails unless the Verilog equals the golden model."""
    design, data = _design(name), np.load(CORPUS / "cnn" / f"{name}.npz")
    count = min(max(SIMULATED_CYCLES // design.plan.interval, 4), len(data["x"]))
    with generated(design) as bundle:
        result = hwgen.run(bundle, data["x"][:count])
    facts, expected = result.report.facts, data["y"][:count]
    step = 1 if expected.dtype.kind == "i" else 1e-4 * np.abs(expected).max()
    agrees = np.abs(result.output.astype(float) - expected).reshape(count, -1).max(1) <= step
    least = 0.99 * count if name == "kws_w3a3" else count
    yield Figure(f"{name}: frames of {count} whose RTL equals y", agrees.sum(), at_least=least)
    yield Figure(f"{name}: cycles a frame", facts["interval"], at_most=design.cycles)
    yield Figure(f"{name}: latency", facts["latency"])
    for kind, limit in {"interval": 1, "latency": 5}.items():
        error = _error(getattr(design.plan, kind), facts[kind])
        yield Figure(f"{name}: error of the {kind} estimate, %", error, at_most=limit)


def cycles() -> Iterator[Figure]:
    for name in (*TARGETS, *OTHERS):
        yield from simulate(name)


def size() -> Iterator[Figure]:
    for name, (_, _, limits) in TARGETS.items():
        design = _design(name)
        part, used = design.target, design.hardware.cost()
        if part.fabric.yosys_family == "xc7":
            with generated(design) as bundle:
                measured = area(bundle)
            yield Figure(f"{name}: logic_ns", measured.pop("logic_ns"), at_most=5)
            for kind, limit in {"lut": 15, "ff": 15, "dsp": 0, "bram36": 0}.items():
                yield Figure(f"{name}: {kind}", measured[kind], at_most=limits.get(kind))
                error = _error(used[kind], measured[kind])
                yield Figure(f"{name}: error of the {kind} estimate, %", error, at_most=limit)
            used = type(used)(**measured)
        yield Figure(
            f"{name}: share of the routable resources of {part.id}",
            part.pressure(used)[0],
            at_most=1,
        )


def _at_250_mhz(name: str, design: Cnn) -> Iterator[Figure]:
    normal, fast = (design.replace(part="xc7a200t", clock=mhz) for mhz in (100, 250))
    yield from at_250_mhz(name, design)
    yield Figure(f"{name}: cycles a frame", fast.plan.interval, at_most=normal.plan.interval)
    yield Figure(f"{name}: cycles of latency added", fast.plan.latency - normal.plan.latency)


def fast_clock() -> Iterator[Figure]:
    yield from _at_250_mhz("fashion", Cnn(model=EXAMPLE, cycles=4000))
    yield from _at_250_mhz("kws_w3a3 in 2,000 cycles", _design("kws_w3a3").replace(cycles=2000))
    for name in ("tfc_w1a1", "kws_w3a3", "resnet8_int8", *OTHERS):
        yield from _at_250_mhz(name, _design(name))
    for seed in range(8):
        yield from _at_250_mhz(f"random {seed}", random_design(seed))


def compiler() -> Iterator[Figure]:
    resnet = "cnn", corpus_cnn("resnet8_int8")
    yield Figure("resnet8: seconds to estimate", timed_command("estimate", *resnet)[0], at_most=5)
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed_command("generate", *resnet, "-o", Path(folder, "resnet"))
        yield Figure("resnet8: seconds from file to bundle", seconds, at_most=60)
        mobilenet = "cnn", corpus_cnn("mobilenet_v2"), "--part", "u250"
        seconds, megabytes = timed_command("generate", *mobilenet, "-o", Path(folder, "mobilenet"))
    yield Figure("mobilenet_v2: seconds from file to bundle", seconds, at_most=600)
    yield Figure("mobilenet_v2: MB of memory", megabytes, at_most=4000)


if __name__ == "__main__":
    main(cycles, size, fast_clock, compiler)
