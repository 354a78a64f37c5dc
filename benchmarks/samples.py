"""Seeded random designs of every family, and what Yosys makes of them."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import count as counter
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import hwgen
from benchmarks.common import Result, area, generated
from hwgen.parts import Resources
from hwgen.util.progress import progress
from testing.designs.options import varied

#: Each has `random_design(seed)`, and `reference(seed)`: inputs and an outside answer.
GENERATORS = {
    "systolic": "testing.designs.systolic",
    "pumped": "testing.designs.pumped",
    "gemm": "testing.designs.gemm",
    "npu": "testing.designs.npu",
    "cnn": "testing.designs.cnn",
    "chain": "testing.designs.chain",
    "latency": "testing.designs.latency",
    "snn": "testing.designs.snn",
    "ports": "testing.designs.ports",
    "recurrent": "testing.designs.recurrent",
    "both": "testing.designs.both",
    "encoder": "testing.designs.encoder",
    "decoder": "testing.designs.decoder",
}
FAMILIES = os.environ.get("HWGEN_FAMILIES", ",".join(GENERATORS)).split(",")
WORKERS = int(os.environ.get("HWGEN_WORKERS", os.cpu_count() or 1))

Item = TypeVar("Item")


@dataclass(frozen=True)
class Sample:
    family: str
    seed: int
    part: str | None = None
    #: Whether it also has random options that change no result, such as a bus clock.
    is_varied: bool = False

    def __str__(self) -> str:
        return f"{'varied ' * self.is_varied}{self.family} {self.seed}"

    @property
    def generator(self) -> ModuleType:
        return import_module(GENERATORS[self.family])

    @property
    def design(self) -> hwgen.Design:
        design = self.generator.random_design(self.seed)
        design = varied(design, self.seed) if self.is_varied else design
        return design.replace(part=self.part) if self.part else design


def samples(counts: dict[str, int], first_seed: int, part: str | None = None) -> list[Sample]:
    return [
        Sample(family, first_seed + index, part)
        for family, count in counts.items()
        if family in FAMILIES
        for index in range(count)
    ]


def varied_samples(counts: dict[str, int], first_seed: int) -> list[Sample]:
    """In an order whose every beginning has the kinds in about their shares.

    Each kind has its own seeds, since some draw their designs from others.
    """
    chosen = [
        ((sample.seed - first) / count, replace(sample, is_varied=True))
        for first, (kind, count) in zip(counter(first_seed, 500), counts.items(), strict=False)
        for sample in samples({kind: count}, first)
    ]
    return [sample for _, sample in sorted(chosen, key=lambda pair: pair[0])]


def in_parallel(
    label: str, work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    items = list(items)
    with ProcessPoolExecutor(WORKERS) as pool, progress(label, len(items)) as advance:
        for done, result in enumerate(pool.map(work, items), 1):
            advance(done)
            yield result


def _timed(work: Callable[[Sample], Any], sample: Sample) -> dict[str, Any]:
    began = sum(os.times()[:4])
    return {"result": work(sample), "seconds": round(sum(os.times()[:4]) - began, 1)}


def resumed(
    label: str, work: Callable[[Sample], Any], chosen: Sequence[Sample]
) -> Iterator[tuple[Sample, Any, float]]:
    """Each sample with its result and its CPU seconds, as they come.

    If `HWGEN_JOURNAL` names a file, results are added to it as JSON, and those that it holds are
    not worked out again. Several runs may share it.
    """
    journal = Path(os.environ.get("HWGEN_JOURNAL", os.devnull))
    entries = map(json.loads, journal.read_text().splitlines() if journal.exists() else [])
    known = {entry["sample"]: entry for entry in entries if entry["run"] == label}
    for sample in chosen:
        if entry := known.get(str(sample)):
            yield sample, entry["result"], entry["seconds"]
    with ProcessPoolExecutor(WORKERS) as pool:
        begun = {pool.submit(_timed, work, x): x for x in chosen if str(x) not in known}
        try:
            for future in as_completed(begun):
                entry = {"run": label, "sample": str(begun[future])} | future.result()
                with journal.open("a") as file:
                    file.write(json.dumps(entry) + "\n")
                yield begun[future], entry["result"], entry["seconds"]
        finally:
            pool.shutdown(cancel_futures=True)


def synthesized(sample: Sample) -> Resources:
    design = sample.design
    with generated(design) as bundle:
        counts = area(bundle, design.target.fabric.yosys_family)
    return Resources(**{kind: n for kind, n in counts.items() if kind != "logic_ns"})
