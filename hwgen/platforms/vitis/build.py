"""`hwgen board` for a card: the kernels, the scripts that link them, and the host program."""

from hwgen.design import floorplan_of
from hwgen.platforms.render import render
from hwgen.platforms.request import BoardResult, Request
from hwgen.platforms.vitis import control, monitor
from hwgen.platforms.vitis.cards import Card
from hwgen.platforms.vitis.host import host_files
from hwgen.platforms.vitis.system import System

#: The most kernel ports on one DDR bank, and on all of an HBM (UG1700).
_MEMORY_PORTS = {"DDR": 15, "HBM": 32}


def _scripts(system: System) -> dict[str, str]:
    templates = {
        "package.tcl": "package.tcl",
        "link.cfg": "link.cfg",
        "Makefile": "kernel.mk",
        "README.md": "kernel.md",
        **({"floorplan.tcl": "floorplan.tcl"} if system.floorplan else {}),
        **({"clocks.tcl": "clocks.tcl"} if system.mmcm_factor else {}),
    }
    values = {"system": system, "kernels": list(system.kernels())}
    values |= {"mover_registers": control.REGISTERS, "monitor_registers": monitor.REGISTERS}
    return {name: render(f"vitis/{template}", **values) for name, template in templates.items()}


def _remarks(request: Request, system: System) -> list[str]:
    design, remarks = request.bundle.design, []
    if slrs := sorted({slr for slr, _ in system.floorplan}):
        remarks.append(f"The link keeps each layer in its SLR: {', '.join(map(str, slrs))}.")
    elif floorplan_of(design):
        remarks.append(
            f"The floorplan is left out, since it is for the {design.target.id}. For one that "
            f"suits this card: {request.regenerate_command}"
        )
    for domain in system.interface.domains:
        source = "comes from an MMCM in the kernel" if domain.in_phase else "is tied to aclk"
        remarks.append(f"{domain.clock} {source}.")
    if (ports := 2 * len(system.movers)) > (most := _MEMORY_PORTS[system.card.memory]):
        remarks.append(
            f"The movers have {ports} memory ports, but Vitis connects {most} to "
            f"{system.all_banks}. Give some another memory in link.cfg, or use an npu."
        )
    return remarks


def for_card(request: Request, card: Card, mhz: float) -> BoardResult:
    if not card.is_embedded:
        # `kernel_frequency` takes whole MHz.
        mhz //= 1
    system = System(request.bundle, card, mhz)
    remarks = _remarks(request, system) + request.check_fit(system.cost())
    texts = system.verilog() | _scripts(system) | host_files(system)
    earlier = request.with_host_files(".h").write(texts, {})
    lines = [
        f"Wrote Vitis kernels at {mhz:g} MHz and their host program to {request.folder}. "
        "README.md there has the commands.",
        "Not run: these files follow AMD's guides, but Vitis has never built them.",
    ]
    amounts = {"design, estimated": request.cost}
    if system.cost().lut:
        amounts["around it, estimated"] = system.cost()
    return request.result(lines + remarks, amounts, earlier, clock_mhz=mhz)
