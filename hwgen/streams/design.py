"""The options that every family with streams has, and how they change its hardware and jobs."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from hwgen.design import Design, Rate
from hwgen.hdl.block import Block
from hwgen.host.driver import Stream
from hwgen.interface import CORE, Arrays, DirectedTest, Interface, Job, SelfTest
from hwgen.parts import Resources
from hwgen.streams import jobs, reports
from hwgen.streams.layout import StreamLayout, StreamWidth
from hwgen.streams.plan import ShellPlan
from hwgen.streams.shell import Shell
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section

#: The most by which the bus clock may differ from the design's, either way.
MAX_CLOCK_RATIO = 16


class StreamDesign(Design):
    """A design with AXI4-Stream ports. Its `core_` methods describe it without any shell."""

    stream_width: StreamWidth | None = Field(
        None, description="Pack each stream into this many bits, in whole bytes, for a DMA."
    )
    soft_reset: bool | None = Field(None, description="Add a register that resets the design.")
    bus_clock: float | None = Field(
        None, ge=0.001, le=2000, description="Run the ports on bus_aclk, at this rate in MHz."
    )

    @model_validator(mode="after")
    def _has_near_clocks(self) -> Self:
        low, high = self.clock / MAX_CLOCK_RATIO, self.clock * MAX_CLOCK_RATIO
        if self.bus_clock and not low <= self.bus_clock <= high:
            raise InputError(
                f"bus_clock is {self.bus_clock:g} MHz, but with a clock of {self.clock:g} it must "
                f"be {low:g} to {high:g}. Change one."
            )
        return self

    # What each family implements. `build_hardware` gives the core.

    @abstractmethod
    def core_interface(self) -> Interface:
        """Its one flag is `error`."""

    @abstractmethod
    def core_job(self, inputs: Arrays) -> Job: ...

    @abstractmethod
    def core_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]: ...

    @abstractmethod
    def core_self_test(self, rng: np.random.Generator) -> SelfTest: ...

    @abstractmethod
    def core_breakdown(self) -> dict[str, Resources]: ...

    @abstractmethod
    def core_report(self) -> Report: ...

    @abstractmethod
    def core_manual(self) -> list[Section]: ...

    def core_rate(self) -> Rate:
        return super().rate()

    @abstractmethod
    def stream_layouts(self) -> Mapping[str, StreamLayout]:
        """What the beats of each stream hold."""

    @abstractmethod
    def stream_traffic(self) -> Mapping[str, float]:
        """Each stream's beats for one unit of `core_rate`, where that is known."""

    def bus_bottleneck(self) -> str | None:
        """A sentence on the bus, if it keeps the design from a rate that was asked for."""
        return None

    # The same around the shell

    @cached_property
    def shell(self) -> ShellPlan | None:
        if not (self.stream_width or self.soft_reset or self.bus_clock):
            return None
        return self.shell_around(self.core_interface(), self.stream_layouts())

    def shell_around(self, core: Interface, layouts: Mapping[str, StreamLayout]) -> ShellPlan:
        return ShellPlan(
            core,
            tuple(layouts[bus.member] for bus in core.streams),
            self.fabric,
            self.stream_width and self.stream_width // 8,
            bool(self.soft_reset),
            self.bus_clock and self.bus_clock / self.clock,
        )

    @cached_property
    def hardware(self) -> Block:
        core = self.build_hardware()
        return Shell(core, self.shell) if self.shell else core

    @property
    def shell_cost(self) -> Resources:
        costs = self.hardware.breakdown() if self.shell else {}
        return sum((cost for name, cost in costs.items() if name != CORE), Resources())

    @property
    def bus_load(self) -> reports.BusLoad | None:
        if not (self.shell and (self.stream_width or self.bus_clock)):
            return None
        return reports.BusLoad(self.shell, self.core_rate(), self.stream_traffic())

    def bus_logic(self) -> list[Block]:
        """The blocks with logic on the bus clock."""
        if not (self.shell and self.bus_clock):
            return []
        stages = (x for bus in self.shell.core.streams for x in self.shell.stages(bus))
        return [x.block for x in stages if x.domain or x.block.domains()]

    def host_streams(self) -> dict[str, Stream]:
        """How the host code lays out each stream."""
        streams, layouts = {}, self.stream_layouts()
        for bus in self.interface().streams:
            x = layouts[bus.member]
            form = (0, x.framing) if bus.has_keep else (x.lanes, "tlast")
            streams[bus.member] = Stream(bus.name, bus.bytes, x.element, x.row, *form)
        return streams

    def interface(self) -> Interface:
        return self.shell.interface if self.shell else self.core_interface()

    def job(self, inputs: Arrays) -> Job:
        job = self.core_job(inputs)
        return jobs.shell_job(self.shell, job) if self.shell else job

    def directed_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        tests = self.core_tests(rng)
        return jobs.shell_tests(self.shell, tests) if self.shell else tests

    def self_test(self) -> SelfTest | None:
        test = self.core_self_test(np.random.default_rng(0))
        return jobs.shell_self_test(self.shell, test) if self.shell else test

    def breakdown(self) -> dict[str, Resources]:
        return self.core_breakdown() | ({"bus adapters": self.shell_cost} if self.shell else {})

    def rate(self) -> Rate:
        return load.rate if (load := self.bus_load) else self.core_rate()

    def describe(self) -> Report:
        report = self.core_report()
        return load.amended(report, self.clock) if (load := self.bus_load) else report

    def manual(self) -> list[Section]:
        return (reports.manual(self.shell) if self.shell else []) + self.core_manual()
