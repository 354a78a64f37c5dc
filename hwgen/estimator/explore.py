"""`hwgen explore`: the fastest design for a part, the smallest part for a rate, and the curve."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hwgen import catalog
from hwgen.design import Design
from hwgen.estimator import search
from hwgen.estimator.exploration import Exploration
from hwgen.estimator.search import Point
from hwgen.estimator.sizes import fitting_parts, size
from hwgen.estimator.timing import Timing, required_mhz
from hwgen.parts import KINDS, Part
from hwgen.util.errors import InputError
from hwgen.util.progress import progress


def _pareto_front(points: Sequence[Point], kept: Sequence[Point | None]) -> tuple[Point, ...]:
    """The Pareto front, and the points in `kept`. Resources that are hardly used are ignored."""

    def dominates(one: Point, other: Point) -> bool:
        ours, theirs = one.estimate, other.estimate
        shares = one.design.target.shares(ours.resources)
        is_cheaper = all(
            ours.resources[kind] <= theirs.resources[kind] or shares[kind] < other.pressure / 10
            for kind in KINDS
        )
        return one.per_second >= other.per_second and is_cheaper and ours.fits >= theirs.fits

    front = list(dict.fromkeys(filter(None, kept)))
    for point in sorted(points, key=lambda point: (-point.per_second, point.pressure)):
        if not any(dominates(other, point) for other in front):
            front.append(point)
    return tuple(sorted(front, key=lambda point: point.per_second))


def _fastest(points: Sequence[Point]) -> Point | None:
    fitting = [point for point in points if point.estimate.fits]
    return max(fitting, key=lambda point: (point.per_second, -point.pressure), default=None)


def _on_smallest_part(points: Sequence[Point]) -> tuple[Point | None, Part | None]:
    """The point that fits the smallest part, and that part. Ties go to the slower."""
    choices = []
    for point in points:
        mhz = point.lowered_mhz or required_mhz(point.design)
        # The points differ little, so the first stands for all in timing.
        parts = fitting_parts(point.design)
        fast = (part for part in parts if not mhz or Timing(points[0].design, part).reaches(mhz))
        smallest = min(fast, key=size, default=None)
        choices.append(
            (size(smallest) if smallest else math.inf, point.per_second, point, smallest)
        )
    return min(choices, key=lambda choice: choice[:2])[2:] if choices else (None, None)


def explore(
    design: Design | str | Path,
    *,
    rate: float | None = None,
    workload: str | Path | None = None,
    vary: Sequence[str] = (),
) -> Exploration:
    """The designs that do the same job as `design` with less or more hardware.

    `rate` is in the design's own unit a second, or in inferences of `workload`. `vary` names sizes
    to choose freely; without it, the design's own alternatives are tried. Given a rate and no
    part, the curve is for the smallest part that reaches the rate. If the clock is out of reach,
    the rates are for the highest that the answers reach.
    """
    if rate is not None and not 0 < rate < math.inf:
        raise InputError(f"rate is {rate:g}, but it must be above 0.")
    design = design if isinstance(design, Design) else catalog.load(design)
    start = Point(design, Path(workload) if workload else None)
    found = _searched(start, rate, vary)
    # A lower clock can call for another design, which may be slower again.
    while (reached := found.timing.mhz) < found.shown.mhz:
        found = _searched(replace(start, lowered_mhz=reached), rate, vary)
    return found


def _searched(start: Point, rate: float | None, vary: Sequence[str]) -> Exploration:
    design, workload = start.design, start.workload
    with progress("Exploring", 1) as show:
        candidates = search.Candidates(start, vary)
        if rate is None:
            enough, smallest = (None, None) if vary else _on_smallest_part([start])
        else:
            enough, smallest = _on_smallest_part(candidates.reaching(rate))
            if smallest and "part" not in design.model_fields_set:
                return explore(
                    design.replace(part=smallest), rate=rate, workload=workload, vary=vary
                )
        points = [start] * (not vary) + candidates.curve(show)
        best = _fastest(points)
        if best and vary and workload:
            too_large = (p.design.macs_per_cycle for p in points if not p.estimate.fits)
            best = _fastest(
                [best, *search.faster_round_sizes(best, vary, min(too_large, default=math.inf))]
            )
        elif best:
            best = _fastest([best, *search.reshaped(best, vary)])
    return Exploration(_pareto_front(points, [best, enough]), best, rate, enough, smallest)
