"""What `hwgen explore` found, and its report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hwgen.design import host_work_of
from hwgen.estimator import commands
from hwgen.estimator.evidence import evidence
from hwgen.estimator.fit import estimate as estimate_of
from hwgen.estimator.formatting import HEADINGS, Rows, per_second, percent, relative_error
from hwgen.estimator.search import Point
from hwgen.estimator.timing import Timing
from hwgen.parts import KINDS, Part, Resources
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section

#: Options that say what a design is for, not how large it is.
_NOT_SIZES = ("name", "part", "clock")


@dataclass(frozen=True)
class Exploration:
    #: The Pareto front of speed and cost, slowest first.
    points: tuple[Point, ...]
    #: The fastest point that fits the part.
    largest: Point | None
    #: The rate asked for, if any; the smallest design that reaches it; and its smallest part.
    rate: float | None
    sufficient: Point | None
    smallest_part: Part | None
    #: What a synthesizer counted, for the points that were synthesized.
    measured: Mapping[Point, Resources] = field(default_factory=dict)
    tool: str | None = None
    caveats: tuple[str, ...] = ()

    def confirmed(
        self, *, tool: str | None = None, jobs: int | None = None, scheduler: str | None = None
    ) -> "Exploration":
        """A copy in which every point that fits is synthesized, here or on a Dask cluster."""
        from hwgen.estimator.confirm import confirm
        from hwgen.estimator.synthesis import yosys_caveats

        points = [point for point in self.points if point.estimate.fits]
        if not points:
            raise InputError("no design fits the part, so none is synthesized. Use a larger part.")
        used, counts = confirm([p.design for p in points], tool, jobs=jobs, scheduler=scheduler)
        caveats = yosys_caveats(points[0].design.target.fabric) * (used == "yosys")
        measured = dict(zip(points, counts, strict=True))
        return replace(self, measured=measured, tool=used, caveats=caveats)

    @property
    def shown(self) -> Point:
        """The point that a report describes in full."""
        return self.sufficient or self.largest or self.points[0]

    @property
    def timing(self) -> Timing:
        """The timing of the answer with the lowest clock. The other points are not timed."""
        answers = [point for point in (self.largest, self.sufficient) if point] or [self.shown]
        return min((point.estimate.timing for point in answers), key=lambda t: t.mhz)

    @property
    def _varied(self) -> list[str]:
        """The options that tell the points apart."""
        designs = [point.design for point in self.points]
        skipped = (*_NOT_SIZES, designs[0].file_option)
        names = [name for name in type(designs[0]).model_fields if name not in skipped]
        return [n for n in names if any(getattr(d, n) != getattr(designs[0], n) for d in designs)]

    def options(self, point: Point) -> dict[str, Any]:
        """The options that tell this point from the others, with any that it chose by itself."""
        chosen = point.design.options()
        return {name: chosen[name] for name in self._varied if name in chosen}

    def flags(self, point: Point) -> str:
        """What to add to `hwgen generate` for this point."""
        return " ".join(commands.flags(self.options(point)))

    def label(self, point: Point) -> str:
        return self.flags(point) or "no further flags"

    def _facts(self, point: Point) -> dict[str, Any]:
        estimate, measured = point.estimate, self.measured.get(point)
        return {
            "options": self.options(point),
            "per_second": point.per_second,
            "resources": estimate.resources.as_dict(),
            "fits": estimate.fits,
            "verdict": estimate.verdict,
            "limit": estimate.limit,
            "measured": measured and measured.as_dict(),
        }

    def _speed(self, point: Point) -> str:
        return per_second(point.per_second, point.rate.unit)

    @property
    def table(self) -> Section:
        first = self.points[0]
        rows: Rows = []
        for point in self.points:
            estimate = point.estimate
            share = point.design.target.shares(estimate.resources)[estimate.limit]
            limit = f"{estimate.limit.upper()} {percent(share)}"
            amounts = estimate.resources.as_dict().values()
            rows.append((self.label(point), self._speed(point), *amounts, limit, estimate.verdict))
        header = ("Design", "Rate", *HEADINGS, "Limit", "Verdict")
        lines = [first.estimate.part_line, f"Estimated, at {first.mhz:g} MHz."]
        return Section("Throughput against resources", lines, header, rows)

    @property
    def synthesis(self) -> Section:
        rows = [
            (
                self.label(point),
                *(_count_with_error(point.estimate.resources, counted, kind) for kind in KINDS),
                "" if self.caveats else "yes" if point.design.target.fits(counted) else "no",
            )
            for point, counted in self.measured.items()
        ]
        notes = ["In brackets: the estimate's error.", *self.caveats]
        title = f"Counted by {str(self.tool).capitalize()}"
        return Section(title, notes, ("Design", *HEADINGS, "Fits"), rows)

    @property
    def findings(self) -> list[str]:
        part, best, enough = self.points[0].design.target, self.largest, self.sufficient
        if best:
            lines = [f"Fastest on the {part.id}: {self.label(best)}, {self._speed(best)}."]
            if share := best.estimate.share.sentence:
                lines[0] += f" {share} Rates leave out the host; `compare` counts it."
        else:
            least = min(self.points, key=lambda point: point.pressure)
            lines = [f"Nothing fits the {part.id}. The nearest is {self.label(least)}:"]
            lines[0] += f" {least.estimate.conclusion}"
        if (
            best
            and best in self.measured
            and not self.caveats
            and not part.fits(self.measured[best])
        ):
            lines.append("It does not fit after synthesis. Choose one above that does.")
        smallest = self.smallest_part
        place = (
            f"{smallest.id} ({smallest.name})"
            if smallest
            else "none; it needs more than one device"
        )
        if self.rate is not None:
            wanted = per_second(self.rate, self.points[0].rate.unit)
            if enough:
                how = f"{self.label(enough)}, {self._speed(enough)}"
                lines += [
                    f"Smallest design for {wanted}: {how}.",
                    f"Smallest part for it: {place}.",
                ]
            else:
                way_out = "a faster part" if self.shown.lowered_mhz else "a higher --clock"
                lines.append(f"No design of this kind reaches {wanted}. Try {way_out}.")
        elif enough:
            lines.append(f"Smallest part for {self._speed(enough)}: {place}.")
        return lines

    @property
    def report(self) -> Report:
        design = self.points[0].design
        facts = {
            "part": design.target.id,
            "clock_mhz": design.clock,
            "rates_at_mhz": self.points[0].mhz,
            "unit": self.points[0].rate.unit,
            "points": list(map(self._facts, self.points)),
            "largest": self.largest and self._facts(self.largest),
            "sufficient": self.sufficient and self._facts(self.sufficient),
            "smallest_part": self.smallest_part and self.smallest_part.id,
            "tool": self.tool,
            **self.points[0].estimate.share.facts,
        }
        shown = self.shown
        reading = estimate_of(shown.design, workload=shown.workload).workload_reading
        tables = Report(facts, [self.table, *[self.synthesis] * bool(self.measured)])
        answers = Report({}, [Section("Results", self.findings)])
        basis = evidence(design.target.fabric)
        return self.timing.warning_if_in_doubt + answers + reading + tables + basis

    @property
    def sheet(self) -> list[dict[str, Any]]:
        """One flat row for each point."""
        rows = []
        for point in self.points:
            row = dict.fromkeys(self._varied) | self.options(point)
            row[f"{point.rate.unit.lower()}s_per_second"] = point.per_second
            row |= point.estimate.resources.as_dict() | {"verdict": point.estimate.verdict}
            if host_work_of(point.design):
                row["hardware_share"] = point.estimate.share.value
            if self.measured:
                counted = self.measured[point].as_dict() if point in self.measured else {}
                row |= {f"measured_{kind}": counted.get(kind) for kind in KINDS}
            rows.append(row)
        return rows


def _count_with_error(estimated: Resources, counted: Resources, kind: str) -> str:
    ours, theirs = estimated.as_dict()[kind], counted.as_dict()[kind]
    return f"{theirs:,}" + f" ({relative_error(ours, theirs, 0)})" * (ours != theirs)
