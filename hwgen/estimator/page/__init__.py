"""One self-contained web page about a design: no script, and nothing to fetch."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from hwgen.design import stages_of
from hwgen.estimator.evidence import evidence
from hwgen.estimator.exploration import Exploration
from hwgen.estimator.exports import write_text
from hwgen.estimator.fit import Estimate
from hwgen.estimator.formatting import numeric_columns, per_second, percent, scaled
from hwgen.estimator.page import charts, diagram
from hwgen.parts import KINDS, ROUTABLE_SHARE
from hwgen.util.reports import cell_text

#: The colours of the largest blocks. The last is for all the others together.
COLOURS = "#2563a8", "#e08a2e", "#3d9970", "#8e62b5", "#2aa3b8", "#c9566b", "#a39336", "#a9b2bd"


@dataclass(frozen=True)
class _Meter:
    """One resource of the part, as a bar. Lengths are in percent of the bar."""

    kind: str
    text: str
    guidance: float
    capacity: float
    #: Name, colour, length and amount.
    segments: list[tuple[str, str, float, float]]


def _palette(estimate: Estimate) -> dict[str, str]:
    blocks, part = estimate.design.breakdown(), estimate.design.target
    largest = sorted(blocks, key=lambda name: -part.pressure(blocks[name])[0])
    return dict(
        zip(largest, COLOURS if len(blocks) <= len(COLOURS) else COLOURS[:-1], strict=False)
    )


def _meters(estimate: Estimate, palette: dict[str, str]) -> list[_Meter]:
    part, blocks, meters = estimate.design.target, estimate.design.breakdown(), []
    used, room = estimate.resources.as_dict(), part.available.as_dict()
    for kind in KINDS:
        if not (full := max(room[kind], used[kind])):
            continue
        amounts = [(name, colour, blocks[name][kind]) for name, colour in palette.items()]
        rest = sum(cost[kind] for name, cost in blocks.items() if name not in palette)
        amounts.append(("other blocks", COLOURS[-1], rest))
        segments = [(name, colour, 100 * n / full, n) for name, colour, n in amounts if n > 0]
        text = (
            f"{used[kind]:,} of {room[kind]:,} ({percent(part.shares(estimate.resources)[kind])})"
        )
        capacity = 100 * room[kind] / full
        meters.append(
            _Meter(kind.upper(), text, capacity * ROUTABLE_SHARE[kind], capacity, segments)
        )
    return meters


def _bottleneck(estimate: Estimate) -> list[str]:
    design, limit = estimate.design, estimate.limit
    blocks, stages = design.breakdown(), estimate.workload_stages or stages_of(design)
    lines = []
    if stages:
        slowest = max(reversed(stages), key=lambda stage: stage.cycles)
        ties = sum(stage.cycles == slowest.cycles for stage in stages) - 1
        who = f"{slowest.name} and {ties} more take" if ties else f"{slowest.name} takes"
        lines.append(f"Time: {who} longest, {slowest.cycles:,} cycles.")
    else:
        lines.append(
            f"Time: {design.macs_per_cycle:,.0f} MACs a cycle, if the streams do not stall."
        )
    largest = max(blocks, key=lambda name: blocks[name][limit])
    share = blocks[largest][limit] / estimate.resources[limit]
    lines.append(f"Area: {limit.upper()} runs out first, and {largest} takes {share:.0%} of it.")
    return lines


def page(estimate: Estimate, exploration: Exploration) -> str:
    design, palette = estimate.design, _palette(estimate)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"cell": cell_text, "numeric_columns": numeric_columns}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    here = charts.own_point(estimate, exploration)
    details = design.describe() + estimate.workload_report
    return template.render(
        design=design,
        estimate=estimate,
        speed=per_second(here.per_second, here.rate.unit),
        peak=scaled(estimate.peak_tops * 1e12, "OPS"),
        palette=palette,
        other_colour=COLOURS[-1] if len(palette) < len(design.breakdown()) else None,
        meters=_meters(estimate, palette),
        bottleneck=_bottleneck(estimate),
        drawing=diagram.draw(estimate, palette),
        timeline=charts.timeline(estimate),
        roofline=charts.roofline(estimate, exploration),
        trade_off=charts.trade_off(estimate, exploration),
        exploration=exploration,
        placement=estimate.placement.report.sections,
        details=details.sections,
        basis=evidence(design.target.fabric).sections,
    )


def write_page(path: Path, estimate: Estimate, exploration: Exploration) -> None:
    write_text(path, page(estimate, exploration))
