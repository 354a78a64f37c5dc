"""The cocotb test module that `hwgen sim` loads into a simulator."""

import os
import random
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import select

from hwgen import catalog
from hwgen.design import probes_of
from hwgen.interface import Arrays, Deadline, DirectedTest, Job, JobStep, Probe, Reply, Sweep
from hwgen.util.errors import CheckError
from hwgen.verify.checks import Check, plan, watched
from hwgen.verify.compare import check_reads, first_difference
from hwgen.verify.host import Host
from hwgen.verify.inside import MemoryChecker, ProbedSignal, force
from hwgen.verify.instruments import HOOKS, MOST_BUFFER_CYCLES
from hwgen.verify.monitor import Monitor

#: Cycles added to the watchdog's timeout, for the host's own stalls.
PAUSE_ALLOWANCE = 500
#: How long outputs are watched for stray beats after the last job.
TRAILING_CYCLES = 40
#: A design whose output is blocked counts as full once nothing has moved for at most this long.
BLOCKED_CYCLES = 1200
#: The reset check takes about `RESET_CYCLES` in all, with a number of resets between the other two.
RESET_CYCLES, FEWEST_RESETS, MOST_RESETS = 3000, 2, 12

SEED = int(os.environ["HWGEN_SEED"])
POWERS_UP, IS_TIMED = bool(os.environ["HWGEN_POWER_UP"]), bool(os.environ["HWGEN_TIMED"])
DESIGN = catalog.load(os.environ["HWGEN_BUNDLE"])
CHECKS, PROBES = plan(DESIGN, SEED), probes_of(DESIGN)
SIGNALS = watched(DESIGN, PROBES)


@cache
def memory_checker(dut: Any) -> MemoryChecker:
    """One checker for the whole run, so that the words read by all checks add up."""
    return MemoryChecker(dut, PROBES.memories)


class Bench:
    """Runs one check, with a host that drives the design and a monitor that watches it."""

    def __init__(self, dut: Any, rng: random.Random) -> None:
        self._dut, self._rng, self._memories = dut, rng, memory_checker(dut)
        self._monitor = Monitor(dut, DESIGN.interface())
        self._host = Host(dut, DESIGN.interface(), self._monitor)
        self._hooks: Any = getattr(dut, HOOKS, None)

    async def fault_in(self, check: Check) -> str | None:
        """Run the check, and describe its first fault, if any."""
        jobs = [DESIGN.job(inputs) for inputs in check.cases]
        timeout = (
            check.directed_test.timeout if check.directed_test else max(job.timeout for job in jobs)
        )
        deadline = jobs[0].deadline if jobs and check.is_full_rate and IS_TIMED else None
        if deadline and deadline.counter:
            # An engine's own timeout suits its largest jobs, and takes long to simulate.
            self._monitor.most_traffic = most = 4 * deadline.cycles()
            timeout = min(timeout, most)
        elif check.directed_test:
            self._monitor.most_traffic = check.directed_test.most_traffic
        self._monitor.timeout = timeout + PAUSE_ALLOWANCE
        self._host.set_traffic(check.gaps, check.back_pressure, check.lateness, self._rng)
        # The first check has the values that an FPGA starts with, and X on idle inputs.
        is_random = self._hooks is not None and (POWERS_UP or check is not CHECKS[0])
        await (self._power_up() if is_random else self._host.reset(2))
        return await self._run(check, jobs, timeout) or self._late_buffer()

    async def _run(self, check: Check, jobs: list[Job], timeout: int) -> str | None:
        if check.directed_test:
            if not self._can_force(check.directed_test.forced):
                return None
            return await self._monitored(self._run_directed_test(check.directed_test))
        if check.sweep and check.sweep.forced and self._can_force(check.sweep.forced):
            return await self._monitored(self._force(check.sweep, jobs[0]))
        return await self._monitored(self._run_jobs(check, jobs, timeout))

    async def _power_up(self) -> None:
        """Draw the state at random, and give the shortest reset that a datasheet allows."""
        # The drivers leave X on idle payloads, which gates would spread.
        for pin in DESIGN.interface().pins():
            if pin.is_input and not pin.name.endswith(("valid", "ready")):
                self._dut[pin.name].value = self._rng.getrandbits(pin.width)
        await self._host.reset(2)
        # The drivers stop only when they see reset fall, and must not take a random `valid`.
        await self._host.idle(1)
        self._hooks.seed.value = self._rng.randrange(1, 1 << 32)
        self._hooks.late.value = 0
        await self._host.reset(1)
        if DESIGN.fabric.deep:
            # The core's reset lags by a cycle, in which probes would sample random bits.
            await self._host.idle(1)

    def _late_buffer(self) -> str | None:
        text = b"" if self._hooks is None else self._hooks.late.value.to_bytes(byteorder="big")
        if name := text.strip(b"\0").decode():
            return f"{name} held a beat for {MOST_BUFFER_CYCLES} cycles, and did not offer it"
        return None

    async def read_the_rest(self) -> None:
        """At the stated clock rates: a slow clock would multiply the time for a large table."""
        self._host.set_traffic(0, 0, 0, self._rng)
        await self._memories.read_the_rest()

    async def origin(self, inputs: Arrays) -> str | None:
        """Run a job again with probes on, to find where in the design it first goes wrong."""
        if not SIGNALS:
            return None
        job = DESIGN.job(inputs)
        self._host.set_traffic(0, 0, 0, self._rng)
        await self._monitored(self._host.reset(2))
        self._monitor.record(SIGNALS)
        await self._monitored(self._verify([job], [inputs]))
        return self._internal_fault(job, inputs)

    def _internal_fault(self, job: Job, inputs: Arrays) -> str | None:
        if not (samples := self._monitor.tapped):
            return None
        return (
            "; ".join(filter(None, [job.locate(samples), PROBES.locate(inputs, samples)])) or None
        )

    async def _monitored(self, work: Any) -> str | None:
        """Await `work` beside the monitor, and describe the first fault that either finds."""
        try:
            _, fault = await select(work, self._monitor.until_fault())
        except CheckError as error:
            return str(error)
        return fault

    async def _run_jobs(self, check: Check, jobs: list[Job], timeout: int) -> None:
        steps = [step for job in jobs for step in job.steps]
        if check.blocks_outputs:
            idle_cycles = min(timeout, BLOCKED_CYCLES)
            await self._reset_during(steps, self._host.block_outputs(idle_cycles))
            cocotb.start_soon(self._host.trickle_outputs(idle_cycles, self._rng))
        if check.is_probed:
            self._monitor.record(SIGNALS, self._memories if check.is_full_rate else None)
        began = self._monitor.cycle
        replies = await self._verify(jobs, check.cases)
        duration = self._monitor.cycle - began
        if check.is_full_rate:
            # The monitor may not yet have seen the last beat.
            await self._host.idle(1)
            self._check_cycles(jobs[0].deadline, replies)
        if check.is_probed and (fault := self._internal_fault(jobs[0], check.cases[0])):
            # At full rate, `origin` finds it again.
            where = "" if check.is_full_rate else f": {fault}"
            raise CheckError(f"the result is right, but an intermediate value is wrong{where}")
        for moment in self._moments(duration) if check.resets else ():
            self._host.draw_clocks(self._rng)
            await self._reset_during(steps, self._host.idle(moment), is_soft=check.is_soft)
            await self._verify(jobs, check.cases)
        await self._watch_idle()

    def _moments(self, duration: int) -> list[int]:
        """Random cycles for resets, spread over work of this duration."""
        count = min(max(RESET_CYCLES // duration, FEWEST_RESETS), MOST_RESETS)
        return [1 + int(duration * (share + self._rng.random()) / count) for share in range(count)]

    def _can_force(self, probes: Iterable[Probe]) -> bool:
        return all(ProbedSignal(self._dut, probe).is_found for probe in probes)

    async def _force(self, sweep: Sweep, job: Job) -> None:
        self._monitor.record(SIGNALS, self._memories)
        await select(self._host.run(job.steps), force(self._dut, sweep.forced))
        await self._watch_idle()
        if fault := sweep.locate(self._monitor.tapped):
            raise CheckError(fault)

    def _check_cycles(self, deadline: Deadline | None, replies: Sequence[Reply]) -> None:
        if not (deadline and IS_TIMED):
            return
        cycles, most = self._monitor.working_cycles, deadline.cycles()
        if deadline.counter:
            if (counted := deadline.counter(replies)) < cycles:
                raise CheckError(f"the job took {cycles} cycles, but its counter says {counted}")
            cycles = counted
        if cycles > most * (1 + deadline.margin):
            raise CheckError(f"the job took {cycles} cycles, and should take at most {most}")

    async def _reset_during(
        self, steps: Sequence[JobStep], until: Any, *, is_soft: bool = False
    ) -> None:
        """Start the steps, and reset the design when they finish or `until` does."""
        await select(self._host.run(steps), until)
        await (self._host.soft_reset() if is_soft else self._host.reset(1))

    async def _watch_idle(self) -> None:
        """Leave the design idle for a while, so that the monitor can see stray outputs."""
        self._monitor.progressed()
        await self._host.idle(TRAILING_CYCLES)

    async def _run_directed_test(self, directed_test: DirectedTest) -> None:
        legal_steps = directed_test.steps[:-1] if directed_test.flag else directed_test.steps
        began = self._monitor.cycle
        check_reads(directed_test, replies := await self._host.run(legal_steps))
        self._check_cycles(directed_test.deadline, replies)
        for moment in self._moments(self._monitor.cycle - began) if directed_test.resets else ():
            await self._reset_during(legal_steps, self._host.idle(moment))
            check_reads(directed_test, await self._host.run(legal_steps))
        if directed_test.flag:
            self._monitor.expect_flag(directed_test.flag)
            # After an illegal input, the design need not accept the rest of the step.
            misuse = cocotb.start_soon(self._host.run(directed_test.steps[-1:]))
            forced = directed_test.forced
            forcing = cocotb.start_soon(force(self._dut, forced)) if forced else None
            while self._monitor.awaited_flag:
                await self._host.idle(1)
            await self._watch_idle()
            misuse.cancel()
            if forcing:
                forcing.cancel()
            if directed_test.clear:
                self._monitor.release_flag()
                self._host.stop_streams()
                await self._host.run([directed_test.clear])
                await self._watch_idle()
                self._monitor.expect_flag(None)
            else:
                await self._host.reset(1)
        await self._watch_idle()

    async def _verify(self, jobs: Sequence[Job], cases: Sequence[Arrays]) -> list[Reply]:
        """Returns the last job's replies."""
        if len(jobs) > 1 and any(job.needs_reset for job in jobs):
            for job, inputs in zip(jobs, cases, strict=True):
                replies = await self._verify([job], [inputs])
                await self._host.reset(1)
            return replies
        every = iter(await self._host.run([step for job in jobs for step in job.steps]))
        for job, inputs in zip(jobs, cases, strict=True):
            outputs = job.decode(replies := list(islice(every, len(job.steps))))
            if difference := first_difference(outputs, DESIGN.golden(inputs)):
                raise CheckError(difference)
        return replies


@cocotb.test()
@cocotb.parametrize(index=range(len(CHECKS)))
async def check(dut: Any, index: int) -> None:
    bench = Bench(dut, random.Random(f"{SEED} {index}"))
    if index == 0 and not POWERS_UP:
        await memory_checker(dut).read_initial()
    fault = await bench.fault_in(CHECKS[index])
    if index == len(CHECKS) - 1 and not fault:
        await bench.read_the_rest()
    memory_checker(dut).reads.save(Path(os.environ["HWGEN_READS"]))
    if fault:
        cases, sweep = CHECKS[index].cases, CHECKS[index].sweep
        origin = await bench.origin(cases[0]) if cases and not (sweep and sweep.forced) else None
        raise CheckError(f"{fault}; {origin}" if origin else fault)
