"""`hwgen sim`: the cocotb bench on a bundle's Verilog."""

import secrets
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from hwgen.asic.library import Files
from hwgen.asic.options import CellOptions, cell_options
from hwgen.bundle.bundle import Bundle
from hwgen.design import Design, Programmable
from hwgen.design.power_up import setup_notes_of
from hwgen.interface import Job, Transfer
from hwgen.tools.locate import ICARUS, VERILATOR, find
from hwgen.tools.process import execute
from hwgen.util.errors import CheckError, HwgenError, InputError, ToolError, unknown
from hwgen.util.files import staged
from hwgen.util.progress import progress
from hwgen.util.scratch import scratch_folder
from hwgen.verify.cell_netlist import in_cells
from hwgen.verify.checks import Check, plan
from hwgen.verify.coverage import Coverage
from hwgen.verify.images import ImageCheck
from hwgen.verify.instruments import buffer_rate, instrumented
from hwgen.verify.netlist import synthesized
from hwgen.verify.power_up import random_control, random_state
from hwgen.verify.reads import Reads
from hwgen.verify.sim_result import IMAGES, PROGRAM, READS, SimResult
from hwgen.verify.simulators import Simulation, cocotb_env, on_icarus, on_verilator

SIMULATORS = ("icarus", "verilator")
#: Above this product of cells and a job's cycles, Verilator's speed repays its build time.
_ICARUS_WORK_LIMIT = 2_000_000
RESULTS_FILE, READS_FILE = "results.xml", "reads.json"
#: The most changed images that a failure names.
_MOST_NAMED = 20


def _input_beats(job: Job) -> int:
    transfers = (step for step in job.steps if isinstance(step, Transfer))
    return sum(len(beats) for step in transfers for beats in step.send.values())


def _default_simulator(design: Design, checks: Sequence[Check]) -> str:
    """Icarus, which detects X values, unless it would be slow or is missing."""
    is_small = False
    if checks[0].cases:
        job, cost = design.job(checks[0].cases[0]), design.hardware.cost()
        swept = sum(_input_beats(design.job(check.cases[0])) for check in checks if check.sweep)
        work = max(cost.ff * (job.timeout + _input_beats(job)), cost.lut * swept)
        is_small = work <= _ICARUS_WORK_LIMIT
    return "icarus" if (is_small and find(ICARUS)) or not find(VERILATOR) else "verilator"


def read_faults(results: Path) -> list[str | None]:
    """Each finished test's failure, or None. cocotb's exit status does not report failures."""
    try:
        tests = ElementTree.parse(results).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return []
    failures = [
        next((e for e in test if e.tag in ("failure", "error", "skipped")), None) for test in tests
    ]
    return [None if e is None else e.get("message") or e.get("type") or e.tag for e in failures]


def with_instruments(bundle: Bundle, folder: Path, *, power_up: bool = False) -> Bundle:
    """The Verilog to compile. A bundle without digests predates the promises that they check."""
    if power_up:
        return instrumented(bundle, folder, random_state, buffer_rate)
    if not bundle.digests:
        return bundle
    return instrumented(bundle, folder, partial(random_control, bundle.top), buffer_rate)


def bench_env(
    bundle: Bundle, seed: int, scratch: Path, *, power_up: bool = False
) -> dict[str, str]:
    """The variables that make a simulator run the bench, and write its results in `scratch`."""
    return cocotb_env(bundle.top, "hwgen.verify.bench", scratch / RESULTS_FILE) | {
        "HWGEN_BUNDLE": str(bundle.folder.resolve()),
        "HWGEN_SEED": str(seed),
        "HWGEN_READS": str(scratch / READS_FILE),
        "HWGEN_POWER_UP": "1" * power_up,
        # The first release wrote no digests, and its hardware may take other cycles.
        "HWGEN_TIMED": "1" * bool(bundle.digests),
    }


def _run_bench(
    bundle: Bundle, simulation: Simulation, env: dict[str, str], checks: int, scratch: Path
) -> list[str | None]:
    env, begun = env | simulation.env, iter(range(checks))
    with progress(f"Simulating {bundle.top}", checks) as advance:

        def on_line(line: str) -> None:
            if " running " in line:
                advance(next(begun, checks))

        finished = execute(simulation.command, cwd=bundle.folder, env=env, on_line=on_line)
    if len(faults := read_faults(scratch / RESULTS_FILE)) != checks:
        raise ToolError(f"the simulator did not finish the bench: {finished.cause}")
    return faults


def bench(
    bundle: Bundle,
    seed: int,
    simulator: str | None = None,
    *,
    waves: bool = False,
    netlist: bool = False,
    coverage: bool = False,
    random_power_up: bool = False,
    cells: CellOptions | None = None,
) -> SimResult:
    """Run the simulated checks alone, without comparing the memory image files."""
    checks = plan(bundle.design, seed)
    simulator = simulator or (
        "verilator" if coverage else _default_simulator(bundle.design, checks)
    )
    kept_waves = bundle.folder / f"{bundle.top}.vcd" if waves else None
    with scratch_folder() as scratch:
        dump, counts = scratch / "waves.vcd", scratch / "coverage.dat"
        tested = synthesized(bundle, scratch / "netlist") if netlist else bundle
        if cells:
            tested = in_cells(bundle, cells, scratch / "cells")

        def compiled(verilog: Bundle) -> Simulation:
            if simulator == "icarus":
                return on_icarus(verilog, scratch, dump if waves else None)
            return on_verilator(verilog, dump if waves else None, counts if coverage else None)

        if (power_up := bool(cells or random_power_up)) or not (netlist or coverage):
            try:
                simulation = compiled(with_instruments(tested, scratch / "v", power_up=power_up))
            except CheckError:
                # A syntax error is reported with the line of the user's own file.
                compiled(tested)
                raise
        else:
            simulation = compiled(tested)
        env = bench_env(tested, seed, scratch, power_up=power_up)
        faults = _run_bench(tested, simulation, env, len(checks), scratch)
        reads = Reads.load(scratch / READS_FILE)
        covered = Coverage.read(counts) if coverage else None
        if kept_waves:
            with staged(kept_waves) as copy:
                shutil.move(dump, copy)
    by_check = {check.name: fault for check, fault in zip(checks, faults, strict=True)}
    if netlist or cells:
        skipped = {x.name for x in checks if x.directed_test and x.directed_test.forced}
        by_check = {name: fault for name, fault in by_check.items() if name not in skipped}
    result = SimResult(bundle.folder, simulator, seed, by_check, kept_waves, netlist, covered)
    if power_up:
        notes = [f"The cells are those of {cells.library.name}, with no delays."] if cells else []
        notes += ["Each check began with random bits in every register and RAM."]
        result = replace(
            result,
            power_up_flags=cells.flags if cells else ("--random-power-up",),
            power_up_notes=(*notes, *setup_notes_of(bundle.design)),
        )
    if not (reads.checked or reads.fault):
        return result
    return replace(result, faults=by_check | {READS: reads.fault}, reads=reads)


def sim(
    folder: str | Path,
    *,
    simulator: str | None = None,
    seed: int | None = None,
    waves: bool = False,
    netlist: bool = False,
    coverage: bool = False,
    random_power_up: bool = False,
    liberty: Files = (),
    dont_use: Sequence[str] = (),
    macro_bits: int | None = None,
) -> SimResult:
    """Check the bundle's Verilog against the golden model. The default `seed` is random.

    With `liberty`, check its netlist of those standard cells, from a random state.
    """
    if simulator is not None and simulator not in SIMULATORS:
        raise unknown("simulator", simulator, SIMULATORS)
    if coverage and (netlist or simulator == "icarus"):
        raise InputError(
            "coverage is of the RTL, in Verilator. Leave out --netlist and --simulator."
        )
    if coverage and (liberty or random_power_up):
        raise InputError("coverage is of the plain RTL. Leave out --liberty and --random-power-up.")
    if netlist and random_power_up and not liberty:
        raise InputError("an FPGA's netlist has power-up values. Add --liberty, or drop --netlist.")
    seed = secrets.randbelow(100_000) if seed is None else seed
    if seed < 0:
        raise InputError(f"seed is {seed}, but it must be at least 0.")
    bundle = Bundle.open(folder)
    cells, netlist = cell_options(liberty, dont_use, macro_bits), netlist and not liberty
    images = ImageCheck(bundle)
    changed = "; ".join(images.faults[:_MOST_NAMED]) or None
    if len(images.faults) > _MOST_NAMED:
        changed = f"{changed}; and {len(images.faults) - _MOST_NAMED} more images"
    try:
        result = bench(
            bundle,
            seed,
            simulator,
            waves=waves,
            netlist=netlist,
            coverage=coverage,
            random_power_up=random_power_up,
            cells=cells,
        )
    except HwgenError:
        # An image can be too damaged to load, and is then the fault to report.
        if not changed:
            raise
        result = SimResult(
            bundle.folder, simulator or "no simulator", seed, {}, None, netlist, None
        )
    faults = ({IMAGES: changed} if images.names else {}) | result.faults
    if isinstance(bundle.design, Programmable):
        fault, note = bundle.design.check_program(np.random.default_rng(seed))
        faults, result = {PROGRAM: fault} | faults, replace(result, program_note=note)
    return replace(result, faults=faults, unchecked_images=tuple(images.unchecked))
