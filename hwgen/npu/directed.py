"""Directed tests of the NPU: random programs, its counters and interrupt, faults and resets."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hwgen.blocks.register_test import read_back
from hwgen.interface import (
    ERROR_ADDRESSES,
    SLOW_ADDRESSES,
    SLOW_CYCLES,
    Deadline,
    DirectedTest,
    ExpectedRead,
    Fetch,
    JobStep,
    Read,
    SelfTest,
    Store,
    Write,
)
from hwgen.interface.memory import PROMPT_LATENCY
from hwgen.npu import host, isa, timing
from hwgen.npu.bad_programs import bad_endings, endless_ending, unused_data
from hwgen.npu.isa import Buffer, Cause, Region, Unit
from hwgen.npu.machine import ALIGNMENT, Machine
from hwgen.npu.plan import NpuPlan
from hwgen.npu.program import Program
from hwgen.npu.random_programs import FEATURES, FULL_BUFFERS, RandomProgram, random_program
from hwgen.npu.random_programs.transfers import setting_total
from hwgen.npu.registers import ALIGNED, DEFAULT_TIMEOUT, REGISTERS
from hwgen.numerics import log2

Script = list[JobStep | ExpectedRead]

#: A soft reset comes within this many register reads of the start.
_READS_BEFORE_RESET = 160
_SOFT_RESETS = 6
#: More handshakes than it takes to fetch any test's program, and to run any bad ending.
_OTHER_TRAFFIC = 20_000

_at, _mask = REGISTERS.address, REGISTERS.mask
SOFT_RESET = Write(_at("control"), [_mask("reset")])


def scatter(sizes: Mapping[Region, int], rng: np.random.Generator) -> dict[Region, range]:
    """Put each region across its own multiple of 4 GiB, at any alignment that it allows."""
    placement = {}
    for region in Region:
        # The low bits keep the regions apart, and the top bit keeps them off slow memory.
        boundary = (1 << 31 | int(rng.integers(1 << 26)) << 5 | region << 2) << 32
        start = boundary - int(rng.integers(sizes[region] + 1))
        start -= start % ALIGNMENT * (region in ALIGNED)
        placement[region] = range(start, start + sizes[region])
    return placement


def _expect(name: str, word: int) -> ExpectedRead:
    return ExpectedRead(Read(_at(name)), f"register {name}", [word])


def _expect_cause(cause: Cause, about: str) -> ExpectedRead:
    return ExpectedRead(Read(_at("status")), f"status.cause {about}", [cause], host.cause_of)


class Scripts:
    """Writes the scripts of single runs, and keeps a timeout that suits them all."""

    def __init__(self, machine: Machine, rng: np.random.Generator) -> None:
        self.machine, self.rng = machine, rng
        self._timeout, self._beats = host.timeout(()), 0

    def test(self, *scripts: Script) -> DirectedTest:
        entries = [entry for script in scripts for entry in script]
        # Each beat may have an address and a response of its own.
        return DirectedTest(entries, self._timeout, most_traffic=3 * self._beats + _OTHER_TRAFFIC)

    def short_program(self) -> RandomProgram:
        """A program that uses every unit."""
        return random_program(self.machine, self.rng, ["matrix"], operations=1, large_share=0)

    def setup(
        self, program: RandomProgram, ending: bytes = b"", moved: Mapping[Region, int] | None = None
    ) -> tuple[Script, host.Placement]:
        """Prepare a run, with `ending` after the program and some regions at `moved` addresses."""
        self._timeout = max(self._timeout, host.timeout(program.instructions))
        transfers = (x for x in program.instructions if isinstance(x, isa.Load | isa.Store))
        beats = sum(x.rows * (x.length // self.machine.bus_bytes + 2) for x in transfers)
        self._beats = max(self._beats, beats)
        code = np.frombuffer(program.code + ending, np.uint8)
        contents = program.regions | {Region.PROGRAM: code}
        sizes = {region: len(octets) for region, octets in contents.items()}
        placement = scatter(sizes, self.rng)
        for region, start in (moved or {}).items():
            placement[region] = range(start, start + sizes[region])
        return [*host.setup_steps(placement, contents)], placement

    def good_run(
        self,
        about: str,
        program: RandomProgram | None = None,
        moved: Mapping[Region, int] | None = None,
    ) -> Script:
        """A run that must finish, with the interpreter's results and the right counts."""
        program = program or self.short_program()
        script, placement = self.setup(program, moved=moved)
        script += [host.START, host.AWAIT_DONE, _expect_cause(Cause.FINISHED, about)]
        for name, octets in program.expected().items():
            fetch = Fetch(placement[Region[name.upper()]].start, len(octets))
            script.append(ExpectedRead(fetch, f"{name} {about}", octets))
        units = [each.unit for each in program.instructions]
        counts = [_array_cycles(program.instructions), *map(units.count, Unit)]
        read = Read(_at("array_cycles"), len(counts))
        return [*script, ExpectedRead(read, f"array cycles and instruction counts {about}", counts)]

    def failed_run(self, about: str, cause: Cause, setup: Script) -> Script:
        run: Script = [host.START, host.AWAIT_DONE, _expect_cause(cause, f"of {about}")]
        return [*setup, *run, host.AWAIT_IDLE]


def _array_cycles(instructions: Iterable[isa.Instruction]) -> int:
    matrices = (each for each in instructions if isinstance(each, isa.Matrix))
    return sum(each.tiles.count * each.passes * each.y.count * each.x.count for each in matrices)


def _bad_programs(scripts: Scripts) -> dict[str, DirectedTest]:
    """Each fault follows a valid start, so that it finds the units busy."""
    by_cause: dict[Cause, Script] = {}
    program = scripts.short_program()
    for about, (cause, ending) in bad_endings(program).items():
        script = by_cause.setdefault(cause, [])
        script += scripts.failed_run(about, cause, scripts.setup(program, ending)[0])
        script += scripts.good_run(f"after {about}")
    return {_name(cause): scripts.test(script) for cause, script in by_cause.items()}


def _name(cause: Cause) -> str:
    return cause.name.lower().replace("_", " ")


def _lone_store(program: RandomProgram) -> bytes:
    """A store after all else has finished, so that no other answer restarts the timeout."""
    units = [each.unit for each in program.instructions]
    waits = isa.Waits(*map(units.count, Unit))
    return isa.encode([isa.Store(waits=waits, region=Region.OUTPUT, offset=0, length=1)])


def _bad_memory(scripts: Scripts, cause: Cause, regions: Iterable[Region]) -> DirectedTest:
    """A run with each of these regions in turn at addresses that fail, or that are too slow."""
    is_slow = cause == Cause.BUS_TIMEOUT
    start = (SLOW_ADDRESSES if is_slow else ERROR_ADDRESSES).start
    script: Script = [Write(_at("timeout"), [SLOW_CYCLES * 3 // 4])] * is_slow
    for region in regions:
        about = f"a {_name(cause)} in the {region.name.lower()} region"
        program = scripts.short_program()
        setup, _ = scripts.setup(program, _lone_store(program), {region: start})
        script += scripts.failed_run(about, cause, setup) + scripts.good_run(f"after {about}")
    if is_slow:
        script.append(Write(_at("timeout"), [DEFAULT_TIMEOUT]))
        script += scripts.good_run("with slow memory", moved={Region.OUTPUT: start})
    return scripts.test(script)


def _misaligned(scripts: Scripts) -> DirectedTest:
    """A run with each region in turn that must be aligned, and is not."""
    script: Script = []
    for region in ALIGNED:
        about = f"a misaligned {region.name.lower()} region"
        start = ERROR_ADDRESSES.stop + (1 << int(scripts.rng.integers(log2(ALIGNMENT))))
        setup, _ = scripts.setup(scripts.short_program(), moved={region: start})
        script += scripts.failed_run(about, Cause.OUTSIDE_REGION, setup)
    return scripts.test(script, scripts.good_run("after a misaligned region"))


def _soft_resets(scripts: Scripts) -> DirectedTest:
    script: Script = [SOFT_RESET]
    for reads in np.linspace(0, _READS_BEFORE_RESET, _SOFT_RESETS):
        program = scripts.short_program()
        script += [*scripts.setup(program, endless_ending(program))[0], host.START]
        script += [Read(_at("cycles"))] * int(reads * scripts.rng.random())
        script += [SOFT_RESET, host.AWAIT_IDLE, _expect_cause(Cause.RESET, "of a soft reset")]
        script += scripts.good_run("after a soft reset")
    return scripts.test(script)


def _odd_programs(scripts: Scripts) -> DirectedTest:
    """An empty program, and one that leaves data in the FIFOs and the results."""
    program = scripts.short_program()
    nothing = program.regions | {Region.PROGRAM: np.zeros(0, np.uint8)}
    empty = scripts.good_run("of no program", RandomProgram(scripts.machine, (), nothing))
    setup, _ = scripts.setup(program, unused_data(program))
    wasteful = scripts.failed_run("a program with unused data", Cause.FINISHED, setup)
    return scripts.test(empty, wasteful, scripts.good_run("after a program with unused data"))


def _large_regions(scripts: Scripts) -> DirectedTest:
    """A copy of rows that lie far apart, up to the last byte of the largest regions."""
    rng, size, rows, length = scripts.rng, (1 << isa.REGION_BITS) - 1, 3, 21
    stride = int(rng.integers(size // 4, size // 2 - length))
    offset = size - length - (rows - 1) * stride
    shape: dict[str, Any] = {"offset": offset, "length": length, "rows": rows, "stride": stride}
    load = isa.Load(region=Region.INPUT, pitch=length, **shape)
    store = isa.Store(waits=isa.Waits(load=1), region=Region.OUTPUT, pitch=length, **shape)
    # The last row is stored on its own, with nearly all of its offset in a total.
    lanes, total = scripts.machine.lanes, size - 2 * length
    record = isa.Load(buffer=Buffer.PARAMETERS, region=Region.CONSTANTS, offset=0, length=lanes)
    last = replace(store, rows=1, offset=length, address=(rows - 1) * length, indexed=True)
    stores = replace(store, rows=rows - 1), replace(last, waits=isa.Waits(vector=1))
    program = load, record, setting_total(last.index, total), *stores
    code = np.frombuffer(isa.encode(program), np.uint8)
    placement = scatter(dict.fromkeys(Region, size) | {Region.PROGRAM: len(code)}, rng)
    data = dict(enumerate(rng.integers(256, size=(rows, length), dtype=np.uint8)))

    def address(region: Region, row: int) -> int:
        return placement[region].start + offset + row * stride

    contents = {Region.PROGRAM: code, Region.CONSTANTS: np.zeros(lanes, np.uint8)}
    script: Script = [*host.setup_steps(placement, contents)]
    script += [Store(address(Region.INPUT, row), octets) for row, octets in data.items()]
    script += [host.START, host.AWAIT_DONE, _expect_cause(Cause.FINISHED, "with large regions")]
    for row, octets in data.items():
        fetch = Fetch(address(Region.OUTPUT, row), length)
        script.append(ExpectedRead(fetch, f"row {row} of a large region", octets))
    return scripts.test(script)


def _status(scripts: Scripts) -> DirectedTest:
    """The flags of a run, the counter of its last layer, and then the interrupt."""
    program = scripts.short_program()
    layer = [each.layer for each in program.instructions if isinstance(each, isa.Vector)][-1]
    script: Script = [_expect("signature", scripts.machine.signature), _expect("status", 0)]
    script += [_expect("control", _mask("idle")), *scripts.good_run("of the first run", program)]
    script += [
        _expect("control", _mask("idle")),
        _expect("status", _mask("ended")),
        ExpectedRead(
            Read(_at("layers") + 8 * layer, 2),
            "the last layer's cycles (if any) and array cycles",
            [1, _array_cycles(program.instructions)],
            lambda words: np.array([min(words[0], 1), words[1]]),
        ),
        Write(_at("status"), [_mask("ended")]),
        _expect("status", 0),
        Write(_at("interrupt_enable"), [1]),
        host.START,
    ]
    return replace(scripts.test(script), flag="irq", clear=Write(_at("status"), [_mask("ended")]))


def _timed(scripts: Scripts, plan: NpuPlan, program: RandomProgram) -> DirectedTest:
    """A run at full rate, which must keep to the timing model."""

    def most_cycles() -> int:
        constants = program.regions[Region.CONSTANTS].tobytes()
        timed = Program(plan.machine, program.instructions, constants)
        # The model takes regions and indices to be aligned. If not, a row may take one more beat.
        rows = sum(x.rows for x in program.instructions if isinstance(x, isa.Load | isa.Store))
        return timing.simulate(timed, plan, PROMPT_LATENCY).cycles + rows

    test = scripts.test(scripts.good_run("of a random program", program), [Read(_at("cycles"))])
    deadline = Deadline(most_cycles, lambda replies: int(replies[-1].values[0]))
    return replace(test, is_full_rate=True, deadline=deadline)


def self_test(machine: Machine) -> SelfTest:
    """A short random program, which suits any model's bundle."""
    program = Scripts(machine, np.random.default_rng(0)).short_program()
    sizes = {region: len(octets) for region, octets in program.regions.items()}
    placement = host.place(sizes | {Region.PROGRAM: len(program.code)})
    job, script = host.raw_job(program.code, program.regions, placement), Script()
    for name, octets in program.expected().items():
        fetch = Fetch(placement[Region[name.upper()]].start, len(octets))
        script.append(ExpectedRead(fetch, name, octets))
    return SelfTest([*job.steps, *script], job.timeout)


def npu_tests(plan: NpuPlan, rng: np.random.Generator) -> dict[str, DirectedTest]:
    scripts = Scripts(plan.machine, rng)

    def random(features: Iterable[str], operations: int, large_share: float) -> DirectedTest:
        program = random_program(plan.machine, rng, list(features), operations, large_share)
        return scripts.test(scripts.good_run("of a random program", program))

    reads = Region.PROGRAM, Region.CONSTANTS, Region.INPUT
    return {
        "registers": read_back(REGISTERS, rng),
        "status and interrupt": _status(scripts),
        **{f"random program: {feature}": random([feature], 6, 0.03) for feature in FEATURES},
        f"random program: {FULL_BUFFERS}": random([FULL_BUFFERS], 1, 0),
        "random program at full rate": _timed(scripts, plan, random_program(plan.machine, rng)),
        "random program with resets": replace(random(FEATURES, 4, 0), resets=True),
        "large regions": _large_regions(scripts),
        "empty and wasteful programs": _odd_programs(scripts),
        **_bad_programs(scripts),
        "misaligned regions": _misaligned(scripts),
        "read error": _bad_memory(scripts, Cause.READ_ERROR, reads),
        "write error": _bad_memory(scripts, Cause.WRITE_ERROR, [Region.OUTPUT]),
        "bus timeout": _bad_memory(scripts, Cause.BUS_TIMEOUT, [Region.PROGRAM, Region.OUTPUT]),
        "soft reset": _soft_resets(scripts),
    }
