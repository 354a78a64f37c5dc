"""The bench of `hwgen sim` on many mutants of one design, each up to its first failed check."""

import json
from dataclasses import dataclass

from hwgen.tools.process import execute
from hwgen.util.scratch import scratch_folder
from hwgen.verify.checks import plan
from hwgen.verify.reads import Reads
from hwgen.verify.sim import (
    READS,
    READS_FILE,
    RESULTS_FILE,
    bench_env,
    read_faults,
    with_instruments,
)
from hwgen.verify.simulators import on_verilator

#: The environment variable that names a file of each mutant's folder and number.
MUTANTS = "HWGEN_MUTANTS"


@dataclass(frozen=True)
class Verdict:
    #: The first check that failed. A bench that never ends has caught nothing.
    check: str | None
    has_ended: bool = True


def _verdict(folder, names):
    if len(faults := read_faults(folder / RESULTS_FILE)) != len(names):
        return Verdict(None, has_ended=False)
    failed = (name for name, fault in zip(names, faults, strict=True) if fault)
    return Verdict(next(failed, None) or (READS if Reads.load(folder / READS_FILE).fault else None))


def verdicts(intact, mutants, seed):
    """The intact design runs first, and must pass."""
    bundle, every = intact.bundle, [intact, *mutants]
    names = [check.name for check in plan(bundle.design, seed)]
    with scratch_folder() as scratch:
        simulation = on_verilator(with_instruments(bundle, scratch / "verilog"), None, None)
        listed = scratch / "mutants.json"
        listed.write_text(json.dumps([(str(x.bundle.folder), x.number) for x in every]))
        env = bench_env(bundle, seed, scratch) | simulation.env | {MUTANTS: str(listed)}
        env |= {"COCOTB_TEST_MODULES": f"{__package__}.forks", "COCOTB_MAX_FAILURES": "1"}
        finished = execute(simulation.command, cwd=bundle.folder, env=env)
        first, *others = (_verdict(scratch / str(n), names) for n in range(len(every)))
    if finished.status or first != Verdict(None):
        raise AssertionError(f"the bench fails without a fault: {first}, {finished.cause}")
    return others
