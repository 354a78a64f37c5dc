"""Frames in and out of a pipeline, as a job on its ports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from hwgen.dataflow.compiler.plan import PipelinePlan
from hwgen.dataflow.hardware.loader import REGISTERS, WINDOW_WORDS
from hwgen.dataflow.parallel.plan import ParallelPlan
from hwgen.dataflow.port_names import port_names
from hwgen.dataflow.probes import first_mismatch
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.design.model import model_outputs
from hwgen.interface import (
    Arrays,
    Beats,
    Deadline,
    DirectedTest,
    Expect,
    Flag,
    Interface,
    Job,
    JobStep,
    Poll,
    Reply,
    SelfTest,
    StreamBus,
    Tap,
    Transfer,
    Write,
    sample_bytes,
)
from hwgen.model import golden
from hwgen.model.graph import Graph
from hwgen.model.graph.order import depth_first
from hwgen.numerics import ceil_div
from hwgen.streams.layout import StreamLayout
from hwgen.util.errors import CheckError

#: The most beats that wait between a layer and a slower bus: the depth of a block RAM.
_BURST = 512


def interface_of(plan: PipelinePlan | ParallelPlan) -> Interface:
    streams = (
        *(
            StreamBus(port, True, x.width, _channels(x), "ends a frame; optional")
            for port, x in plan.pipeline.in_formats.items()
        ),
        *(
            StreamBus(port, False, y.width, _channels(y), "ends a frame", y.element.signed)
            for port, y in plan.pipeline.out_formats.items()
        ),
    )
    error = Flag("error", "tlast came inside a frame; stays until reset", is_fault=True)
    if isinstance(plan, ParallelPlan):
        return Interface(streams, flags=(error,))
    taps = tuple(Tap(group.name, (group.name, "o")) for group in plan.foldings)
    registers = REGISTERS.bus() if plan.pipeline.loaded_memories else None
    return Interface(streams, registers, flags=(error,), taps=taps)


def layouts_of(plan: PipelinePlan | ParallelPlan) -> dict[str, StreamLayout]:
    return {
        port: StreamLayout(
            x.element, x.lanes, x.channels, packet=x.beats, burst=min(x.beats, _BURST)
        )
        for port, x in (plan.pipeline.in_formats | plan.pipeline.out_formats).items()
    }


def _channels(fmt: StreamFormat) -> str:
    return f"{fmt.lanes} x {fmt.element} channels"


def _loading(words: np.ndarray | None) -> list[JobStep]:
    if words is None:
        return []
    control, window = REGISTERS.address("control"), REGISTERS.address("weights")
    starts = range(0, len(words), WINDOW_WORDS)
    writes = [Write(window, words[start : start + WINDOW_WORDS]) for start in starts]
    return [
        Write(control, [REGISTERS.word(restart=1)]),
        *writes,
        Poll(control, REGISTERS.mask("loaded")),
    ]


def directed_tests(plan: PipelinePlan, weights: np.ndarray | None) -> dict[str, DirectedTest]:
    """A frame that ends early, on each input where a frame has more than one beat."""
    tests, formats = {}, plan.pipeline.in_formats
    # While the other inputs are silent, a port is sure to take only what its skid buffer holds.
    most = 3 if len(formats) == 1 else 2
    for port, x in formats.items():
        if x.beats > 1:
            short = Transfer({port: Beats.blank(ceil_div(x.width, 8), min(x.beats - 1, most))}, {})
            name = "a short frame" if len(formats) == 1 else f"a short frame on {port}"
            tests[name] = DirectedTest([*_loading(weights), short], 4 * WINDOW_WORDS, "error")
    return tests


@dataclass(frozen=True)
class Frames:
    """Quantized input frames, the job that streams them, and the checks of its replies."""

    graph: Graph
    plan: PipelinePlan | ParallelPlan
    #: By the name of each input.
    codes: Arrays
    #: A single frame is sent so many times. With two there is an interval to measure.
    fewest: int = 2

    @property
    def _count(self) -> int:
        return golden.frame_count(self.graph, self.codes)

    @property
    def _sent(self) -> int:
        return max(self._count, self.fewest)

    def job(self, weights: np.ndarray | None) -> Job:
        pipeline, count, (ports, _) = self.plan.pipeline, self._sent, port_names(self.graph)
        send = {}
        for entry in self.graph.inputs:
            x = pipeline.in_formats[port := ports[entry.node]]
            data = x.pack(np.broadcast_to(self.codes[entry.name], (count, *entry.node.shape)))
            send[port] = Beats.framed(data, [x.beats] * count)
        receive = {port: Expect(count, count * y.beats) for port, y in pipeline.out_formats.items()}
        transfer = Transfer(send, receive)
        steps = [*_loading(weights), transfer]
        loading = 0 if weights is None else 4 * WINDOW_WORDS
        timeout = 2 * (self.plan.latency + self.plan.interval) + loading
        cycles = self.plan.busy_latency + (count - 1) * self.plan.interval
        deadline = Deadline(lambda: cycles, margin=0)
        job = Job(steps, self._decode, timeout + 100, self._figures, self._locate, deadline)
        return replace(job, needs_reset=self.graph.is_stateful)

    def _decode(self, replies: Sequence[Reply]) -> Arrays:
        results, (_, ports) = {}, port_names(self.graph)
        for name, node in self.graph.hardware_outputs.items():
            port = ports[node]
            fmt, beats = self.plan.pipeline.out_formats[port], replies[-1].beats[port]
            if [len(packet) for packet in beats.packets()] != [fmt.beats] * self._sent:
                raise CheckError(f"m_axis_{port} did not send frames of {fmt.beats} beats")
            frames = fmt.unpack(beats.data).reshape(self._sent, *node.shape)
            if self._count == 1 and not self.graph.is_stateful and (frames[0] != frames[1]).any():
                raise CheckError("the same frame gave two different results")
            results[name] = frames[: self._count]
        return model_outputs(self.graph, results)

    def _figures(self, replies: Sequence[Reply]) -> dict[str, float]:
        """A frame ends with the last of its outputs."""
        reply = replies[-1]
        ends = [int(end) - reply.start + 1 for end in np.max([*reply.packet_ends.values()], axis=0)]
        cycles = ends[self._count - 1]
        return {"cycles": cycles, "interval": ends[-1] - ends[-2], "latency": ends[0]}

    def _locate(self, tapped: Mapping[str, Sequence[int]]) -> str | None:
        """The first layer with a wrong value or, failing that, the first that stopped short."""
        if isinstance(self.plan, ParallelPlan):
            return None
        groups = {group.output: group for group in self.plan.foldings}
        faults, short = {}, {}
        # A layer that feeds only a state may still be at work when the last output leaves.
        awaited = set(
            depth_first(list(self.graph.hardware_outputs.values()), attrgetter("sources"))
        )
        for node, values in golden.trace(self.graph, self.codes):
            if node not in groups or groups[node].name not in tapped:
                continue
            group = groups[node]
            fmt = self.plan.layer(group).out_format
            seen = fmt.unpack(sample_bytes(tapped[group.name], fmt.width))
            pixels = values.size // fmt.channels
            if mismatch := first_mismatch(seen, values):
                faults[group] = f"at {mismatch.position} it gives {mismatch.values}"
            elif len(seen) < pixels and node in awaited:
                short[group] = f"it stops after {len(seen)} of {pixels} pixels"
        found = faults or short
        first = next((group for group in self.plan.foldings if group in found), None)
        if first is None:
            return None
        return f"the first layer that departs from the golden model is {first.name}: {found[first]}"


def self_test(
    graph: Graph,
    plan: PipelinePlan | ParallelPlan,
    weights: np.ndarray | None,
    rng: np.random.Generator,
) -> SelfTest:
    """One frame of random integers."""
    codes = {
        x.name: rng.integers(x.node.span.low, x.node.span.high, (1, *x.node.shape), endpoint=True)
        for x in graph.inputs
    }
    job, (_, ports), answers = Frames(graph, plan, codes, 1).job(weights), port_names(graph), {}
    for name, frames in golden.evaluate_named(graph, codes).items():
        y = plan.pipeline.out_formats[port := ports[graph.hardware_outputs[name]]]
        answers[port] = Beats.framed(y.pack(frames), [y.beats])
    return SelfTest(job.steps, job.timeout, answers)
