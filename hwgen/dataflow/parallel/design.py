"""What `Cnn(latency=...)` gives: the same family, with the whole model built in parallel."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from pydantic import model_validator

from hwgen.dataflow.design import Cnn
from hwgen.dataflow.parallel import reports
from hwgen.dataflow.parallel.limits import WAY_OUT
from hwgen.dataflow.parallel.plan import ParallelCompiler, ParallelPlan
from hwgen.dataflow.probes import varied_sweep
from hwgen.design import Floorplan, Stage
from hwgen.design.model import MODEL_FILE, input_arrays
from hwgen.interface import Arrays, DirectedTest, Probes, Sweep
from hwgen.model import host, host_report, storage
from hwgen.parts import Fabric, Part, Resources
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section

#: The random frames that `hwgen sim` sends. Each takes one cycle.
_FRAMES = 2000


class ParallelCnn(Cnn):
    """A quantized model as one circuit that takes a frame in every cycle."""

    fills_period = True

    @model_validator(mode="after")
    def _has_no_choices(self) -> Self:
        if self.reloadable:
            raise InputError(
                "latency builds the weights into adders, so they cannot be reloadable. Give one."
            )
        if self.pin:
            raise InputError(
                "latency builds all layers in parallel, so none takes a pin. Give one."
            )
        if self.pipelining:
            raise InputError("latency and pipelining both set the pipeline's depth. Give one.")
        return self

    def fabric_on(self, part: Part) -> Fabric:
        return part.fabric

    @cached_property
    def plan(self) -> ParallelPlan:  # type: ignore[override]
        assert self.latency is not None
        # Any rate is met, except one of more than a frame a cycle, which this refuses.
        _ = self._wanted_cycles
        if not (compilers := self._reused.parallel):
            compilers.append(ParallelCompiler(self.graph))
        return compilers[0].plan(self.latency, self.target, self.clock)

    def summary(self) -> str:
        return f"Fully parallel {super().summary()}"

    @property
    def fits(self) -> bool:
        return self.target.fits(self.hardware.cost())

    def fits_at_some_rate(self) -> bool:
        return self.fits or self.replace(latency=None).fits_at_some_rate()

    def cost_on(self, part: Part) -> Resources:
        return replace(self.plan, fabric=part.fabric).pipeline.cost() + self.shell_cost

    @property
    def macs_per_cycle(self) -> float:
        return self.graph.macs

    def stages(self) -> list[Stage]:
        return reports.stages(self.plan)

    def alternatives(self) -> Iterator[Self]:
        yield self

    def at_rate(self, per_cycle: float) -> Self | None:
        return self if per_cycle <= self.rate().per_cycle else None

    @cached_property
    def _weights(self) -> None:
        return None

    def cases(self, rng: np.random.Generator) -> dict[str, Arrays]:
        """Enough random frames to fill the pipeline twice, so that stalls find it full."""
        graph, count = self.graph, 2 * self.plan.latency + 4
        frames = input_arrays(graph, lambda name: host.random_frames(graph, rng, count, name))
        return super().cases(rng) | {"random frames": frames}

    def sweeps(self, rng: np.random.Generator) -> dict[str, Sweep]:
        """No probe sees the sums, and rounding hides a wrong low bit from all but a few frames."""
        frames = input_arrays(self.graph, partial(host.random_frames, self.graph, rng, _FRAMES))
        return varied_sweep(self.graph, rng) | {"many random frames": Sweep(frames)}

    def probes(self) -> Probes:
        return Probes()

    def core_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return {}

    def core_report(self) -> Report:
        sections = [host_report.describe(self.graph)]
        if not self.fits:
            sections.append(Section("This latency does not fit", [f"{WAY_OUT}."]))
        return reports.describe(self.plan, self.clock) + Report({}, sections)

    def core_manual(self) -> list[Section]:
        return reports.manual(self.graph) + host_report.long_constants(self.graph)

    def floorplan(self) -> Floorplan:
        return []

    def attachments(self) -> dict[str, bytes]:
        return {MODEL_FILE: storage.dumps(self.graph)}
