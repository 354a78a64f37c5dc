"""What every kind of board shares: the check of fit, the output folder and the report."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hwgen.bundle.bundle import Bundle
from hwgen.parts import KINDS, Resources
from hwgen.platforms.fit import cost_as_generated
from hwgen.platforms.folder import BoardFolder, EarlierBuild
from hwgen.platforms.known import Board
from hwgen.tools.shell import typed
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section

#: What host code loads into the hardware.
_MODEL_SUFFIXES = ".bin", ".npu"


@dataclass(frozen=True)
class BoardResult:
    folder: Path
    #: Both are None where no tool was run.
    bitstream: Path | None
    fmax_mhz: float | None
    report: Report


@dataclass(frozen=True)
class Request:
    bundle: Bundle
    board: Board
    folder: Path
    #: The bundle's Verilog and memory images, as they were when the work began.
    hardware: Mapping[str, bytes]

    @property
    def regenerate_command(self) -> str:
        source = str(self.bundle.folder)
        return typed("hwgen", "generate", source, "--part", self.board.part.id, "-o", source)

    @cached_property
    def cost(self) -> Resources:
        return cost_as_generated(self.bundle.design, self.board.part)

    def check_fit(self, extra: Resources) -> list[str]:
        """Raise if the design and `extra` do not fit. Otherwise return warnings for the report."""
        design, part = self.bundle.design, self.board.part
        cost = self.cost + extra
        shares = part.shares(cost)
        if shares[kind := max(shares, key=shares.__getitem__)] > 1:
            way_out = "Generate a smaller design, or choose a larger board."
            with suppress(InputError):
                if part.fits(design.replace(part=part).hardware.cost() + extra):
                    way_out = f"It fits if generated for that part: {self.regenerate_command}"
            raise InputError(
                f"{design.top} does not fit the {self.board.name}: it needs "
                f"{cost.as_dict()[kind]:,} {kind.upper()}, and the {part.id} has "
                f"{part.available.as_dict()[kind]:,}.\n{way_out}"
            )
        remarks = []
        if not part.fits(cost):
            kind = part.pressure(cost)[1]
            remarks.append(f"Tight, may not route: {kind.upper()} is at {shares[kind]:.0%}.")
        if design.target.fabric != part.fabric:
            remarks.append(
                f"This Verilog was generated for the {design.target.id}. It computes the same on "
                f"the {part.id}, but may be smaller or faster if generated for it: "
                f"{self.regenerate_command}"
            )
        return remarks

    def with_host_files(self, *suffixes: str) -> Self:
        """The folder gets the weights or image and these files too, to work on another machine."""
        names = [x for x in self.bundle.files if x.endswith((*_MODEL_SUFFIXES, *suffixes))]
        for path in (self.bundle.folder / name for name in names):
            if not path.is_file():
                raise InputError(f"{path} is missing. Generate the bundle again.")
        copies = {name: (self.bundle.folder / name).read_bytes() for name in names}
        return replace(self, hardware={**self.hardware, **copies})

    def files(self, texts: Mapping[str, str]) -> dict[str, bytes]:
        return {**self.hardware, **{name: text.encode() for name, text in texts.items()}}

    def write(
        self, texts: Mapping[str, str], products: Mapping[str, bytes], **facts: Any
    ) -> EarlierBuild:
        folder = BoardFolder(self.folder)
        return folder.write(self.files(texts), products, board=self.board.name, **facts)

    def result(
        self, lines: list[str], amounts: dict[str, Resources], earlier: EarlierBuild, **facts: Any
    ) -> BoardResult:
        board, bitstream = self.board, facts.pop("bitstream", None)
        named = {"board": board.name, "part": board.part.id, "folder": str(self.folder)}
        facts = named | {"bitstream": bitstream and str(bitstream), "fmax_mhz": None} | facts
        facts["kept"] = list(map(str, earlier.kept))
        facts["set_aside"] = list(map(str, earlier.set_aside))
        lines = [lines[0], *earlier.remarks(), *lines[1:]]
        amounts = amounts | {"available": board.part.available}
        rows: list[tuple[str | float, ...]]
        rows = [(name, *amount.as_dict().values()) for name, amount in amounts.items()]
        title = f"{self.bundle.top} on the {board.name} ({board.part.id})"
        section = Section(title, lines, ("", *(kind.upper() for kind in KINDS)), rows)
        return BoardResult(self.folder, bitstream, facts["fmax_mhz"], Report(facts, [section]))
