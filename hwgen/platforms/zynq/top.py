"""The files of a Zynq board's folder."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from hwgen.bundle.bundle import Bundle
from hwgen.bundle.crossings import max_delays
from hwgen.design import NamesOutputs
from hwgen.host.linker import linked
from hwgen.interface import CLOCK
from hwgen.platforms.board_top import Buildable
from hwgen.platforms.link.protocol import fingerprint, hardware_files
from hwgen.platforms.render import render
from hwgen.platforms.zynq.boards import REFERENCE_MHZ
from hwgen.platforms.zynq.driver.accelerator import Driver
from hwgen.platforms.zynq.driver.device import Device
from hwgen.platforms.zynq.system import LENGTH_BITS, System
from hwgen.tools.shell import typed


@dataclass(frozen=True)
class ZynqTop(Buildable):
    bundle: Bundle
    system: System

    @property
    def mhz(self) -> float:
        return self.system.mhz

    def at(self, mhz: float) -> Self:
        return replace(self, system=replace(self.system, mhz=mhz))

    @property
    def companions(self) -> list[str]:
        return [f"{self.name}.hwh"]

    @property
    def driver(self) -> str:
        return f"{self.bundle.top}_pynq"

    def usage(self, bitstream: Path) -> list[str]:
        return [
            f"Copy {typed(bitstream.parent)} to the board.",
            f"There, as root: python3 {self.driver}.py --input FILE --output FILE",
        ]

    def _render(self, template: str, **values: object) -> str:
        system = self.system
        values |= {"top": self, "system": system, "board": system.board}
        return render(
            f"zynq/{template}", design=self.bundle.top, interface=system.interface, **values
        )

    @cached_property
    def _block_design(self) -> str:
        return self._render("system.tcl", length_bits=LENGTH_BITS)

    @cached_property
    def fingerprint(self) -> int:
        """31 bits that identify the Verilog and the block design."""
        digest = hashlib.sha256(fingerprint(self.bundle) + self._block_design.encode())
        return int.from_bytes(digest.digest()[:4]) >> 1

    def _crossing(self) -> dict[str, str]:
        """The constraints between the two clocks. They cover the wrapper's crossing too."""
        if not (bus_mhz := self.system.bus_mhz):
            return {}
        paths = [(CLOCK, self.system.bus_clock), (self.system.bus_clock, CLOCK)]
        return {f"{self.name}.xdc": max_delays(paths, max(self.mhz, bus_mhz))}

    def _host_code(self) -> dict[str, str]:
        """It is made anew, since older bundles have none."""
        name = f"{self.bundle.top}_host.py"
        return {name: self.bundle.design.host_code()[name]}

    def _driver(self) -> str:
        public = {name for name in (*dir(Driver), *dir(Device)) if not name.startswith("_")}
        return self._render(
            "driver.py",
            body=linked([Driver], public, {}),
            reference_mhz=REFERENCE_MHZ,
            has_model=isinstance(self.bundle.design, NamesOutputs),
        )

    def files(self) -> dict[str, str]:
        sources = [f"{self.name}.v", *(path.name for path in hardware_files(self.bundle))]
        crossing = self._crossing()
        return crossing | {
            f"{self.name}.v": self._render("core.v"),
            "package.tcl": self._render("package.tcl", sources=sources, crossing="".join(crossing)),
            "system.tcl": self._block_design,
            "build.tcl": self._render("build.tcl"),
            f"{self.driver}.py": self._driver(),
            **self._host_code(),
            "README.md": self._render("README.md"),
        }
