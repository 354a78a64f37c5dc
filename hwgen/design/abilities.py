"""What only some designs can do.

A family has an ability by defining its methods, and callers test for it with `isinstance`.
The protocols have no properties, because `isinstance` would evaluate them.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from hwgen.design.core import Design
from hwgen.design.stages import HostWork, Period, Stage
from hwgen.interface import Arrays, Job, Probes, Sweep
from hwgen.interface.cpu import Cpu, CpuRun
from hwgen.util.errors import InputError
from hwgen.util.reports import Report

if TYPE_CHECKING:
    from hwgen.model.graph import Graph
    from hwgen.model.language.decoder import Decoder


@runtime_checkable
class Explorable(Protocol):
    """A design that comes in several sizes, for `hwgen explore`."""

    def alternatives(self) -> Iterator[Self]:
        """Designs that do the same job with less or more hardware, slowest first."""


@runtime_checkable
class Layered(Protocol):
    """A design that holds a model, and reports on it layer by layer."""

    def stages(self) -> list[Stage]:
        """The layers that the hardware runs, in order."""

    def host_work(self) -> HostWork:
        """The layers that the host runs, not counting the scaling of inputs and outputs."""


@runtime_checkable
class Pipelined(Layered, Protocol):
    """A design in which each layer has its own hardware. The stages' costs add up to the total."""

    def at_rate(self, per_cycle: float) -> Self | None:
        """The cheapest design that reaches this `Design.rate`, or None if none does."""

    def fits_at_some_rate(self) -> bool:
        """Whether this design, or a slower or faster one, fits the part."""


#: Each layer's SLR, in rising order, and the filter by which Vivado's `get_cells` finds the layer.
Floorplan = list[tuple[int, str]]


@runtime_checkable
class Floorplanned(Protocol):
    """A design with layers that may lie in different SLRs."""

    def floorplan(self) -> Floorplan:
        """Its filters hold wherever the design is instantiated."""


class ProgramCheck(NamedTuple):
    #: What is wrong with the program, or None.
    fault: str | None
    #: How it was checked, if the bench does not run it on the Verilog.
    note: str = ""


@runtime_checkable
class Programmable(Layered, Protocol):
    """A design that runs its model as a program, with the same hardware for every layer."""

    def timeline(self) -> list[Period]:
        """One period for each of the stages."""

    def compile(self) -> None:
        """Compile the model, or refuse it, without the time that counting its cycles takes."""

    def check_program(self, rng: np.random.Generator) -> ProgramCheck:
        """Check the bundle's program without a simulator, for `hwgen sim`."""


@runtime_checkable
class Generative(Protocol):
    """A design that may hold a language model, for `hwgen run --prompt`."""

    def decoder(self) -> "Decoder | None":
        """None if it holds a model of another kind."""

    def setup_job(self) -> Job:
        """Loads the model into memory, once for any number of texts."""

    def tokens_job(self, tokens: np.ndarray, position: int) -> Job:
        """Puts tokens into the text from `position` on, and gives the logits after the last.

        Its figures are that token's `cycles`, `bytes` and `needed_bytes`, the other tokens'
        `prompt_cycles`, and the `bus_bytes` of a beat.
        """


@runtime_checkable
class Embeddable(Protocol):
    """A design that a CPU beside it drives through the bundle's C headers, for `--soc`."""

    def firmware_sources(self) -> dict[str, str]:
        """Those headers, and the C of `accelerator_call`, which does what `run_on` asks for."""

    def run_on(self, cpu: Cpu, inputs: Arrays) -> CpuRun:
        """Compute the outputs of `Design.golden` there."""


@runtime_checkable
class TakesWorkload(Protocol):
    """A design whose cycle count depends on a file that is given with `--workload`."""

    def workload(self, path: Path, batch: int = 1) -> tuple[Report, list[Stage]]:
        """The report and the layers of that file, for `batch` inferences as one job."""


@runtime_checkable
class Reloadable(Protocol):
    """A design whose bundle can take another model with the same Verilog, for `hwgen reload`."""

    #: The attachment that the host loads into the hardware.
    weights_file: ClassVar[str]

    def reloaded(
        self, model: "Path | Graph", *, input_format: str | None, host_fallback: bool
    ) -> Self:
        """The same hardware for `model`, or an `InputError` that says why there is none."""


@runtime_checkable
class Probeable(Protocol):
    """A design with built-in weights, which `hwgen sim` checks inside the hardware."""

    def probes(self) -> Probes:
        """The internal signals and memories to check."""

    def sweeps(self, rng: np.random.Generator) -> dict[str, Sweep]:
        """Named jobs that exercise rarely used weights. Each is run once."""


@runtime_checkable
class NamesOutputs(Protocol):
    """A design whose model names its outputs, of which there may be several."""

    def output_names(self) -> list[str]:
        """The model's own names for the first arrays of `Design.golden`, in order."""


class GoldenRun(NamedTuple):
    outputs: Arrays
    #: Makes the report on this run. It is called only when needed, as it may be slow.
    assess: Callable[[], Report] = Report


@runtime_checkable
class Assessable(Protocol):
    """A design that adds to the report of `hwgen run`: spike rates, say, or rounding."""

    def golden_run(self, inputs: Arrays) -> GoldenRun:
        """As `Design.golden`, with a report that can use what the golden model saw inside."""


@runtime_checkable
class Plottable(Protocol):
    """A design that can draw a run, for `hwgen run --plot`."""

    def plot(self, inputs: Arrays, outputs: Arrays, path: Path) -> None:
        """Write the picture to `path`."""


# For callers that treat all designs alike.


def stages_of(design: Design) -> list[Stage]:
    return design.stages() if isinstance(design, Layered) else []


def timeline_of(design: Design) -> list[Period]:
    return design.timeline() if isinstance(design, Programmable) else []


def host_work_of(design: Design) -> HostWork:
    return design.host_work() if isinstance(design, Layered) else HostWork()


def floorplan_of(design: Design) -> Floorplan:
    return design.floorplan() if isinstance(design, Floorplanned) else []


def probes_of(design: Design) -> Probes:
    return design.probes() if isinstance(design, Probeable) else Probes()


def results_of(design: Design, outputs: Arrays) -> Arrays:
    """The outputs that `hwgen run` saves, under the names that it gives them."""
    names = design.output_names() if isinstance(design, NamesOutputs) else list(outputs)[:1]
    return dict(zip(names, outputs.values(), strict=False))


def golden_run(design: Design, inputs: Arrays) -> GoldenRun:
    if isinstance(design, Assessable):
        return design.golden_run(inputs)
    return GoldenRun(design.golden(inputs))


def run_workload(design: Design, path: Path, batch: int = 1) -> tuple[Report, list[Stage]]:
    if not isinstance(design, TakesWorkload):
        raise InputError(f"a {design.family} design takes no workload. Use a gemm design.")
    return design.workload(path, batch)
