"""One device of a chain as a design, for its scripts, its synthesis and its timing."""

from typing import ClassVar, NoReturn

import numpy as np
from pydantic import InstanceOf

from hwgen.dataflow import reports
from hwgen.dataflow.chain.device import Device
from hwgen.dataflow.chain.plan import ChainPlan
from hwgen.dataflow.compiler.fusion import NodeGroup
from hwgen.design import Design, Floorplan
from hwgen.hdl.block import Block
from hwgen.interface import CORE, Arrays, DirectedTest, Interface
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section


class DeviceDesign(Design):
    family: ClassVar[str] = "cnn"

    chain: InstanceOf[ChainPlan]
    index: int
    block: InstanceOf[Device]
    ports: InstanceOf[Interface]

    @property
    def groups(self) -> list[NodeGroup]:
        return [*self.chain.partition.runs[self.index]]

    def default_name(self) -> str:
        return f"device{self.index}"

    @property
    def holds(self) -> str:
        return " to ".join(dict.fromkeys([self.groups[0].name, self.groups[-1].name]))

    def summary(self) -> str:
        return f"Device {self.index} of a chain of {len(self.chain.partition.runs)}: {self.holds}"

    def describe(self) -> Report:
        return Report()

    def manual(self) -> list[Section]:
        return []

    def build_hardware(self) -> Block:
        return self.block

    def interface(self) -> Interface:
        return self.ports

    @property
    def macs_per_cycle(self) -> float:
        return sum(reports.multipliers(self.chain, group) for group in self.groups)

    @property
    def fits(self) -> bool:
        return self.chain.device_fits(self.index, self.target) and super().fits

    def floorplan(self) -> Floorplan:
        own = [each for each in self.chain.instances if each.group in self.groups]
        return reports.floorplan(own, self.top, "/".join([CORE, *self.block.path]))

    def accept(self, inputs: Arrays) -> NoReturn:
        raise InputError(f"{self.top} computes nothing alone. Run the whole chain.")

    def golden(self, inputs: Arrays) -> NoReturn:
        self.accept(inputs)

    def job(self, inputs: Arrays) -> NoReturn:
        self.accept(inputs)

    def cases(self, rng: np.random.Generator) -> dict[str, Arrays]:
        return {}

    def directed_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return {}
