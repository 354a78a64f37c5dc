"""The files of a SoC: those that LiteX starts from, and those that it makes of them."""

import json
import re
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files
from importlib.util import find_spec
from typing import Self

from hwgen.bundle.bundle import Bundle
from hwgen.design import Embeddable
from hwgen.interface.cpu import CALL_RESULTS
from hwgen.parts import Resources
from hwgen.platforms.board_top import BoardTop
from hwgen.platforms.link import protocol as link
from hwgen.platforms.litex import protocol
from hwgen.platforms.litex.boards import SOC_BOARDS
from hwgen.platforms.render import render
from hwgen.platforms.serial_boards import SerialBoard
from hwgen.tools import riscv
from hwgen.tools.process import execute
from hwgen.util.errors import InputError, ToolError
from hwgen.util.files import read_text
from hwgen.util.progress import progress
from hwgen.util.scratch import scratch_folder

_SCRIPTS = "soc.py", "accelerator.py"
_PACKAGES = "litex", "litedram", "liteeth", "litex_boards", "migen", "pythondata_cpu_vexriscv"
_BRAM36_WORDS = 1024
_CPU = "VexRiscv.v"
_ERROR = "[Ee]rror:|undefined reference|will not fit"


def embeddable(bundle: Bundle) -> Embeddable:
    design = bundle.design
    if not isinstance(design, Embeddable):
        raise InputError(
            f"a {design.family} design uses no memory, so it needs no SoC. Leave that option out, "
            "or generate an npu or a gemm."
        )
    if domains := design.interface().domains:
        raise InputError(
            f"this design needs a second clock, {domains[0].clock}, which the SoC lacks. "
            "Generate it without --double-pump."
        )
    return design


@dataclass(frozen=True)
class SocTop(BoardTop):
    bundle: Bundle
    board: SerialBoard
    clock_mhz: int
    baud: int
    #: Whether a model stands in for the DRAM, with the SoC's clock as a port.
    is_simulated: bool = False

    def __post_init__(self) -> None:
        embeddable(self.bundle)
        super().__post_init__()

    @property
    def mhz(self) -> int:
        return self.clock_mhz

    def at(self, mhz: float) -> Self:
        return replace(self, clock_mhz=SOC_BOARDS[self.board.name].clock_for(mhz))

    @property
    def sources(self) -> list[str]:
        return [f"{self.name}.v", _CPU, *self.bundle.sources]

    def _inputs(self) -> dict[str, str]:
        """What soc.py reads. With these, the folder can be made again without hwgen."""
        bundle, soc = self.bundle, SOC_BOARDS[self.board.name]
        values = {"link": link, "protocol": protocol, "results": CALL_RESULTS}
        values |= {"design": bundle.top, "board": self.board}
        main = render("firmware.c", fingerprint=protocol.fingerprint(bundle), **values)
        # The headers are written afresh, since an older bundle's have no cache hooks.
        programs = {f"{bundle.top}_firmware.c": main} | embeddable(bundle).firmware_sources()
        config = {
            "name": self.name,
            "target": soc.target,
            "target_options": dict(soc.options),
            "is_simulated": self.is_simulated,
            "clock_hz": self.mhz * 10**6,
            "baud": self.baud,
            "uart_fifo_bytes": protocol.UART_FIFO_BYTES,
            "toolchain": riscv.require(),
            "firmware": [name for name in programs if name.endswith(".c")],
            "top": bundle.top,
            "ports": bundle.manifest["ports"],
        }
        scripts = {x: (files(__package__) / "project" / x).read_text("utf-8") for x in _SCRIPTS}
        return scripts | programs | {"soc.json": json.dumps(config, indent=2) + "\n"}

    @cached_property
    def generated(self) -> dict[str, str]:
        """The inputs, and what LiteX makes of them."""
        if not all(map(find_spec, _PACKAGES)):
            raise ToolError("a SoC needs LiteX. Run: pip install 'hwgen[soc]'")
        with progress("Generating the SoC and its firmware"), scratch_folder() as folder:
            for name, text in self._inputs().items():
                (folder / name).write_bytes(text.encode())
            # LiteX changes the working folder and the logging, so it gets a process of its own.
            finished = execute([sys.executable, "-B", "-Xutf8", "soc.py"], cwd=folder, name="LiteX")
            if finished.status:
                raise ToolError(f"LiteX failed: {_cause(finished.lines) or finished.cause}")
            return {x.name: read_text(x) for x in sorted(folder.iterdir()) if x.is_file()}

    def cost(self) -> Resources:
        """All but the design. A ROM may take a power of two of words."""
        roms = (text.split() for name, text in self.generated.items() if name.endswith("rom.mem"))
        words = sum(1 << (len(rom) - 1).bit_length() for rom in roms)
        return SOC_BOARDS[self.board.name].cost + Resources(bram36=round(words / _BRAM36_WORDS))

    def files(self) -> dict[str, str]:
        # LiteX writes an empty image for each RAM.
        names = [*(name for name, text in self.generated.items() if text), *self.bundle.files]
        images = [name for name in names if name.endswith(".mem")]
        scripts, commands = self.build_scripts(images, is_project=True)
        values = {"top": self, "design": self.bundle.top, "board": self.board}
        readme = render("soc.md", commands=commands, **values)
        return self.generated | scripts | {"README.md": readme}


def _cause(lines: list[str]) -> str | None:
    """The first error of the compiler, the linker or Python. LiteX's log has that word too."""
    marked = (line.strip()[:300] for line in lines if re.search(_ERROR, line))
    return next(marked, None)
