"""The XRT host program. The bundle's own C code lays out the data, and this moves it."""

from importlib.resources import files

from hwgen.platforms.render import render
from hwgen.platforms.vitis import control, monitor
from hwgen.platforms.vitis.system import System

#: A hyphen keeps these names apart from those of a bundle's headers.
_LIBRARY = "xrt-card.h", "xrt-mover.h", "npy-file.h", "host-program.h"


def host_files(system: System) -> dict[str, str]:
    design, top, folder = system.bundle.design, system.bundle.top, files(__package__) / "runtime"
    values = {"system": system, "design": design, "top": top, "TOP": top.upper()}
    values |= {"mover": control.REGISTERS, "monitor": monitor.REGISTERS}
    # All families with streams have one C interface. Each of the others has its own.
    program = "streams" if system.interface.streams else design.family
    texts = {
        "host.cpp": render(f"vitis/host_{program}.cpp", **values),
        "xrt-kernels.h": render("vitis/kernels.h", **values),
        **{name: (folder / name).read_text("utf-8") for name in _LIBRARY},
    }
    # A bundle of the first release has no such header.
    if program == "streams" and f"{top}_host.h" not in system.bundle.files:
        texts |= {name: text for name, text in design.host_code().items() if name.endswith(".h")}
    return texts
