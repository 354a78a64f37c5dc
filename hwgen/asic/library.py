"""A standard-cell library, from one or several Liberty files."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from math import isfinite
from pathlib import Path

from hwgen.asic.liberty import Group, read_liberty, write_liberty
from hwgen.util.errors import InputError
from hwgen.util.progress import progress

#: One Liberty file, or several.
Files = str | Path | Sequence[str | Path]

#: Power, noise and current-source models fill most of a file, and older tools fail on some.
#: Wire loads go too, so that every library is timed alike.
_UNUSED = re.compile(
    r"(internal|leakage)_power|(default_)?wire_load.*|.*ccsn?_.*|(output|dynamic|leakage)_current.*"
    r"|receiver_capacitance.*|ecsm_.*|ocv_.*|normalized_driver_waveform|driver_waveform.*"
)
#: A cell with one of these attributes is not for ordinary logic.
_RESERVED = (
    "dont_use",
    "always_on",
    "is_isolation_cell",
    "is_level_shifter",
    "is_macro_cell",
    "pad_cell",
)
_FEMTOFARADS = {"ff": 1, "pf": 1e3}
#: Each output drives this many inputs of the library's usual inverter.
_FAN_OUT = 4


@dataclass(frozen=True)
class Cell:
    group: Group
    #: The file's unit of capacitance, in fF.
    unit_ff: float

    @property
    def name(self) -> str:
        return self.group.name

    def _number(self, group: Group, key: str) -> float:
        try:
            if isfinite(number := float(group.get(key) or 0)) and number >= 0:
                return number
        except ValueError:
            pass
        raise InputError(f"cell {self.name} has {key} {group.get(key)!r:.40}. Make it a number.")

    @cached_property
    def area(self) -> float:
        return self._number(self.group, "area")

    def pins(self, direction: str) -> list[Group]:
        return [pin for pin in self.group.each("pin") if pin.get("direction") == direction]

    @property
    def input_ff(self) -> float:
        return self.unit_ff * sum(self._number(pin, "capacitance") for pin in self.pins("input"))

    @property
    def is_flip_flop(self) -> bool:
        return bool(self.group.each("ff"))

    @property
    def is_modelled(self) -> bool:
        """Whether the library says what each output does, as it does not for an SRAM."""
        outputs = self.pins("output")
        return bool(outputs) and all(pin.get("function") for pin in outputs)

    @property
    def table_points(self) -> int:
        """The length of the shorter side of its smallest delay table."""
        arcs = (arc for pin in self.pins("output") for arc in pin.each("timing"))
        tables = (table.get("values") for arc in arcs for table in arc.each("cell_rise"))
        shapes = [(t.count('"') // 2 or 1, t.count(",") + 1) for t in tables]
        return min((min(rows, values // rows) for rows, values in shapes), default=0)

    def output(self, function: str) -> str | None:
        """The pin whose function matches this pattern, once spaces and brackets are gone."""
        for pin in self.pins("output"):
            plain = re.sub(r"[\s()]", "", pin.get("function"))
            if re.fullmatch(function, plain) and not pin.get("three_state"):
                return pin.name
        return None

    def has_one_input(self, function: str) -> bool:
        is_simple = len(self.pins("input")) == len(self.pins("output")) == 1
        return is_simple and bool(self.output(function))


def _pruned(group: Group) -> Group:
    attributes = [pair for pair in group.attributes if not _UNUSED.fullmatch(pair[0])]
    groups = [_pruned(inner) for inner in group.groups if not _UNUSED.fullmatch(inner.kind)]
    return replace(group, attributes=attributes, groups=groups)


def _with_templates(group: Group, names: Mapping[str, str]) -> Group:
    """The group with its tables' templates renamed."""
    is_table = group.kind == "lu_table_template" or bool(group.get("values"))
    arguments = names.get(group.name, group.arguments) if is_table else group.arguments
    return replace(
        group, arguments=arguments, groups=[_with_templates(g, names) for g in group.groups]
    )


def _unit_ff(library: Group, path: Path) -> float:
    if (model := library.get("delay_model")) != "table_lookup":
        raise InputError(
            f"{path} has the delay model {model or 'generic_cmos'!r:.40}. Give the library's "
            "table_lookup (NLDM) version."
        )
    unit = library.get("capacitive_load_unit").lower()
    if not (found := re.fullmatch(r'\(\s*(\d+\.?\d*|\.\d+)\s*,\s*"?([fp]f)"?\s*\)', unit)):
        raise InputError(f"{path} needs a capacitive_load_unit, such as (1, pf) or (1, ff).")
    return float(found[1]) * _FEMTOFARADS[found[2]]


def _spelling(library: Group, unit: str) -> str:
    """The unit without the ways in which files differ: `(1.0, "pF")` is `(1,pf)`."""
    return re.sub(r'\.0*\b|[\s"]', "", library.get(unit).lower())


class Library:
    """The cells of all files, and those of them that synthesis may use. Refuses too few."""

    def __init__(self, files: Files, dont_use: Sequence[str] = ()) -> None:
        given = [files] if isinstance(files, str | Path) else files
        self.paths = list(dict.fromkeys(map(Path, given)))
        with progress("Reading the library"):
            self._groups = [_pruned(read_liberty(path)) for path in self.paths]
        self.cells: dict[str, Cell] = {}
        for path, group in zip(self.paths, self._groups, strict=True):
            self._add_cells(group, path)
        self.dont_use = [dont_use] if isinstance(dont_use, str) else dont_use
        self.usable = self._usable(self.dont_use)

        self.flip_flop = self._smallest_first("flip-flop", lambda cell: cell.is_flip_flop)[0]
        # ABC needs these, and would fail without saying why.
        self._smallest_first("buffer", lambda cell: cell.has_one_input(r"[A-Za-z]\w*"))
        self._smallest_first("gate", lambda c: len(c.pins("input")) == 2 and not c.is_flip_flop)
        inverters = self._smallest_first("inverter", lambda c: c.has_one_input(r"!\w+|\w+'"))
        #: What drives each input: the second weakest inverter is about as strong as a flip-flop.
        self.driver = sorted(inverters, key=lambda cell: cell.input_ff)[:2][-1]
        if not self.driver.table_points:
            raise InputError(f"{self.name} gives no delay for {self.driver.name}. Add its timing.")
        self.load_ff = _FAN_OUT * inverters[0].input_ff

    def _add_cells(self, library: Group, path: Path) -> None:
        unit_ff = _unit_ff(library, path)
        for cell in (Cell(group, unit_ff) for group in library.each("cell")):
            # These names go into scripts.
            for name in (cell.name, *(pin.name for pin in cell.pins("output"))):
                if not re.fullmatch(r"\w+", name, re.ASCII):
                    raise InputError(
                        f"{path} has the name {name!r:.60} in a cell. Use letters, digits and _."
                    )
            if self.cells.setdefault(cell.name, cell) is not cell:
                raise InputError(f"cell {cell.name} comes again in {path}. Give one corner only.")

    def _usable(self, dont_use: Sequence[str]) -> dict[str, Cell]:
        for pattern in dont_use:
            if not any(fnmatchcase(name, pattern) for name in self.cells):
                raise InputError(f"--dont-use {pattern!r:.60} matches no cell. Leave it out.")
        return {
            name: cell
            for name, cell in self.cells.items()
            if cell.is_modelled
            and not any(cell.group.get(key).lower() == "true" for key in _RESERVED)
            and not any(fnmatchcase(name, pattern) for pattern in dont_use)
        }

    def _smallest_first(self, kind: str, test: Callable[[Cell], bool]) -> list[Cell]:
        if not (cells := sorted(filter(test, self.usable.values()), key=lambda cell: cell.area)):
            raise InputError(
                f"{self.name} has no {kind} that may be used. If the library comes in several "
                "files, give --liberty for each."
            )
        if not cells[-1].area:
            raise InputError(f"{self.name} gives no area for any {kind}. Add that to its cells.")
        return cells

    @property
    def name(self) -> str:
        return ", ".join(group.name for group in self._groups)

    def tie(self, level: int) -> tuple[str, str] | None:
        """The cell and the pin that give a constant, if the library has them."""
        ties = (cell for cell in self.usable.values() if not cell.pins("input"))
        return next(((cell.name, pin) for cell in ties if (pin := cell.output(str(level)))), None)

    def write(self, folder: Path, stem: str, cells: Iterable[str]) -> list[str]:
        """Write Liberty files with only these cells, each in its own units. Returns their names."""
        parts = enumerate(self._parts(cells))
        return [write_liberty(part, folder / f"{stem}{index}.lib") for index, part in parts]

    def write_usable(self, path: Path) -> str:
        """Write the usable cells as one file: ABC would drop a file of only inverters."""
        parts, groups = self._parts(self.usable), list[Group]()
        for index, part in enumerate(parts):
            for unit in ("time_unit", "capacitive_load_unit"):
                if _spelling(part, unit) != _spelling(parts[0], unit):
                    raise InputError(
                        f"{parts[0].name} and {part.name} differ in {unit}. Give standard cells "
                        "from one library."
                    )
            names = {each.name: f"t{index}_{each.name}" for each in part.each("lu_table_template")}
            renamed = _with_templates(part, names)
            groups += renamed.each("lu_table_template") + renamed.each("cell")
        groups.sort(key=lambda group: group.kind == "cell")
        return write_liberty(replace(parts[0], groups=groups), path)

    def _parts(self, cells: Iterable[str]) -> list[Group]:
        wanted = set(cells)
        parts = (
            replace(part, groups=[g for g in part.groups if g.kind != "cell" or g.name in wanted])
            for part in self._groups
        )
        return [part for part in parts if part.each("cell")]
