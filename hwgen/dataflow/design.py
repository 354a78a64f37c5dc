"""The `cnn` family: a quantized model as a pipeline in which every layer has its own hardware."""

import re
import shlex
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np

from hwgen.dataflow import choices, reports, transport
from hwgen.dataflow.compiler.fusion import NodeGroup
from hwgen.dataflow.compiler.pins import pin_warnings
from hwgen.dataflow.compiler.plan import PipelinePlan
from hwgen.dataflow.hardware import loader
from hwgen.dataflow.host_code import host_code
from hwgen.dataflow.options import CnnOptions, ReusedPlanning
from hwgen.dataflow.probes import probes, varied_frames
from hwgen.dataflow.retraining import WAY_OUT, conformed
from hwgen.design import Floorplan, Rate, Stage
from hwgen.design.model import (
    MODEL_FILE,
    READING_OPTIONS,
    Reused,
    input_arrays,
    input_codes,
)
from hwgen.hdl.block import Block
from hwgen.interface import Arrays, DirectedTest, Interface, Job, Probes, SelfTest, Sweep
from hwgen.model import host, host_report, storage
from hwgen.model.graph import Graph
from hwgen.parts import Part, Resources
from hwgen.streams.layout import StreamLayout
from hwgen.util.errors import InputError
from hwgen.util.options import option_key
from hwgen.util.reports import Report, Section

#: Above this many cycles a frame, `hwgen sim` sends fewer frames.
_SHORT_FRAME = 2000
#: The options that the graph depends on.
_READING = READING_OPTIONS | {"reloadable"}


def _wiring(group: NodeGroup) -> tuple[str | None, ...]:
    return group.name, group.in_port, group.out_port


class Cnn(CnnOptions):
    """A streaming pipeline for a quantized ONNX, QONNX or TFLite model."""

    weights_file: ClassVar[str] = "weights.bin"

    def __new__(cls, reused: Reused | None = None, /, **options: Any) -> Self:
        """With a latency or several devices, a subclass describes the hardware."""
        from hwgen.dataflow.chain.design import ChainCnn
        from hwgen.dataflow.parallel.design import ParallelCnn

        given = {option_key(key): value for key, value in options.items() if value is not None}
        is_chain = not re.fullmatch(r"\s*\+?0*1(\.0*)?\s*", str(given.get("devices", 1)))
        if is_chain and "latency" in given:
            raise InputError("latency builds the model as one circuit, on one device. Give one.")
        kind = ParallelCnn if "latency" in given else ChainCnn if is_chain else Cnn
        return cast(Self, object.__new__(kind if cls is Cnn else cls))

    def replace(self, **changes: Any) -> Self:
        """A new rate replaces the old one. The graph and compilers are reused if still valid."""
        if changes.keys() & {"cycles", "fps"}:
            changes = {"cycles": None, "fps": None} | changes
        reused = ReusedPlanning()
        if not changes.keys() & _READING:
            compilers = {} if "pin" in changes else self._reused.compilers
            reused = ReusedPlanning(self.graph, compilers, self._reused.parallel)
        given = {name: getattr(self, name) for name in self.model_fields_set}
        kind: Any = Cnn if changes.keys() & {"latency", "devices"} else type(self)
        return kind(reused, **given | changes)

    def reloaded(
        self, model: Path | Graph, *, input_format: str | None, host_fallback: bool
    ) -> Self:
        """This design, with the same foldings, for a model that differs only in its values."""
        if not self.reloadable:
            raise InputError(f"{self.top} has no weights to reload. Generate it with --reloadable.")
        if self._stored_model and not self._stored_foldings:
            raise InputError(
                f"the bundle's design.toml, {MODEL_FILE} or {choices.CHOICES_FILE} was changed, so "
                "the weights would not suit its Verilog. Undo the edit, or generate it again."
            )
        if not isinstance(model, Graph):
            model = self._read(model, input_format, host_fallback and self.graph)
        reused = ReusedPlanning(foldings=list(self.plan.foldings.values()))
        other = self._derived(reused, model=conformed(model, self.graph), name=self.top)
        groups = other._compiler(self.target).groups
        if list(map(_wiring, groups)) != list(map(_wiring, self.plan.foldings)):
            raise InputError(
                f"the new model names or connects its layers and ports differently.\n{WAY_OUT}"
            )
        return other

    def default_name(self) -> str:
        return "cnn" if isinstance(self.model, Graph) else self.model.stem

    def summary(self) -> str:
        graph, layers = self.graph, len(self.plan.costs) - len(self.graph.inputs)
        given, results = (
            " and ".join(str(node.shape) for node in nodes)
            if len(nodes) < 3
            else f"{len(nodes)} {side}"
            for side, nodes in (
                ("inputs", [port.node for port in graph.inputs]),
                ("outputs", [*graph.hardware_outputs.values()]),
            )
        )
        return (
            f"{'Reloadable CNN' if self.reloadable else 'CNN'} pipeline of {layers} "
            f"layer{'s' * (layers != 1)}, {given} to {results}, "
            f"{graph.macs:,} MACs a frame"
        )

    def build_hardware(self) -> Block:
        return self.plan.pipeline

    def core_breakdown(self) -> dict[str, Resources]:
        return {group.name: cost for group, cost in self.plan.costs.items()}

    @property
    def fits(self) -> bool:
        """Each SLR must hold the layers that are placed in it."""
        return self.plan.fits(self.target) and (not self.shell or super().fits)

    def _fastest_fitting(self) -> PipelinePlan | None:
        """For a design that does not fit. Without a rate, its own search has failed already."""
        part, cycles = self._room(self.target), self._wanted_cycles
        return self._compiler(part).fastest_fitting(part, cycles) if cycles else None

    def fits_at_some_rate(self) -> bool:
        return self.fits or self._fastest_fitting() is not None

    def cost_on(self, part: Part) -> Resources:
        """Fold the layers again for `part`, and assume that the buffers cost what they do here."""
        cycles = self._wanted_cycles or self.plan.interval
        there, here = (
            self._compiler(p).estimate(cycles, self._room(p)) for p in (part, self.target)
        )
        buffers = (self.hardware.cost() - here).as_dict()
        return there + Resources(**{k: max(buffers[k], 0) for k in ("lut", "ff", "bram36")})

    @property
    def macs_per_cycle(self) -> float:
        return sum(reports.multipliers(self.plan, group) for group in self.plan.foldings)

    def core_rate(self) -> Rate:
        return Rate(1 / self.plan.interval, "frame")

    def stages(self) -> list[Stage]:
        return reports.stages(self.plan)

    def alternatives(self) -> Iterator[Self]:
        compiler = self._compiler(self.target)
        cycles, least = compiler.most_cycles, compiler.least_interval(self.target)
        while cycles >= least:
            design = self.replace(cycles=cycles)
            yield design
            interval = design.plan.interval
            cycles = max(interval * 2 // 3, least) if interval > least else 0

    def at_rate(self, per_cycle: float) -> Self | None:
        cycles = int(min(1 / per_cycle + 1e-9, 1 << 62))
        is_reachable = cycles >= self._compiler(self.target).least_interval(self.target)
        design = self.replace(cycles=cycles) if is_reachable else None
        return design if design and design.rate().per_cycle * cycles > 1 - 1e-9 else None

    def over(self, devices: int) -> Self:
        cycles = self._wanted_cycles or self.plan.layers_interval
        self._compiler(self.target).check_layers_fit(cycles, self.target)
        return self.replace(devices=devices, cycles=cycles)

    def core_interface(self) -> Interface:
        return transport.interface_of(self.plan)

    def core_self_test(self, rng: np.random.Generator) -> SelfTest:
        return transport.self_test(self.graph, self.plan, self._weights, rng)

    def bus_bottleneck(self) -> str | None:
        load, wanted = self.bus_load, self._wanted_cycles
        is_late = load and wanted and load.slowdown > 1 and load.rate.per_cycle * wanted < 1 - 1e-9
        return load.verdict(self.clock) if load and is_late else None

    def stream_layouts(self) -> dict[str, StreamLayout]:
        return transport.layouts_of(self.plan)

    def stream_traffic(self) -> dict[str, float]:
        return {port: layout.packet for port, layout in self.stream_layouts().items()}

    @cached_property
    def _weights(self) -> np.ndarray | None:
        stores = self.plan.pipeline.loaded_memories
        return loader.image(stores) if stores else None

    def _check_weights_file(self) -> None:
        """Refuse to run a bundle whose weights file is wrong, since users' own hosts load it."""
        if self._weights is None or not (self._stored_model and self._stored_foldings):
            return
        path = self._stored_model.with_name(self.weights_file)
        if not path.is_file() or path.read_bytes() != self._weights.tobytes():
            restore = shlex.join(["hwgen", "reload", str(path.parent), str(self.model)])
            raise InputError(
                f"{path} does not hold the weights of the bundle's model. Restore it with "
                f"`{restore}`."
            )

    def core_job(self, inputs: Arrays) -> Job:
        self._check_weights_file()
        codes = input_codes(self.graph, inputs)
        return transport.Frames(self.graph, self.plan, codes).job(self._weights)

    def cases(self, rng: np.random.Generator) -> dict[str, Arrays]:
        graph, is_short = self.graph, self.plan.interval <= _SHORT_FRAME
        corners = input_arrays(graph, partial(host.corner_frames, graph))
        random = input_arrays(graph, partial(host.random_frames, graph, rng, 4 if is_short else 1))
        if is_short:
            return {"random frames": random, "extreme frames": corners}
        both = {key: np.concatenate([x, corners[key][-1:]]) for key, x in random.items()}
        return {"random and extreme frames": both}

    def sweeps(self, rng: np.random.Generator) -> dict[str, Sweep]:
        return varied_frames(self.graph, self.plan, rng)

    def probes(self) -> Probes:
        return probes(self.graph, self.plan)

    def core_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return transport.directed_tests(self.plan, self._weights)

    def core_report(self) -> Report:
        plan, part = self.plan, self._room(self.target)
        formats = {n: fmt.element for n, fmt in reports.port_formats(plan, self.graph).items()}
        sections = [host_report.describe(self.graph, formats)]
        if warnings := pin_warnings(self.pin, list(plan.foldings)):
            sections.append(Section("Warnings", warnings))
        if not plan.fits(part):
            sections.append(reports.shortfall(plan, self._fastest_fitting(), part, self.clock))
        return reports.describe(plan, self.clock) + Report({}, sections)

    def core_manual(self) -> list[Section]:
        words = 0 if self._weights is None else len(self._weights)
        return reports.manual(self.plan, self.graph, words) + host_report.long_constants(self.graph)

    def setup_on_a_chip(self) -> str | None:
        if self._weights is None:
            return None
        return "control.loaded may start at 1. After power-up, load the weights whatever it says."

    def floorplan(self) -> Floorplan:
        return reports.floorplan(self.plan.instances, self.top)

    def host_code(self) -> dict[str, str]:
        return host_code(self, self.graph, self.weights_file, self._weights)

    def attachments(self) -> dict[str, bytes]:
        model = storage.dumps(self.graph)
        record = choices.dumps(self.plan.foldings, self._request, model)
        files = {MODEL_FILE: model, choices.CHOICES_FILE: record}
        if self._weights is not None:
            files[self.weights_file] = self._weights.tobytes()
            files[f"{self.top}.h"] = loader.REGISTERS.c_header(self.top).encode()
        return files
