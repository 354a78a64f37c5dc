"""`hwgen synth --liberty`: a bundle's gates, area and critical path in standard cells."""

import shutil
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hwgen.asic.library import Library
from hwgen.asic.mapping import CellNetlist, MemoryUse, map_to_cells
from hwgen.asic.options import CellOptions
from hwgen.asic.timing import CellTiming, time_netlist
from hwgen.bundle.bundle import Bundle
from hwgen.bundle.sdc import sdc_text
from hwgen.design.power_up import setup_notes_of
from hwgen.interface import CLOCK
from hwgen.tools import opensta
from hwgen.util.errors import InputError
from hwgen.util.files import read_text, staged
from hwgen.util.reports import Report, Section
from hwgen.util.scratch import scratch_folder


@dataclass(frozen=True)
class CellResult:
    bundle: Bundle
    library: Library
    netlist: CellNetlist
    timing: CellTiming
    saved: Path | None

    def _area(self, cells: Counter[str]) -> float:
        return round(sum(self.library.cells[name].area * n for name, n in cells.items()), 2)

    @property
    def gates(self) -> int:
        """The number of cells, flip-flops and buffers included."""
        return self.netlist.cells.total()

    @property
    def area_um2(self) -> float:
        """The area of those cells. Macros, wires and the clock tree add to it."""
        return self._area(self.netlist.cells)

    @property
    def period_ns(self) -> float:
        return round(self.timing.paths[CLOCK].period_ns, 4)

    def _memory_facts(self, use: MemoryUse) -> dict[str, Any]:
        module = use.module
        return {
            "module": module.name,
            "kind": "ram" if module.is_writable else "rom",
            "instances": use.instances,
            "words": module.words,
            "width": module.width,
            "write_enables": module.write_enables,
            "latency": module.latency,
            "image": None if module.is_writable else module.image,
            "macro": module.is_macro,
            "area_um2": None if module.is_macro else self._area(use.cells) * use.instances,
        }

    @property
    def _facts(self) -> dict[str, Any]:
        cells, design, timing = self.netlist.cells, self.bundle.design, self.timing
        path, ratios = timing.paths[CLOCK], {d.clock: d.ratio for d in design.interface().domains}
        periods = {clock: round(each.period_ns, 4) for clock, each in timing.paths.items()}
        wanted = {clock: 1000 / (design.clock * ratios.get(clock, 1)) for clock in periods}
        around = {"after_ns": timing.after_macros_ns, "before_ns": timing.before_macros_ns}
        return {
            "tool": "yosys",
            "design": design.summary(),
            "estimated": design.hardware.cost().as_dict(),
            "library": self.library.name,
            "gates": self.gates,
            "flip_flops": sum(n for k, n in cells.items() if self.library.cells[k].is_flip_flop),
            "area_um2": self.area_um2,
            "logic_area_um2": self._area(self.netlist.logic),
            "flip_flop_um2": self.library.flip_flop.area,
            "period_ns": self.period_ns,
            "fmax_mhz": round(1000 / self.period_ns, 1),
            "meets_clock": all(periods[clock] <= wanted[clock] for clock in periods),
            "clocks": periods,
            "critical_path": {
                "from": path.start,
                "to": path.end,
                "steps": [asdict(step) for step in path.steps],
            },
            "memories": list(map(self._memory_facts, self.netlist.memories)),
            "macro_bits": sum(use.module.bits * use.instances for use in self.netlist.macros),
            "macro_paths": {key: ns and round(ns, 4) for key, ns in around.items()},
            "cells": dict(cells.most_common()),
            "notes": timing.warnings + setup_notes_of(design),
        }

    def _summary(self, facts: dict[str, Any]) -> Section:
        verdict = "meets" if facts["meets_clock"] else "misses"
        lines = [
            f"Gates: {self.gates:,} cells of {self.library.name}, {facts['flip_flops']:,} of them "
            "flip-flops.",
            f"Area: {self.area_um2:,.0f} um2, of which {facts['logic_area_um2']:,.0f} is outside "
            "the memories.",
            f"Period: {self.period_ns:.3f} ns ({facts['fmax_mhz']:,g} MHz), which {verdict} the "
            f"design's clock of {self.bundle.design.clock:g} MHz.",
            *(f"Period of {c}: {ns:.3f} ns." for c, ns in facts["clocks"].items() if c != CLOCK),
            f"Not counted: {facts['macro_bits']:,} bits of memory macros, wires and the clock tree."
            if facts["macro_bits"]
            else "Not counted: wires and the clock tree.",
            *facts["notes"],
        ]
        if free := [name for name in self.netlist.cells if not self.library.cells[name].area]:
            lines.append(f"The library gives no area for {', '.join(free)}.")
        lines += [f"Wrote {self.saved}."] * bool(self.saved)
        return Section("Standard cells", lines)

    @staticmethod
    def _memories(facts: dict[str, Any]) -> Section:
        lines = ["Each is a module of its own, which a wrapper around a macro can replace."]
        after, before = (facts["macro_paths"][key] or 0 for key in ("after_ns", "before_ns"))
        if facts["macro_bits"]:
            lines.append(
                f"Macros are timed as ideal. Their access time adds to a path of {after:.3f} ns, "
                f"and their setup time to one of {before:.3f} ns."
            )
        keys = "module", "instances", "words", "width", "latency"
        rows = [
            (*(each[key] for key in keys), "macro" if each["macro"] else round(each["area_um2"]))
            for each in facts["memories"]
        ]
        return Section("Memories", lines, (*map(str.capitalize, keys), "Area, um2"), rows)

    @property
    def _critical_path(self) -> Section:
        path = self.timing.paths[CLOCK]
        lines = [f"From {path.start} to {path.end}: {path.ns:.3f} ns, with the setup time."]
        rows = [(step.pin, step.cell, step.delay_ns, step.arrival_ns) for step in path.steps]
        header, brief = ("Pin", "Cell", "Delay, ns", "Arrival, ns"), Section("Critical path", lines)
        return Section(brief.title, lines, header, rows, brief)

    @property
    def report(self) -> Report:
        facts = self._facts
        memories = [self._memories(facts)] if self.netlist.memories else []
        return Report(facts, [self._summary(facts), self._critical_path, *memories])


def _check_output(output: Path, bundle: Bundle) -> None:
    if output.suffix != ".v" or output.is_dir():
        raise InputError(f"the netlist cannot go to {output}. Name a .v file.")
    # The manifest has the files of a chain's other devices too.
    if output.resolve() in {
        (bundle.folder / name).resolve() for name in bundle.manifest["sources"]
    }:
        raise InputError(f"{output} is the bundle's own Verilog. Name another file.")


def synth_cells(bundle: Bundle, options: CellOptions, output: Path | None) -> CellResult:
    if output:
        _check_output(output, bundle)
    library, sdc = options.library, bundle.folder / f"{bundle.top}.sdc"
    opensta.require()
    # Older bundles have no SDC.
    constraints = read_text(sdc) if sdc.exists() else sdc_text(bundle.design)
    with scratch_folder() as scratch:
        netlist = map_to_cells(bundle, options, scratch)
        timing = time_netlist(netlist, library, bundle.design.interface(), constraints)
        if output:
            with staged(output) as copy:
                shutil.move(netlist.path, copy)
    return CellResult(bundle, library, netlist, timing, output)
