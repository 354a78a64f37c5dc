"""The options of the `cnn` family, and the plan that they lead to."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, PrivateAttr, model_validator

from hwgen.dataflow import choices, transport
from hwgen.dataflow.chain.cable import MIN_DELAY
from hwgen.dataflow.compiler.foldings import Folding
from hwgen.dataflow.compiler.fusion import NodeGroup
from hwgen.dataflow.compiler.plan import PipelinePlan
from hwgen.dataflow.compiler.search import Compiler
from hwgen.dataflow.parallel.plan import ParallelCompiler
from hwgen.design.chains import MAX_DEVICES
from hwgen.design.model import (
    ModelDesign,
    Reused,
)
from hwgen.model.graph import Graph
from hwgen.model.graph.decoders import has_tokens
from hwgen.model.importers.reader import HostFallback
from hwgen.model.reader import read_model
from hwgen.parts import Fabric, Part
from hwgen.streams.design import StreamDesign
from hwgen.util.errors import InputError
from hwgen.util.options import Repeatable
from hwgen.util.progress import progress


@dataclass(frozen=True)
class ReusedPlanning(Reused):
    #: Shared by all designs with the same graph and pins, as they cache each layer's costs.
    compilers: dict[Fabric, Compiler] = field(default_factory=dict, compare=False)
    #: Shared likewise by designs with a latency. It holds one compiler, once that is needed.
    parallel: list[ParallelCompiler] = field(default_factory=list, compare=False)
    #: The folding of each layer, where the hardware must stay the same.
    foldings: Sequence[Folding] = field(default=(), compare=False)


class CnnOptions(StreamDesign, ModelDesign):
    """A model, its rate, and what else decides the folding of its layers."""

    family: ClassVar[str] = "cnn"

    cycles: int | None = Field(
        None, ge=1, description="Maximum cycles per frame.  [default: the fastest that fits]"
    )
    fps: float | None = Field(None, gt=0, description="Minimum frames per second at --clock.")
    latency: int | None = Field(
        None,
        ge=0,
        description="Maximum cycles from a frame to its result. Builds a small model fully in "
        "parallel, for a frame every cycle.",
    )
    pin: Repeatable = Field(
        (),
        description="Fix a layer's parallelism and resources, as in conv2:inputs=8,outputs=4,"
        "taps=3,arithmetic=lut,weights=bram,buffer=lut. Give any of these; repeat for more layers.",
    )
    reloadable: bool = Field(False, description="Load weights at run time; see `hwgen reload`.")
    devices: int | None = Field(
        None, ge=1, le=MAX_DEVICES, description="Cut the pipeline into a chain of this many parts."
    )
    link_width: int | None = Field(
        None,
        ge=32,
        le=1024,
        multiple_of=16,
        description="Bits in a word of the links between devices.  [default: 64]",
    )
    link_clock: float | None = Field(
        None, ge=1, le=1000, description="Those links' clock rate in MHz.  [default: 156.25]"
    )
    link_delay: int | None = Field(
        None,
        ge=MIN_DELAY,
        le=10_000,
        description="Their longest delay, one way, in cycles of that clock.  [default: 64]",
    )

    _reused: ReusedPlanning = PrivateAttr(default_factory=ReusedPlanning)

    @model_validator(mode="after")
    def _one_rate(self) -> Self:
        if self.cycles and self.fps:
            raise InputError("cycles and fps both set the rate. Give one.")
        return self

    @cached_property
    def graph(self) -> Graph:
        graph = super().graph
        if has_tokens(graph):
            model = "MODEL" if isinstance(self.model, Graph) else shlex.quote(str(self.model))
            raise InputError(
                "the model is a transformer: it has attention, a norm or a lookup, which a "
                f"pipeline lacks. Run: hwgen generate npu {model} --rows 32 --cols 32\n"
                "Or pass --host-fallback, to run norms and attention in onnxruntime."
            )
        return graph

    def _read(self, path: Path, input_format: str | None, host_fallback: HostFallback) -> Graph:
        return read_model(
            path,
            input_format=input_format,
            host_fallback=host_fallback,
            reloadable=self.reloadable,
            stateful=self.stateful,
        )

    def _compiler(self, part: Part) -> Compiler:
        compilers, fabric = self._reused.compilers, self.fabric_on(part)
        if fabric not in compilers:
            compilers[fabric] = Compiler(self.graph, fabric, self.pin, reloadable=self.reloadable)
        return compilers[fabric]

    def _room(self, part: Part) -> Part:
        """All that the layers may fill."""
        return part

    @property
    def _wanted_cycles(self) -> int | None:
        if not self.fps:
            return self.cycles
        if self.fps > self.clock * 1e6:
            raise InputError(
                f"fps is {self.fps:g}, more than one frame per cycle. Lower it, or raise clock."
            )
        return int(min(self.clock * 1e6 / self.fps * (1 + 1e-12), 1 << 62))

    @property
    def _request(self) -> list[Any]:
        """Everything but the model that the foldings depend on. Bundles store it."""
        return [
            self.target.id,
            self.target.definition,
            self._wanted_cycles,
            self.pin,
            self.reloadable,
            *["deep"] * self.fabric.deep,
        ]

    @cached_property
    def _stored_foldings(self) -> dict[NodeGroup, Folding] | None:
        """The foldings of the bundle that this design was read from, if they still apply."""
        if not (model := self._stored_model):
            return None
        return choices.recall(model, self._request, self._compiler(self.target).groups)

    @cached_property
    def plan(self) -> PipelinePlan:
        part, cycles = self._room(self.target), self._wanted_cycles
        compiler = self._compiler(part)
        reused = dict(zip(compiler.groups, self._reused.foldings, strict=False))
        if foldings := reused or self._stored_foldings:
            return compiler.plan(foldings, part)
        with progress("Folding layers"):
            if cycles:
                return compiler.at_rate(cycles, part)
            return self._for_the_bus(compiler.fastest(part), part)

    def _for_the_bus(self, fastest: PipelinePlan, part: Part) -> PipelinePlan:
        """Layers that are faster than a packed bus would only take more room."""
        if not self.stream_width:
            return fastest
        layouts = transport.layouts_of(fastest)
        shell = self.shell_around(transport.interface_of(fastest), layouts)
        words = max(shell.bus_beats(port, layout.packet) for port, layout in layouts.items())
        cycles = int(words / (shell.ratio or 1))
        return self._compiler(part).at_rate(cycles, part) if cycles > fastest.interval else fastest
