"""A design's jobs and directed tests, as they run on the ports of its shell."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import TypeVar

import numpy as np

from hwgen.interface import (
    Arrays,
    Beats,
    Deadline,
    DirectedTest,
    Expect,
    ExpectedRead,
    Job,
    JobStep,
    Reply,
    SelfTest,
    StreamBus,
    Transfer,
    Write,
)
from hwgen.numerics import pack_bits, unpack_bits
from hwgen.streams.control import RESET_BIT
from hwgen.streams.layout import StreamLayout
from hwgen.streams.plan import ShellPlan
from hwgen.util.errors import CheckError

_MARKER = 0xFF
#: A bench rounds the period of the bus clock, by at most this share.
_CLOCK_ERROR = 0.002

Test = TypeVar("Test", DirectedTest, SelfTest)


def _used_lanes(layout: StreamLayout, beats: int) -> np.ndarray:
    """For each lane of so many beats, whether it holds a value."""
    row = np.arange(layout.folds * layout.lanes).reshape(-1, layout.lanes) < layout.row
    return row[np.arange(beats) % layout.folds]


def _dtype(layout: StreamLayout) -> np.dtype:
    return layout.element.dtype.newbyteorder("<")


def packed(beats: Beats, layout: StreamLayout, size: int) -> Beats:
    """A stream's beats on a bus of `size` bytes."""
    values = unpack_bits(beats.data, layout.lanes, layout.element).astype(_dtype(layout))
    if layout.framing == "marker":
        values.view(np.uint8)[beats.last] = _MARKER
    used = _used_lanes(layout, len(beats))
    octets, ends = values[used].view(np.uint8), used.sum(axis=1).cumsum()[beats.last]
    if layout.framing == "header" and not layout.answers:
        (length,) = np.unique(np.diff(ends, prepend=0) // layout.lanes).tolist()
        octets = np.concatenate([np.frombuffer(length.to_bytes(size, "little"), np.uint8), octets])
    lengths = np.diff(ends, prepend=0) * layout.value_bytes
    return Beats.of_bytes(
        octets, lengths if layout.framing == "tlast" else np.array([octets.size]), size
    )


def unpacked(words: Beats, bus: StreamBus, layout: StreamLayout, expect: Expect) -> Beats:
    """The design's own beats in an output's words. Raises `CheckError` if they are malformed."""
    assert words.keep is not None
    octets = words.data[words.keep]
    lengths = np.diff(words.keep.sum(axis=1).cumsum()[words.last], prepend=0)
    rises = words.keep[:, 1:] > words.keep[:, :-1]
    if rises.any() or not (words.keep[:, 0].all() and words.keep[~words.last].all()):
        raise CheckError(f"{bus.prefix}keep has a gap inside a packet")
    if (lengths % (layout.row * layout.value_bytes)).any():
        raise CheckError(f"{bus.name} sent a packet that is no multiple of {layout.row} values")
    given, number = octets.view(_dtype(layout)), layout.element
    if given.min() < number.min or given.max() > number.max:
        raise CheckError(f"{bus.name} sent a value that is no {number}")
    counts = lengths // (layout.row * layout.value_bytes) * layout.folds
    values = np.zeros((counts.sum(), layout.lanes), given.dtype)
    values[_used_lanes(layout, len(values))] = given
    data = pack_bits(values, number.bits)
    if layout.framing == "tlast":
        return Beats.framed(data, counts)
    if layout.framing == "header":
        last = np.arange(1, len(data) + 1) % (expect.beats // expect.packets) == 0
    else:
        last = (data == _MARKER).all(axis=1)
    if last.sum() != expect.packets or not last[-1]:
        raise CheckError(f"{bus.prefix}last came before the end of the results, or after it")
    return Beats(data, last)


def _step(plan: ShellPlan, step: JobStep) -> JobStep:
    if not (isinstance(step, Transfer) and plan.bus_bytes):
        return step
    send = {name: packed(x, plan.layout(name), plan.bus_bytes) for name, x in step.send.items()}
    receive = {
        name: Expect(
            expect.packets if plan.layout(name).framing == "tlast" else 1,
            ceil(plan.bus_beats(name, expect.beats) - 1e-6),
        )
        for name, expect in step.receive.items()
    }
    return Transfer(send, receive)


def _timeout(plan: ShellPlan, cycles: int) -> int:
    """A word of results may wait for all its beats, and a beat for the slower clock."""
    beats = max(1 / plan.bus_beats(bus.member, 1) for bus in plan.core.streams if not bus.is_input)
    return ceil((cycles + 200) * max(beats, 1) / min(plan.ratio or 1, 1))


def _deadline(plan: ShellPlan, steps: Sequence[JobStep], own: Deadline) -> Deadline:
    margin = max(own.margin, _CLOCK_ERROR if plan.ratio else 0)
    return Deadline(partial(_most_cycles, plan, steps, own), margin=margin)


def _most_cycles(plan: ShellPlan, steps: Sequence[JobStep], own: Deadline) -> int:
    """At worst, the design stands still whenever a bus is slower than its own beats."""
    cycles: float = own.cycles()
    for step in (step for step in steps if isinstance(step, Transfer)):
        sent = {name: len(beats) for name, beats in step.send.items()}
        for counts in sent, {name: expect.beats for name, expect in step.receive.items()}:
            late = sum(max(plan.bus_cycles(name, n) - n, 0) for name, n in counts.items())
            latency = max((plan.latency(plan.core.stream(name)) for name in counts), default=0)
            cycles += latency + (late + 2 / min(plan.ratio or 1, 1)) * own.delay_factor
    return ceil(cycles)


def shell_job(plan: ShellPlan, job: Job) -> Job:
    def own_reply(step: JobStep, reply: Reply) -> Reply:
        if not (isinstance(step, Transfer) and plan.bus_bytes):
            return reply
        beats = {
            name: unpacked(
                reply.beats[name], plan.interface.stream(name), plan.layout(name), expect
            )
            for name, expect in step.receive.items()
        }
        return replace(reply, beats=beats)

    def decode(replies: Sequence[Reply]) -> Arrays:
        return job.decode(list(map(own_reply, job.steps, replies)))

    return replace(
        job,
        steps=[_step(plan, step) for step in job.steps],
        decode=decode,
        timeout=_timeout(plan, job.timeout),
        deadline=job.deadline and _deadline(plan, job.steps, job.deadline),
    )


def _on_shell(plan: ShellPlan, test: Test) -> Test:
    script = [x if isinstance(x, ExpectedRead) else _step(plan, x) for x in test.script]
    return replace(test, script=script, timeout=_timeout(plan, test.timeout))


def shell_self_test(plan: ShellPlan, test: SelfTest) -> SelfTest:
    answers = {
        name: packed(beats, plan.layout(name), plan.bus_bytes) if plan.bus_bytes else beats
        for name, beats in test.answers.items()
    }
    return replace(_on_shell(plan, test), answers=answers)


def shell_tests(plan: ShellPlan, own: dict[str, DirectedTest]) -> dict[str, DirectedTest]:
    """The design's own tests, one of `tkeep` on each input, and one of the soft reset."""
    tests = {name: _on_shell(plan, test) for name, test in own.items()}
    for bus in (bus for bus in plan.interface.streams if bus.is_input and bus.has_keep):
        keep = np.arange(2 * bus.bytes).reshape(2, -1) != bus.bytes + 1
        gap = replace(Beats.blank(bus.bytes, 2), keep=keep)
        script = [Transfer({bus.member: gap}, {})]
        tests[f"a gap in {bus.prefix}keep"] = DirectedTest(script, _timeout(plan, 0), "error")
    flagged = [test for test in tests.values() if test.flag]
    if flagged and (block := plan.reset_block):
        clear = Write(block.address, [1 << RESET_BIT])
        tests["a soft reset clears error"] = replace(flagged[0], clear=clear)
    return tests
