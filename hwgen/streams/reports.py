"""What the estimate and the datasheet say about a design's shell."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import get_args

from hwgen.design import Rate
from hwgen.streams.control import ERROR_BIT, RESET_BIT
from hwgen.streams.layout import StreamWidth
from hwgen.streams.plan import ShellPlan
from hwgen.util.reports import Report, Section, cell_text

_FRAMING = {
    "tlast": "a frame",
    "header": "a header, then all packets",
    "marker": "packets, each ended by a beat of all ones",
}


@dataclass(frozen=True)
class BusLoad:
    """How busy the streams are when the design runs at its own rate."""

    plan: ShellPlan
    own: Rate
    #: By stream, the design's beats for one unit of that rate.
    traffic: Mapping[str, float]

    @property
    def shares(self) -> dict[str, float]:
        """Of the bus's cycles. Above 1 the bus is the limit."""
        cycles = self.plan.bus_cycles
        return {name: cycles(name, n) * self.own.per_cycle for name, n in self.traffic.items()}

    @property
    def slowdown(self) -> float:
        return max(1, round(max(self.shares.values()), 9))

    @property
    def rate(self) -> Rate:
        return Rate(self.own.per_cycle / self.slowdown, self.own.unit)

    def _way_out(self) -> str:
        plan, sizes = self.plan, [bits // 8 for bits in get_args(StreamWidth)]
        wider = (replace(plan, bus_bytes=x) for x in sizes if plan.bus_bytes and x > plan.bus_bytes)
        if enough := next((x for x in wider if replace(self, plan=x).slowdown == 1), None):
            return f"--stream-width {8 * (enough.bus_bytes or 0)} keeps up."
        return "Use a faster --bus-clock, or a slower and smaller design."

    def verdict(self, mhz: float) -> str:
        busiest = max(self.shares, key=self.shares.__getitem__)
        name, share = self.plan.core.stream(busiest).name, self.shares[busiest]
        if self.slowdown == 1:
            return f"The bus keeps up: {name} is busy in {share:.0%} of its cycles."
        return (
            f"The bus is the limit: {name} carries {1 / share:.1%} of what the design could take, "
            f"for {cell_text(self.rate.per_cycle * mhz * 1e6)} {self.own.unit}s/s. "
            + self._way_out()
        )

    def _frame_cycles(self, latency: int) -> dict[str, int]:
        """The interval, and a bound on the latency, of a design whose unit is a frame."""
        plan, added = self.plan, {True: 0.0, False: 0.0}
        for bus in plan.core.streams:
            beats = self.traffic[bus.member]
            cycles = plan.latency(bus) + max(plan.bus_cycles(bus.member, beats) - beats, 0)
            added[bus.is_input] = max(added[bus.is_input], cycles)
        interval = ceil(round(1 / self.rate.per_cycle, 6))
        return {"interval": interval, "latency": latency + ceil(sum(added.values()))}

    def amended(self, report: Report, mhz: float) -> Report:
        """The design's own report, with the bus's load and with the cycles at the ports."""
        plan, is_limit = self.plan, self.slowdown > 1
        bus = {
            "stream_width": plan.bus_bytes and 8 * plan.bus_bytes,
            "clock_mhz": mhz * (plan.ratio or 1),
            "load": {plan.core.stream(name).name: share for name, share in self.shares.items()},
            "is_limit": is_limit,
        }
        facts, sections, lines = {**report.facts, "bus": bus}, report.sections, [self.verdict(mhz)]
        if self.own.unit == "frame":
            facts["cycles"] = cycles = self._frame_cycles(facts["cycles"]["latency"])
            facts["fps"] = fps = self.rate.per_cycle * mhz * 1e6
            sections = [replace(section, headline="") for section in sections]
            lines.insert(
                0,
                f"At the ports, a frame every {cycles['interval']:,} cycles: {cell_text(fps)} "
                f"frames/s at {mhz:g} MHz. Latency: at most {cycles['latency']:,} cycles.",
            )
        return Report(
            facts, [*sections, Section("Bus", lines, is_detail=True, headline=" ".join(lines))]
        )


def _packing(plan: ShellPlan) -> Section:
    framings = {layout.framing for layout in plan.layouts}
    lines = [
        "The ports do not carry the beats below as they are, but their values as one dense, "
        "little-endian array, without the spare lanes of a pixel's last beat. tkeep is all ones, "
        "except that a tlast beat may keep only its lowest bytes. Any other tkeep raises error, "
        "and so does a packet that ends inside a beat. An input's bits above its format are "
        "ignored."
    ]
    if "tlast" in framings:
        lines.append(
            "Each output frame is a packet. An input packet may hold any number of whole frames, "
            "with no padding between them."
        )
    if "header" in framings:
        lines.append(
            "A whole product is one packet on each port. An input's first word is a header: its "
            "low 32 bits give the beats from one tlast below to the next. So all tiles of a "
            "product have one size: pad A with rows of zeros."
        )
    if "marker" in framings:
        lines.append(
            "In place of each beat with tlast below stands one of all ones. An input packet may "
            "hold any number of whole steps, and one output packet answers it."
        )
    rows = []
    for bus, layout in zip(plan.core.streams, plan.layouts, strict=True):
        packet = _FRAMING[layout.framing]
        if layout.framing == "tlast":
            packet += f" of {layout.bytes_of(layout.packet):,.0f} bytes"
        elif layout.framing == "header" and not bus.is_input:
            packet = "all packets"
        rows.append((bus.name, bus.about, layout.element.dtype.name, packet))
    return Section("Packed streams", lines, ("Port", "A beat below", "Type", "A transfer"), rows)


def manual(plan: ShellPlan) -> list[Section]:
    sections = [_packing(plan)] if plan.bus_bytes else []
    if block := plan.reset_block:
        text = (
            f"Write {1 << RESET_BIT} to the register at {block.address:#x} to reset the design as "
            "aresetn does, without resetting the register port. The write's response comes when "
            "the reset is over. Stop the DMA first: beats under way are dropped, and an output's "
            f"tvalid falls. Bit {ERROR_BIT} of that register reads as error."
        )
        sections.append(Section("Soft reset", [text]))
    return sections
