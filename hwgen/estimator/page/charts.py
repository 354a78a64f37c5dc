"""The roofline, the trade-off curve and the timeline, as SVG to put in a page."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hwgen.design import stages_of, timeline_of
from hwgen.estimator.exploration import Exploration
from hwgen.estimator.fit import Estimate
from hwgen.estimator.formatting import number, scaled
from hwgen.estimator.page.diagram import port_bits
from hwgen.estimator.search import Point
from hwgen.parts import KINDS, ROUTABLE_SHARE

_INK, _FAINT, _BLUE, _RED = "#1c2530", "#7b8694", "#2563a8", "#c0392b"
_PALE = "#edf0f3"
#: In the timeline: the height of a lane that is always busy, and the end of a name that is shown.
_LANE, _NAME_LETTERS = 0.9, 18
#: The shares of the whole time from which a layer gets a dividing line, and its name.
_NARROWEST_DIVIDED, _NARROWEST_NAMED = 0.003, 0.016
_KIND_COLOURS = dict(zip(KINDS, (_BLUE, "#2aa3b8", "#e08a2e", "#3d9970", "#8e62b5"), strict=True))
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _FAINT,
    "axes.grid": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
}


def _ticks(axis: matplotlib.axis.Axis, text: Callable[[float], str]) -> None:
    low, high = axis.get_view_interval()
    steps = range(1, 10) if high < 5 * low else (1, 2, 5) if high < 100 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_minor_formatter(NullFormatter())


@contextmanager
def _chart(name: str, svg: io.StringIO, scale: str = "log") -> Iterator[Axes]:
    with matplotlib.rc_context({**_STYLE, "svg.hashsalt": name}):
        figure = Figure((9.6, 3.9), layout="constrained")
        yield figure.add_subplot(xscale=scale, yscale=scale)
        figure.legend(loc="outside right upper")
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )


def _inline(svg: io.StringIO) -> Markup:
    """The <svg> element alone. It is safe as markup, since matplotlib escapes all text."""
    return Markup("<svg" + svg.getvalue().partition("<svg")[2])


def own_point(estimate: Estimate, exploration: Exploration) -> Point:
    return Point(estimate.design, exploration.points[0].workload, estimate.timing.mhz)


def _operating_points(estimate: Estimate, ports: float) -> list[tuple[float, float]]:
    """Operations per byte and per cycle: for the whole design, then for layers that share it."""
    design = estimate.design
    if traffic := estimate.workload_bytes or [each.moved_bytes for each in timeline_of(design)]:
        pairs = zip(estimate.workload_stages or stages_of(design), traffic, strict=True)
        layers = [(2 * stage.macs, moved, stage.cycles) for stage, moved in pairs]
        whole = [sum(amounts) for amounts in zip(*layers, strict=True)]
        shown = whole, *filter(all, layers)
        return [(ops / moved, ops / cycles) for ops, moved, cycles in shown]
    if own := stages_of(design):
        ops, moved = 2 * sum(s.macs for s in own), (own[0].input_bits + own[-1].output_bits) / 8
        return [(ops / moved, ops * design.rate().per_cycle)]
    return [(2 * design.macs_per_cycle / ports, 2 * design.macs_per_cycle)]


def roofline(estimate: Estimate, exploration: Exploration) -> Markup | None:
    """None for a design that multiplies nothing."""
    design, hertz = estimate.design, estimate.design.clock * 1e6
    ports = sum(bits for *_, bits in port_bits(estimate)) / 8
    points = [(x, y * hertz) for x, y in _operating_points(estimate, ports)]
    peak, bandwidth = 2 * design.macs_per_cycle * hertz, ports * hertz
    if not (peak and points[0][1]):
        return None
    reach = [peak / bandwidth, *(x for x, _ in points)]
    left, right = min(reach) / 10, max(reach) * 10
    with _chart("roofline", svg := io.StringIO()) as axes:
        roof = [left * bandwidth, peak, peak]
        about = f"Roof: {scaled(peak, 'OPS')} peak,\n{scaled(bandwidth, 'B/s')} on all ports"
        axes.plot([left, peak / bandwidth, right], roof, color=_INK, label=about)
        best = exploration.largest
        if best and (most := 2 * best.design.macs_per_cycle * hertz) > 1.01 * peak:
            about = f"Fastest that fits:\n{scaled(most, 'OPS')} peak"
            axes.axhline(most, color=_FAINT, linestyle="--", linewidth=1, label=about)
        if layers := points[1:]:
            axes.plot(*zip(*layers, strict=True), "o", color=_BLUE, alpha=0.5, label="Each layer")
        about = f"This design: {scaled(points[0][1], 'OPS')}"
        axes.plot(*points[0], "D", color=_RED, markersize=8, label=about)
        axes.set(xlim=(left, right), ylim=(None, axes.get_ylim()[1] * 1.5))
        axes.set(xlabel="Operations per byte through the ports", ylabel="Operations a second")
        _ticks(axes.xaxis, number)
        _ticks(axes.yaxis, lambda value: scaled(value, ""))
    return _inline(svg)


def trade_off(estimate: Estimate, exploration: Exploration) -> Markup:
    part, points, here = (
        estimate.design.target,
        exploration.points,
        own_point(estimate, exploration),
    )
    with _chart("trade-off", svg := io.StringIO()) as axes:
        for kind in (kind for kind in KINDS if part.available[kind]):
            room, colour = part.available[kind] * ROUTABLE_SHARE[kind] / 100, _KIND_COLOURS[kind]
            loads = [point.estimate.resources[kind] / room or float("nan") for point in points]
            if any(point.estimate.resources[kind] for point in points):
                rates = [point.per_second for point in points]
                axes.plot(rates, loads, "o-", color=colour, markersize=3.5, label=kind.upper())
            for point, counted in exploration.measured.items():
                axes.plot(point.per_second, counted[kind] / room or float("nan"), "x", color=colour)
        if exploration.measured:
            axes.plot([], [], "x", color=_INK, label=f"Counted by {str(exploration.tool).title()}")
        axes.axhline(100, color=_INK, linewidth=1, label="Routing limit")
        axes.axvline(here.per_second, color=_RED, linestyle=":", label="This design")
        axes.set(xlabel=f"{here.rate.unit[0].upper()}{here.rate.unit[1:]}s a second")
        axes.set(ylabel="Utilization, in % of the routing limit")
        _ticks(axes.xaxis, lambda value: scaled(value, "") if value >= 1 else number(value))
        _ticks(axes.yaxis, lambda value: f"{number(value)}%")
    return _inline(svg)


def _shortened(name: str) -> str:
    """The last whole words of a long name."""
    if len(name) <= _NAME_LETTERS:
        return name
    end = name[-_NAME_LETTERS:]
    return "…" + (end.partition("_")[2] or end)


def timeline(estimate: Estimate) -> Markup | None:
    """A lane for each unit, with a bar for each layer. None unless layers take turns."""
    if not (periods := timeline_of(estimate.design)):
        return None
    units, total = list(periods[0].busy)[::-1], sum(period.cycles for period in periods)
    with _chart("timeline", svg := io.StringIO(), "linear") as axes:
        for lane, unit in enumerate(units):
            axes.bar(0, _LANE, total, lane, align="edge", color=_PALE)
            for is_limit, colour in (True, _RED), (False, _BLUE):
                own = [period for period in periods if (period.limit == unit) == is_limit]
                starts, widths = [p.start for p in own], [p.cycles for p in own]
                heights = [_LANE * period.busy[unit] for period in own]
                axes.bar(starts, heights, widths, lane, align="edge", color=colour)
        ends = [period.start for period in periods if period.cycles > total * _NARROWEST_DIVIDED]
        axes.vlines(ends, 0, len(units), color="white", linewidth=0.6)
        named = [period for period in periods if period.cycles > total * _NARROWEST_NAMED]
        axes.secondary_xaxis("top").set_ticks(
            [period.start + period.cycles / 2 for period in named],
            [_shortened(period.name) for period in named],
            rotation=90,
            fontsize=8,
        )
        axes.fill([], [], color=_RED, label="Busy, and limits\nthe layer")
        axes.fill([], [], color=_BLUE, label="Busy")
        axes.set_yticks([lane + _LANE / 2 for lane in range(len(units))], units)
        axes.set(xlim=(0, total), ylim=(0, len(units) - 1 + _LANE), xlabel="Cycles")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        axes.grid(False)
    return _inline(svg)
