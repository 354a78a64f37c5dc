"""The checks that `hwgen sim` runs: a design's cases, stalls, resets and directed tests."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from hwgen.design import Design, Probeable
from hwgen.interface import Arrays, DirectedTest, Probe, Probes, Sweep

#: `Check.lateness`, in the checks that have late responses.
LATENESS = 60


@dataclass(frozen=True)
class Check:
    """One cocotb test: its stimulus, and how the host stalls and resets the design."""

    name: str
    #: The inputs of jobs that run back to back, with no reset between them.
    cases: tuple[Arrays, ...]
    #: The shares of cycles in which the host holds `valid` low, and `ready` low.
    gaps: float = 0
    back_pressure: float = 0
    #: The most cycles by which memory's responses are late.
    lateness: int = 0
    #: Whether the host holds `ready` low until the design stalls. It does so twice: first it resets
    #: the stalled design, and then it lets the jobs finish.
    blocks_outputs: bool = False
    #: Whether the jobs are also interrupted by resets, and run again after each.
    resets: bool = False
    #: Whether those resets come through the register port.
    is_soft: bool = False
    directed_test: DirectedTest | None = None
    sweep: Sweep | None = None

    @property
    def is_full_rate(self) -> bool:
        """Whether one job runs at full rate, so that its cycles can be checked too."""
        return not (self.gaps or self.back_pressure or self.blocks_outputs)

    @property
    def is_probed(self) -> bool:
        """Whether one job runs once, so that the values inside the design can be checked too."""
        return len(self.cases) == 1 and not (self.blocks_outputs or self.resets)


def watched(design: Design, probes: Probes) -> list[Probe]:
    """The internal signals that the bench samples."""
    return [*map(Probe.of, design.interface().taps), *probes.signals]


def _traffic(design: Design, rng: np.random.Generator) -> list[Check]:
    """Each check draws its own data, so that together they meet rarer values."""

    def cases(count: int | None = None) -> tuple[Arrays, ...]:
        return tuple(map(design.accept, islice(design.cases(rng).values(), count)))

    checks = [
        Check("input gaps", cases(1), gaps=0.5),
        Check("back-pressure", cases(1), back_pressure=0.7),
        Check("gaps and back-pressure", cases()[::-1], 0.3, 0.4, LATENESS),
        Check("output blocked until full", cases(), blocks_outputs=True),
        Check("reset in mid-job", cases(1), 0.1, 0.3, LATENESS, resets=True),
    ]
    if (registers := design.interface().registers) and registers.reset_address is not None:
        checks.append(Check("soft reset in mid-job", cases(1), 0.1, 0.3, resets=True, is_soft=True))
    return checks


def _directed(name: str, test: DirectedTest) -> Check:
    share, lateness = (0, 0) if test.is_full_rate else (0.2, LATENESS)
    return Check(name, (), share, share, lateness, directed_test=test)


def plan(design: Design, seed: int) -> list[Check]:
    rng = np.random.default_rng(seed)
    cases, directed_tests = design.cases(rng), design.directed_tests(rng)
    sweeps = design.sweeps(rng) if isinstance(design, Probeable) else {}
    return [
        *(Check(name, (design.accept(inputs),)) for name, inputs in cases.items()),
        *(Check(name, (design.accept(s.inputs),), sweep=s) for name, s in sweeps.items()),
        *(_traffic(design, rng) if cases else ()),
        *(_directed(name, directed_test) for name, directed_test in directed_tests.items()),
    ]
