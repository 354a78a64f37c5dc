"""The `gemm` family: an array inside an engine that fetches, tiles and stores by itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hwgen.design import Stage
from hwgen.design.memory import MemoryLatency, MemoryRate
from hwgen.gemm import firmware, golden, reports
from hwgen.gemm.cases import engine_cases
from hwgen.gemm.directed import engine_tests
from hwgen.gemm.driver import driver, python_driver
from hwgen.gemm.hardware.engine import Engine
from hwgen.gemm.host import engine_job, placement_of, self_test
from hwgen.gemm.operation import parse
from hwgen.gemm.plan import EnginePlan, container
from hwgen.interface import Arrays, DirectedTest, Interface, Job, SelfTest
from hwgen.interface.cpu import Cpu, CpuRun
from hwgen.interface.memory import USUAL_LATENCY, MemorySpeed
from hwgen.model.workloads import MatrixLayer, Workload, load_workload
from hwgen.numerics import ceil_div
from hwgen.numerics.requantize import Requantizer
from hwgen.parts import Resources
from hwgen.parts.resources import grouped
from hwgen.systolic.array_design import ArrayDesign
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section

#: Scratchpad depths in words, largest first: those tried with `--scratchpad`, and without it.
_DEPTHS = [1 << bits for bits in range(17, 2, -1)]
_USUAL_DEPTHS = [words for words in _DEPTHS if 512 <= words <= 1 << 14]
#: The share of a part's RAM that the scratchpads may take by default.
_RAM_SHARE = 0.55
#: In bytes.
_NARROWEST_BUS, _WIDEST_USUAL_BUS = 4, 64

_REPORTED_AS = {
    "array": "array",
    "transposer": "array",
    "pairs": "array",
    "a_pad": "scratchpads",
    "b_pad": "scratchpads",
    "drain": "result buffer",
    "output_stage": "output stage",
    "tiler": "tiling and windows",
    "loader": "tiling and windows",
    "reader": "AXI manager",
    **{f"{channel}_buffer": "AXI manager" for channel in ("ar", "r", "aw", "w")},
    "writer": "AXI manager",
}


class Gemm(ArrayDesign):
    """A GEMM engine on an AXI bus: an array with scratchpads, tiling and a job queue."""

    family: ClassVar[str] = "gemm"

    bus_width: Literal[32, 64, 128, 256, 512, 1024] | None = Field(
        None, description="AXI data width in bits.  [default: one row of operands, up to 512]"
    )
    scratchpad: int | None = Field(
        None,
        ge=1,
        le=1 << 16,
        description="Limit on operand buffers, in KiB.  [default: to suit the part]",
    )
    memory_latency: MemoryLatency = None
    memory_rate: MemoryRate = None

    @model_validator(mode="after")
    def _has_an_engine(self) -> Self:
        if self.bus_width and self.bus_width < (least := 8 * container(self.accumulator.bits)):
            raise InputError(
                f"bus_width is {self.bus_width}, narrower than one {self.accumulator} result. "
                f"Use {least} or more."
            )
        if self.sparsity and self.rows % 2:
            raise InputError(f"rows is {self.rows}, but a sparse engine needs an even number.")
        if self.scratchpad:
            self.build_hardware()
        return self

    @property
    def memory_speed(self) -> MemorySpeed:
        return MemorySpeed(self.memory_latency or USUAL_LATENCY, self.memory_rate)

    @property
    def _bus_bytes(self) -> int:
        return self.bus_width // 8 if self.bus_width else self._usual_bus_bytes

    @property
    def _usual_bus_bytes(self) -> int:
        a, b, c = (container(n.bits) for n in (self.activation, self.weight, self.accumulator))
        row = container(8 * max(self.rows * a, self.cols * b))
        return min(max(row, c, _NARROWEST_BUS), _WIDEST_USUAL_BUS)

    def around(self, array: Any) -> Engine:
        """The engine with the largest scratchpads that the option, or else the part, allows."""
        depths = _DEPTHS if self.scratchpad else _USUAL_DEPTHS
        plans = [EnginePlan(array, self._bus_bytes, words, self.max_k) for words in depths]
        engines = [Engine(plan) for plan in plans if plan.chunk_k]
        if not self.scratchpad:
            return next(filter(self._suits_part, engines), engines[-1])
        for engine in engines:
            if engine.scratchpad_bytes <= self.scratchpad << 10:
                return engine
        raise InputError(
            f"scratchpad is {self.scratchpad} KiB, too small for this array. "
            f"Use {ceil_div(engines[-1].scratchpad_bytes, 1024)} or more."
        )

    def _suits_part(self, engine: Engine) -> bool:
        a, b = engine.scratchpads
        shares = self.target.shares(a.store.cost() + b.store.cost())
        return max(shares["bram36"], shares["uram"]) <= _RAM_SHARE

    @cached_property
    def engine(self) -> Engine:
        return self.around(self.array)

    def alternatives(self) -> Iterator[Self]:
        """Arrays of the same proportions that the other options allow."""
        for size in ArrayDesign.alternatives(self.replace(scratchpad=None, sparsity=None)):
            with suppress(InputError):
                yield self.replace(rows=size.rows, cols=size.cols)

    def options(self) -> dict[str, Any]:
        """The ports depend on the bus width, so a bundle stores it even if it is the default."""
        return super().options() | {"bus_width": 8 * self._bus_bytes}

    def default_name(self) -> str:
        """The default bus width is left out, so that a stored bundle keeps its name."""
        bus = f"_bus{self.bus_width}" * (self._bus_bytes != self._usual_bus_bytes)
        return super().default_name() + bus + f"_{self.scratchpad}kib" * bool(self.scratchpad)

    def summary(self) -> str:
        return f"GEMM engine: {super().summary()}"

    def breakdown(self) -> dict[str, Resources]:
        return grouped(self.hardware.breakdown().items(), _REPORTED_AS, "registers and job queue")

    def interface(self) -> Interface:
        return self.engine.interface

    def matrices(self, inputs: Arrays) -> Arrays:
        return super().accept(inputs)

    def accept(self, inputs: Arrays) -> Arrays:
        # Laying out a job refuses what the registers cannot hold.
        placement_of(self.engine.plan, parse(self, inputs)).job(0)
        return inputs

    def golden(self, inputs: Arrays) -> Arrays:
        asked = parse(self, inputs)
        if windows := asked.layer.convolution:
            sums = golden.convolve(asked.a, asked.b, windows, asked.a_zero_point, self.product)
        else:
            sums = self.product(asked.a, asked.b)
        if not (by := asked.scaling):
            return {"c": golden.finish(sums, asked.bias, asked.relu).reshape(asked.shape)}
        number = self.activation.code
        scale = Requantizer.of(by.multiplier, by.shift, number.span, by.rounding, by.zero_point)
        values = golden.finish(sums, asked.bias, asked.relu, scale, by.table)
        return {"c": values.astype(number.dtype).reshape(asked.shape)}

    def job(self, inputs: Arrays) -> Job:
        return engine_job(self.engine.plan, parse(self, inputs))

    def firmware_sources(self) -> dict[str, str]:
        plan, top = self.engine.plan, self.top
        header = driver(plan, top, self.summary())
        return {f"{top}.h": header, f"{top}_calls.c": firmware.source(plan, top)}

    def run_on(self, cpu: Cpu, inputs: Arrays) -> CpuRun:
        return firmware.run_operation(cpu, self.engine.plan, parse(self, inputs))

    def cases(self, rng: np.random.Generator) -> dict[str, Arrays]:
        return super().cases(rng) | engine_cases(self, self.engine.plan, rng)

    def directed_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return engine_tests(self, self.engine.plan, rng)

    def describe(self) -> Report:
        plan, kib = self.engine.plan, self.engine.scratchpad_bytes / 1024
        style, macs = self.array.geometry.describe_macs()
        lines = [
            macs,
            f"Bus: {8 * plan.bus_bytes} bits. Results written per cycle: {plan.lanes}.",
            f"Scratchpads: {kib:,g} KiB, which reuse operands for K up to {plan.whole_k:,}. "
            f"A longer K, up to {plan.longest_k:,}, is streamed at about half the rate.",
        ]
        facts = {"mac": style, "max_k": plan.longest_k, "bus_width": 8 * plan.bus_bytes}
        return Report(facts | {"scratchpad_kib": kib}, [Section("Engine", lines)])

    def manual(self) -> list[Section]:
        return reports.manual(self.engine.plan, self.top, self.describe_sums())

    def self_test(self) -> SelfTest:
        rng, plan = np.random.default_rng(0), self.engine.plan
        inputs = self.random_operands(rng, self.rows + 1, 2 * self.rows + 1, self.cols + 1)
        return self_test(plan, parse(self, inputs), self.golden(inputs)["c"])

    def host_code(self) -> dict[str, str]:
        return python_driver(self, self.engine.plan)

    def attachments(self) -> dict[str, bytes]:
        return {f"{self.top}.h": driver(self.engine.plan, self.top, self.summary()).encode()}

    def workload(self, path: Path, batch: int = 1) -> tuple[Report, list[Stage]]:
        found = load_workload(path)
        batched = replace(found, layers=[layer.batched(batch) for layer in found.layers])
        return reports.workload_report(self.engine.plan, batched, self.clock, self.memory_speed)

    def run_layers(self, layers: Sequence[MatrixLayer]) -> tuple[Report, list[Stage]]:
        """The cycles and memory traffic of these layers, run one after another."""
        return reports.workload_report(
            self.engine.plan, Workload(layers), self.clock, self.memory_speed
        )
