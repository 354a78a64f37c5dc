"""Whether a bundle's design file still describes the Verilog beside it."""

from collections.abc import Mapping
from math import isclose
from numbers import Real
from pathlib import Path

from hwgen import catalog
from hwgen.bundle.bundle import MANIFEST, Bundle
from hwgen.design import Design
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section

#: The files that the hardware is read from, or derived from again. With a damaged `choices.json`
#: a design makes its choices anew, and they may differ from those in the Verilog.
_DEFINING = ".v", ".mem", ".npz", ".npu", "choices.json"
#: By how much these estimates of the same hardware may differ between releases.
_DRIFT = {"lut": 0.15, "ff": 0.15}


def edits_report(source: str | Path) -> Report:
    """For a bundle or its design file: `matches_verilog`, and what differs. Otherwise empty."""
    source = Path(source)
    folder = source.parent if source.name == catalog.DESIGN_FILE else source
    try:
        bundle = Bundle.open(folder)
    except InputError:
        return Report()
    differences = changed_options(bundle) + _changed_files(bundle)
    facts = {"matches_verilog": not differences, "differences": differences}
    if not differences:
        return Report(facts)
    lines = [
        *differences,
        f"Estimates and the golden model follow {catalog.DESIGN_FILE} as it is now. To make the "
        f"Verilog match, run `hwgen generate {folder} -o {folder}`.",
    ]
    return Report(facts, [Section("Warning: the bundle's Verilog is not this design", lines)])


def explained(failure: str, bundle: Bundle) -> str:
    """A failed check's message, after any edit to the bundle that may be its cause."""
    return " ".join([*changed_options(bundle), *_changed_files(bundle), failure])


def check_same_hardware(bundle: Bundle) -> None:
    """Refuse a bundle whose design file was edited to give other hardware than its Verilog."""
    path, recorded = bundle.folder / catalog.DESIGN_FILE, bundle.manifest.get("design")
    if not (isinstance(recorded, dict) and (changes := changed_options(bundle))):
        return
    built = catalog.from_table(recorded, path)
    if (built.top, built.hardware) != (bundle.design.top, bundle.design.hardware):
        again = f"hwgen generate {bundle.folder} -o {bundle.folder}"
        raise InputError(f"{' '.join(changes)} Undo the edit, or run `{again}`.")


def _changed_files(bundle: Bundle) -> list[str]:
    names = [name for name in bundle.files if name.endswith(_DEFINING)]
    return [f"{name} was changed or removed." for name in names if bundle.is_edited(name)]


def changed_options(bundle: Bundle) -> list[str]:
    """A line for each option that differs from what the Verilog was generated with."""
    path, recorded = bundle.folder / catalog.DESIGN_FILE, bundle.manifest.get("design")
    if not isinstance(recorded, dict):
        return _changed_figures(bundle, catalog.load(path))
    if not bundle.is_edited(path.name):
        return []
    # Both are loaded as designs, so that another spelling or an explicit default is no change.
    designs = catalog.load(path), catalog.from_table(recorded, path)
    now, then = map(catalog.design_table, designs)
    changes = [
        f"{key} is {now.get(key, 'not set')} in {path.name}, but was {then.get(key, 'not set')} "
        "for the Verilog."
        for key in now | then
        if now.get(key) != then.get(key)
    ]
    if not changes and (key := designs[0].file_option):
        files = [getattr(design, key) for design in designs]
        changes += [f"{key} names another file in {path.name}."] * (files[0] != files[1])
    return changes


def _is_near(recorded: object, counts: Mapping[str, float]) -> bool:
    return isinstance(recorded, dict) and all(
        isinstance(then := recorded.get(kind), Real)
        and isclose(then, now, rel_tol=_DRIFT.get(kind, 0))
        for kind, now in counts.items()
    )


def _changed_figures(bundle: Bundle, design: Design) -> list[str]:
    """An older manifest records no options, so compare its part, ports and resources instead."""
    now = {"family": design.family, "top": design.top, "part": str(design.part)}
    changes = [
        f"{key} is {value} by {catalog.DESIGN_FILE}, but {bundle.manifest.get(key)} in {MANIFEST}."
        for key, value in (now | {"clock_mhz": design.clock}).items()
        if value != bundle.manifest.get(key)
    ]
    if not bundle.has_ports_of(design):
        changes.append(f"{catalog.DESIGN_FILE} gives other ports than the Verilog has.")
    recorded = bundle.manifest.get("estimate")
    resources = recorded.get("resources") if isinstance(recorded, dict) else None
    if not changes and not _is_near(resources, design.hardware.cost().as_dict()):
        changes.append(
            f"{MANIFEST} records other resources: {catalog.DESIGN_FILE} was edited, or an older "
            "hwgen built this design differently."
        )
    return changes
