"""The estimate against Yosys, on random designs that took no part in calibration."""

from collections.abc import Iterator
from statistics import median

import hwgen
from benchmarks.common import Figure, generated, main
from benchmarks.samples import Sample, in_parallel, samples, synthesized, varied_samples
from testing.branched_graphs import BranchedGrower
from testing.designs.small import SMALL
from testing.graphs import folded_at_random
from testing.looped_graphs import LoopedGrower

#: Once a design has led to a change in a cost model, its family needs new seeds.
PLAIN = samples({"systolic": 20, "gemm": 6, "cnn": 18, "snn": 16}, 50_000)
VARIED = varied_samples({"systolic": 4, "pumped": 4, "cnn": 4, "latency": 4, "snn": 4}, 51_000)
ULTRASCALE = samples({"systolic": 3, "gemm": 1, "cnn": 3, "snn": 3}, 54_000, part="xczu7ev")


def _errors(designs: list[Sample]) -> list[dict[str, float]]:
    """For each design and resource, the error in percent."""
    errors = []
    for sample, counts in zip(
        designs, in_parallel("Synthesizing", synthesized, designs), strict=True
    ):
        estimated, measured = sample.design.hardware.cost().as_dict(), counts.as_dict()
        errors.append({k: 100 * abs(estimated[k] - n) / max(n, 0.5) for k, n in measured.items()})
        print(f"  {sample}:", ", ".join(f"{k} {estimated[k]}/{n}" for k, n in measured.items()))
    return errors


def _inexact(label: str, errors: list[dict[str, float]]) -> Iterator[Figure]:
    yield Figure(f"{label}: designs", len(errors))
    for kind in ("dsp", "bram36", "uram"):
        wrong = sum(error[kind] > 0 for error in errors)
        yield Figure(f"{label}: designs whose {kind} is not exact", wrong, at_most=0)


def _spread(label: str, errors: list[dict[str, float]]) -> Iterator[Figure]:
    for kind in ("lut", "ff"):
        values = [error[kind] for error in errors]
        yield Figure(f"{label}: median {kind} error, %", median(values), at_most=5)
        yield Figure(f"{label}: worst {kind} error, %", max(values), at_most=15)


def series7() -> Iterator[Figure]:
    errors = _errors(PLAIN)
    yield from _inexact("xc7", errors)
    yield from _spread("xc7, all", errors)
    for family in dict.fromkeys(sample.family for sample in PLAIN):
        pairs = zip(PLAIN, errors, strict=True)
        yield from _spread(f"xc7, {family}", [e for sample, e in pairs if sample.family == family])


def varied() -> Iterator[Figure]:
    """Designs with deep pipelines, pumped DSPs, packed streams, soft resets and bus clocks."""
    errors = _errors(VARIED)
    yield from _inexact("xc7, varied", errors)
    yield from _spread("xc7, varied", errors)


def ultrascale() -> Iterator[Figure]:
    yield from _inexact("xcup", _errors(ULTRASCALE))


def _exact(label: str, design: hwgen.Design) -> Iterator[Figure]:
    with generated(design) as bundle:
        result = hwgen.synth(bundle, tool="yosys").report.facts
    for kind in ("dsp", "bram36", "uram"):
        count = result["measured"][kind]
        yield Figure(f"{label}: {kind} estimate", result["estimated"][kind], count, count)


def ultra_ram() -> Iterator[Figure]:
    """No random design is large enough for URAM."""
    designs = {
        "gemm": SMALL["gemm"]().replace(scratchpad=64),
        "cnn": SMALL["cnn"]().replace(reloadable=True, pin="conv1:weights=uram,buffer=uram"),
    }
    for name, design in designs.items():
        yield from _exact(f"xcup, {name}", design.replace(part="xczu7ev"))


def loops_and_ports() -> Iterator[Figure]:
    """Pipelines with states, products and several ports."""
    for name, grower in ("loops", LoopedGrower), ("ports", BranchedGrower):
        for seed in range(2):
            design = folded_at_random(grower(seed).graph(), seed, (4, 9), ("xc7a100t",))
            yield from _exact(f"xc7, {name} {seed}", design)


if __name__ == "__main__":
    main(series7, varied, ultrascale, ultra_ram, loops_and_ports)
