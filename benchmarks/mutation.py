"""How many single faults the bench of `hwgen sim` catches: in logic, in addresses and in images.

A fault counts if a far longer run shows a wrong output, a hang or a different cycle count. The
images are not compared with their digests here, since that finds every change.

The published figures are for the default seeds. To work on the bench, set `HWGEN_SEED`.
"""

import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from benchmarks.common import Figure, generated, main
from benchmarks.samples import Sample, resumed, varied_samples
from hwgen.bundle.bundle import Bundle
from testing.mutants.bench import verdicts
from testing.mutants.faults import Fault, address_faults, image_faults, logic_faults, mutants
from testing.mutants.long_run import CYCLES, OUTPUT, LongRun

FIRST_SEED = int(os.environ.get("HWGEN_SEED", 700_000))
FAULTS_IN_A_FAMILY, MEMORY_FAULTS = 300, 120

Faults = Callable[[Bundle, random.Random], Iterable[Fault]]
#: A fault, what it changes, and the check that catches it.
Outcome = tuple[str, str | None, str | None]


def outcomes(faults_in: Faults, count: int, sample: Sample) -> list[Outcome]:
    rng = random.Random(sample.seed)
    with generated(sample.design) as folder:
        possible = list(faults_in(bundle := Bundle.open(folder), rng))
        faults = rng.sample(possible, min(count, len(possible)))
        intact, *faulty = mutants(bundle, faults, folder.parent)
        changes = list(map(LongRun(intact, folder.parent).change, faulty))
        harmful = [mutant for mutant, change in zip(faulty, changes, strict=True) if change]
        checks = (verdict.check for verdict in verdicts(intact, harmful, sample.seed))
    return [
        (str(x), change, change and next(checks)) for x, change in zip(faults, changes, strict=True)
    ]


def _figures(name: str, faults_in: Faults, faults: int, kinds: dict[str, int]) -> Iterator[Figure]:
    designs = varied_samples(kinds, FIRST_SEED)
    work = partial(outcomes, faults_in, faults // sum(kinds.values()))
    changed, missed = Counter[str | None](), Counter[str]()
    for sample, found, seconds in resumed(f"mutation {name}", work, designs):
        misses = [(fault, change) for fault, change, check in found if change and not check]
        changed.update(change for _, change, _ in found)
        missed.update(change for _, change in misses)
        print(f"  {sample}: {len(misses)} of {len(found)} missed, {seconds:.0f} s", flush=True)
        for fault, change in misses:
            print(f"    changes {change}: {fault}", flush=True)
    if not (harmful := changed[OUTPUT] + changed[CYCLES]):
        return
    yield Figure(f"{name}: faults injected", changed.total())
    yield Figure(f"{name}: faults that changed behaviour", harmful, at_least=faults // 2)
    for change in OUTPUT, CYCLES:
        yield Figure(f"{name}: faults missed that changed {change}", missed[change])
    caught = 100 * (1 - missed.total() / harmful)
    yield Figure(f"{name}: caught of those that changed behaviour, %", caught, at_least=97)


def _family(name: str, **kinds: int) -> Iterator[Figure]:
    return _figures(name, logic_faults, FAULTS_IN_A_FAMILY, kinds)


def systolic() -> Iterator[Figure]:
    return _family("systolic", systolic=8, pumped=2)


def gemm() -> Iterator[Figure]:
    return _family("gemm", gemm=5)


def cnn() -> Iterator[Figure]:
    return _family("cnn", cnn=5, latency=2, chain=2, recurrent=1)


def snn() -> Iterator[Figure]:
    return _family("snn", snn=10)


def npu() -> Iterator[Figure]:
    return _family("npu", npu=3)


def addresses() -> Iterator[Figure]:
    return _figures("addresses", address_faults, MEMORY_FAULTS, {"cnn": 6, "snn": 6})


def images() -> Iterator[Figure]:
    """Only these families store words that the host does not write."""
    return _figures("images", image_faults, MEMORY_FAULTS, {"cnn": 6, "snn": 6})


if __name__ == "__main__":
    main(systolic, gemm, cnn, snn, npu, addresses, images)
