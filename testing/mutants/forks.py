"""A cocotb test module that runs hwgen's bench in a copy of the simulator for each mutant.

Loading the bench takes longer than catching most faults, so it is done once. Verilator has not
yet evaluated the design then, so each copy starts from power-up.
"""

import atexit
import json
import os
import resource
from pathlib import Path

from hwgen.verify.bench import CHECKS, DESIGN, Bench, check
from hwgen.verify.sim import READS_FILE, RESULTS_FILE
from testing.mutants.bench import MUTANTS
from testing.mutants.faults import SWITCH

__all__ = ["check"]


async def _no_origin(bench, inputs):
    return None


def _fork():
    """Returns only in the copies. Each one's results end in a folder of their own."""
    listed, seconds = Path(os.environ[MUTANTS]), resource.RLIM_INFINITY
    # Only whether a check fails counts, so none runs again to find where.
    Bench.origin = _no_origin
    # This fills the design's caches for all copies.
    for inputs in CHECKS[0].cases:
        DESIGN.job(inputs), DESIGN.golden(inputs)
    for index, (folder, number) in enumerate(json.loads(listed.read_text())):
        if not (child := os.fork()):
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
            os.environ[SWITCH] = str(number)
            os.chdir(folder)
            # At its end Verilator would wait for threads that a copy does not have.
            atexit.register(os._exit, 0)
            return
        usage = os.wait4(child, 0)[2]
        if not index:
            seconds = 60 + int(4 * usage.ru_utime)
        (kept := listed.with_name(str(index))).mkdir()
        for path in map(listed.with_name, (RESULTS_FILE, READS_FILE)):
            if path.exists():
                path.rename(kept / path.name)
    os._exit(0)


_fork()
