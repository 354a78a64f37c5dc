"""Compiling a bundle for cocotb, and the command and environment that run the result."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from hwgen.bundle.bundle import Bundle
from hwgen.design import Design, probes_of
from hwgen.design.chains import devices_of
from hwgen.tools import verilator
from hwgen.tools.locate import ICARUS, require
from hwgen.tools.process import execute, verilog_tool_error
from hwgen.util.errors import ToolError
from hwgen.util.progress import progress
from hwgen.verify.checks import watched
from hwgen.verify.reads import ADDRESS, ADVANCE, MEMORY, READ_PORT

#: Unoptimised C++ builds several times faster, and keeps up with cocotb up to this size.
_OPTIMISE_ABOVE_LUTS = 20_000


@dataclass(frozen=True)
class Simulation:
    command: list[str | Path]
    env: dict[str, str]


def cocotb_env(top: str, module: str, results: Path) -> dict[str, str]:
    from cocotb_tools import config
    from find_libpython import find_libpython

    if not (library := find_libpython()):
        raise ToolError(
            f"cocotb needs libpython, which {sys.executable} lacks. Install your system's "
            f"libpython3.{sys.version_info.minor} package, or use a Python built with it."
        )
    return {
        "GPI_USERS": f"{library};{config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": module,
        "COCOTB_RESULTS_FILE": str(results),
        # The drivers would fail on an X without naming the port. The monitor names it.
        "COCOTB_RESOLVE_X": "zeros",
        "COCOTB_ANSI_OUTPUT": "0",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
    }


def on_icarus(bundle: Bundle, scratch: Path, waves: Path | None) -> Simulation:
    from cocotb_tools import config

    icarus = require(ICARUS)
    (scratch / "options").write_text("+timescale+1ns/1ps\n")
    command: list[str | Path] = [icarus.path, "-g2005", "-f", scratch / "options"]
    command += ["-o", scratch / "design.vvp", "-s", bundle.top, *bundle.source_paths()]
    if waves:
        (scratch / "waves.v").write_text(
            "module hwgen$waves; reg [32767:0] file;\n"
            '  initial if ($value$plusargs("waves=%s", file)) begin\n'
            f"    $dumpfile(file); $dumpvars(0, {bundle.top});\n  end\nendmodule\n"
        )
        command += ["-s", "hwgen$waves", scratch / "waves.v"]
    with progress(f"Compiling {bundle.top}"):
        finished = execute(command, env=icarus.env)
    if finished.status:
        raise verilog_tool_error("Icarus", finished.cause, bundle.sources)
    library = config.lib_entry("vpi", "icarus")
    run: list[str | Path] = [
        icarus.path.with_name("vvp"),
        "-n",
        "-m",
        library,
        scratch / "design.vvp",
    ]
    return Simulation([*run, f"+waves={waves}" if waves else "-none"], {})


def _visible_signals(top: str, design: Design) -> str:
    """A Verilator config that exposes what the bench uses. The rest may be optimised away."""
    ports = [pin.name for pin in design.interface().all_pins()]
    lines = [f'public_flat_rw -module "{top}" -var "{port}"' for port in ports]
    probes = probes_of(design)
    signals = *watched(design, probes), *probes.forceable
    read = {(probe.kind, port) for probe in signals for port in probe.ports}
    read |= {(MEMORY, port) for port in (*READ_PORT, ADVANCE) if probes.memories}
    written = {(probe.kind, probe.data) for probe in probes.forceable}
    for access, inner in ("rd", read - written), ("rw", written):
        lines += [f'public_flat_{access} -module "*_{k}*" -var "{v}"' for k, v in sorted(inner)]
    if not all(memory.is_swept for memory in probes.memories):
        # No other kind of module may match: a writable driver would undo each write to an address.
        kinds = (f"{device.top}_{MEMORY}*" for device in devices_of(design))
        lines += [f'public_flat_rw -module "{kind}" -var "{ADDRESS}"' for kind in kinds]
    return "\n".join(["`verilator_config", *lines, ""])


def on_verilator(bundle: Bundle, waves: Path | None, coverage: Path | None) -> Simulation:
    from cocotb_tools import config

    flags = ["--vpi", "--timescale", "1ns/1ps", "--no-timing", "-LDFLAGS", "-lcocotbvpi_verilator"]
    arguments = []
    if waves:
        flags.append("--trace")
        arguments += ["--trace", "--trace-file", str(waves)]
    if coverage:
        flags += ["--coverage-line", "--coverage-toggle"]
        arguments.append(f"+verilator+coverage+file+{coverage}")
    harness = {
        "visible.vlt": _visible_signals(bundle.top, bundle.design),
        "main.cpp": (config.share_dir / "lib" / "verilator" / "verilator.cpp").read_text("utf-8"),
    }
    program = verilator.build(
        bundle.source_paths(),
        bundle.top,
        harness,
        flags=flags,
        libraries=config.libs_dir,
        optimise=bundle.design.hardware.cost().lut > _OPTIMISE_ABOVE_LUTS,
    )
    variable = {"darwin": "DYLD_LIBRARY_PATH", "win32": "PATH"}.get(sys.platform, "LD_LIBRARY_PATH")
    search = filter(None, [str(config.libs_dir), os.environ.get(variable)])
    env = {"COCOTB_TRUST_INERTIAL_WRITES": "1", variable: os.pathsep.join(search)}
    return Simulation([program, *arguments], env)
