"""What `Cnn(devices=...)` gives: the same pipeline, cut into a chain of devices."""

import hashlib
from collections.abc import Iterator
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from pydantic import model_validator

from hwgen.dataflow.chain import bench, reports
from hwgen.dataflow.chain.cable import Cable
from hwgen.dataflow.chain.device import Device
from hwgen.dataflow.chain.device_design import DeviceDesign
from hwgen.dataflow.chain.hardware import DeviceChain
from hwgen.dataflow.chain.interface import chain_interface, device_interface
from hwgen.dataflow.chain.link import Link
from hwgen.dataflow.chain.plan import ChainPlan, PartChain
from hwgen.dataflow.design import Cnn
from hwgen.design import Floorplan
from hwgen.design.chains import footprint
from hwgen.design.top import top_module
from hwgen.hdl.block import Block
from hwgen.interface import Arrays, Deadline, DirectedTest, Interface, Job, Probes, SelfTest
from hwgen.model import storage
from hwgen.parts import KINDS, Part, Resources
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section

#: One lane of Aurora 64B/66B at 10 Gb/s. PG074 gives its latency as 55 cycles at most, which
#: leaves time for some metres of cable.
DEFAULT_WIDTH, DEFAULT_MHZ, DEFAULT_DELAY = 64, 156.25, 64
#: Modules' names are cut short, and must keep the device's number.
_MOST_OF_NAME = 60


class ChainCnn(Cnn):
    """A pipeline whose layers are divided among several devices."""

    @model_validator(mode="after")
    def _has_only_streams(self) -> Self:
        for name in "reloadable", "soft_reset", "bus_clock":
            if getattr(self, name):
                raise InputError(
                    f"{name} needs one device: those of a chain have only streams, each on the "
                    f"device's own clock. Leave out {name} or devices."
                )
        return self

    @property
    def link(self) -> Link:
        ratio = (self.link_clock or DEFAULT_MHZ) / self.clock
        return Link(self.link_width or DEFAULT_WIDTH, ratio, self.link_delay or DEFAULT_DELAY)

    def _room(self, part: Part) -> Part:
        assert self.devices
        return PartChain.of(part, self.devices, self.link)

    @property
    def _request(self) -> list[Any]:
        return [*super()._request, self.devices, astuple(self.link)]

    @property
    def chain(self) -> ChainPlan:
        return cast(ChainPlan, self.plan)

    @cached_property
    def _devices(self) -> list[Device]:
        # Bitstreams of different designs must not connect, since their results would look right.
        folded = [astuple(folding) for folding in self.plan.foldings.values()]
        # The link's options set the lanes in a word, and the modulus of the credits.
        words = [
            [(fifo.width, fifo.depth) for fifo in self.chain.credits(link)]
            for link in range(len(self.chain.arrivals))
        ]
        text = repr([folded, self.link_streams(), words]).encode()
        identity = int.from_bytes(hashlib.sha256(storage.dumps(self.graph) + text).digest()[:8])
        return list(map(self._packed, self.chain.devices(identity).each))

    @cached_property
    def _device_designs(self) -> list[DeviceDesign]:
        whole = super().interface()
        return [
            DeviceDesign(
                name=f"{self.top[:_MOST_OF_NAME]}_device{index}",
                part=self.part,
                clock=self.clock,
                pipelining="deep" if self.fabric.deep else "normal",
                chain=self.chain,
                index=index,
                block=device,
                ports=device_interface(whole, device, index),
            )
            for index, device in enumerate(self._devices)
        ]

    def _packed(self, device: Device) -> Device:
        if not (self.shell and (own := device.in_formats | device.out_formats)):
            return device
        streams = tuple(bus for bus in self.shell.core.streams if bus.member in own)
        layouts = tuple(self.shell.layout(bus.member) for bus in streams)
        return replace(device, shell=replace(self.shell, core=Interface(streams), layouts=layouts))

    def device_designs(self) -> list[DeviceDesign]:
        return self._device_designs

    def link_streams(self) -> list[list[str]]:
        return [[group.name for group in link] for link in self.chain.partition.carried]

    def link_logic(self) -> tuple[list[Block], float]:
        ends = (end for device in self.device_designs() for end in device.block.ends.values())
        return [*ends], self.link_clock or DEFAULT_MHZ

    def summary(self) -> str:
        return f"{super().summary()}, on {self.devices} devices"

    def build_hardware(self) -> Block:
        tops = tuple(map(top_module, self.device_designs()))
        return DeviceChain(tops, Cable(self.link.width, self.link.delay, self.target.fabric))

    @cached_property
    def hardware(self) -> Block:
        """Any shell is inside the first device and the last."""
        return self.build_hardware()

    @property
    def shell_cost(self) -> Resources:
        return self.hardware.cost() - self.chain.pipeline.cost()

    @property
    def fits(self) -> bool:
        return all(device.fits for device in self.device_designs())

    def cost_on(self, part: Part) -> Resources:
        """Of each resource, the most that any one device would take."""
        most, total, there = footprint(self), self.hardware.cost(), super().cost_on(part)
        guides = {kind: kind if total[kind] else "lut" for kind in KINDS}
        return Resources(
            **{k: there[k] * most[guide] / total[guide] for k, guide in guides.items()}
        )

    def bottleneck(self) -> str | None:
        wanted = self._wanted_cycles
        return reports.bottleneck(self.chain) if wanted and self.plan.interval > wanted else None

    def alternatives(self) -> Iterator[Self]:
        """Once a link sets the rate, faster layers gain nothing."""
        for design in super().alternatives():
            if design.bottleneck():
                return
            yield design

    def interface(self) -> Interface:
        whole = chain_interface(super().interface(), self._devices)
        return replace(whole, taps=tuple(bench.on_devices(self.chain, self._devices, whole.taps)))

    def job(self, inputs: Arrays) -> Job:
        job = super().job(inputs)
        # The links' clocks drift against the devices', so the schedule is only an estimate.
        deadline = job.deadline and Deadline(job.deadline.cycles)
        return replace(job, timeout=bench.timeout(self.link, job.timeout), deadline=deadline)

    def self_test(self) -> SelfTest | None:
        test = super().self_test()
        return test and replace(test, timeout=bench.timeout(self.link, test.timeout))

    def probes(self) -> Probes:
        return bench.probes(self.chain, self._devices, super().probes())

    def core_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return super().core_tests(rng) | bench.damaged_words(self.chain, rng)

    def directed_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return {
            name: replace(test, timeout=bench.timeout(self.link, test.timeout))
            for name, test in super().directed_tests(rng).items()
        }

    def core_report(self) -> Report:
        devices = reports.devices(self.device_designs())
        return super().core_report() + devices + reports.links(self.chain, self.clock)

    def manual(self) -> list[Section]:
        return reports.manual(self.top, self.device_designs(), self.link) + super().manual()

    def floorplan(self) -> Floorplan:
        """Each device has its own."""
        return []
