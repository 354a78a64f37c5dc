"""The `npu` family: a processor that runs any quantized model as a program from memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from hwgen.design import GoldenRun, HostWork, Period, ProgramCheck, Rate, Stage
from hwgen.design.model import MODEL_FILE, input_arrays, input_codes, input_keys, model_outputs
from hwgen.interface import Arrays, DirectedTest, Interface, Job, Reply, SelfTest
from hwgen.interface.cpu import Cpu, CpuRun
from hwgen.model import golden, host, host_report, storage
from hwgen.model.graph.decoders import has_tokens
from hwgen.model.transformer.saturation import ScoreWatcher, clipped_inputs
from hwgen.npu import firmware, frames, image, reports, runtime, sizing, stored
from hwgen.npu.compiled import CompiledNpu
from hwgen.npu.directed import npu_tests, self_test
from hwgen.npu.hardware.top import Processor
from hwgen.npu.host import layer_counters, program_job
from hwgen.npu.interpreter import StoppedError
from hwgen.npu.language import reports as token_reports
from hwgen.npu.language import sequences
from hwgen.npu.language.jobs import TextJobs
from hwgen.npu.listing import listing
from hwgen.npu.program import Program
from hwgen.npu.runtime.host_code import host_code
from hwgen.parts import Part, Resources
from hwgen.parts.resources import grouped
from hwgen.util.errors import InputError
from hwgen.util.reports import Report, Section

#: The most cycles a frame at which `hwgen sim` runs the model on the Verilog, about ten times.
_SHORT_FRAME = 3000
#: The options that a default name spells out if they differ from their defaults.
_NAMED_OPTIONS = "activation", "weight", "accumulator"

_REPORTED_AS = {
    "matrix": "matrix unit",
    "results": "matrix unit",
    "vector": "vector unit",
    "scratchpad": "scratchpad",
    "weights": "weight and parameter FIFOs",
    "parameters": "weight and parameter FIFOs",
    "load": "loads and stores",
    "reader": "loads and stores",
    "store": "loads and stores",
    **{f"{channel}_buffer": "loads and stores" for channel in ("ar", "r", "aw", "w")},
    "fetch": "fetch and queues",
    "queue": "fetch and queues",
}


class Npu(CompiledNpu):
    """A processor for quantized models of any size, with weights and program in memory."""

    family: ClassVar[str] = "npu"
    weights_file: ClassVar[str] = stored.IMAGE_FILE

    # Hardware

    def default_name(self) -> str:
        """The size, then the formats if any is not the default."""
        formats = {name: getattr(self, name) for name in _NAMED_OPTIONS}
        is_usual = all(Npu.model_fields[name].default == x for name, x in formats.items())
        size = "{}x{}".format(*self._size)
        words = [self.family, size, *map(str, () if is_usual else formats.values())]
        words += ["2x"] * self.double_pump
        return "_".join(words + [f"w{self.weight_bits}"] * (self.weight_bits < 8))

    def summary(self) -> str:
        return f"NPU: {self.plan}"

    def build_hardware(self) -> Processor:
        return Processor(self.plan)

    def interface(self) -> Interface:
        return self.build_hardware().interface

    def breakdown(self) -> dict[str, Resources]:
        return grouped(self.hardware.breakdown().items(), _REPORTED_AS, "control")

    @property
    def macs_per_cycle(self) -> int:
        return prod(self._size)

    def cost_on(self, part: Part) -> Resources:
        """The same array, with the MACs, and any default scratchpad, that suit `part`."""
        macs = {} if self.lut_cols is None else {"mac": "auto", "lut_cols": None}
        return self.replace(part=part, **self._size._asdict(), **macs).hardware.cost()

    def alternatives(self) -> Iterator[Self]:
        """The best shape for each number of MACs. One side stays, if it alone was given."""
        is_fixed = self.rows and self.cols
        free = self.replace(rows=None, cols=None, lut_cols=None) if is_fixed else self
        for rows, cols in sizing.worthwhile_sizes(free, free._sizing_graph, free._size):
            with suppress(InputError):
                design = free.replace(rows=rows, cols=cols)
                # A size that the compiler refuses has no rate.
                design.rate()
                yield design

    def options(self) -> dict[str, Any]:
        """Every choice that an image depends on is stored, so that later ones suit the Verilog."""
        plan, cell = self.plan, self.plan.geometry.arithmetic
        sizes = {"bus_width": 8 * plan.bus_bytes, "scratchpad": plan.scratchpad_bytes >> 10}
        options = super().options() | self._size._asdict() | sizes
        # With `lut_cols`, auto means the densest MACs, so that another part can have its own.
        options |= {"lut_cols": plan.geometry.lut_cols} if cell.uses_dsp else {"mac": "lut"}
        options |= {"mac": "dsp"} if cell.uses_dsp and cell.lanes == 1 else {}
        return {key: options[key] for key in Npu.model_fields if key in options}

    # The model

    def rate(self) -> Rate:
        if self._tokens:
            seconds = token_reports.seconds(self._tokens.last, self.target, self.clock)
            return Rate(1 / (seconds * self.clock * 1e6), "token")
        return Rate(1 / self._timed[1].cycles, "frame")

    def stages(self) -> list[Stage]:
        graph = self._tokens.sample.graph if self._tokens else self.graph
        return reports.stages(graph, *self._timed)

    def host_work(self) -> HostWork:
        return HostWork() if self._outline else super().host_work()

    def timeline(self) -> list[Period]:
        return reports.periods(*self._timed)

    def describe(self) -> Report:
        (program, timeline), tokens = self._timed, self._tokens
        frame = reports.describe_frame(program, timeline, self.clock, self.memory_speed)
        memory = tokens.memory if tokens else reports.memory_of([program])
        code = tokens.last.code_bytes if tokens else memory["program"]
        fps = frame.facts["fps"]
        hardware = reports.describe_hardware(self.plan, program, timeline, memory, code, fps)
        if tokens:
            return token_reports.describe(tokens, self.target, self.clock) + frame + hardware
        return frame + hardware + Report({}, [host_report.describe(self.graph)])

    def manual(self) -> list[Section]:
        own = reports.manual(self.plan, self.program, self.top)
        if self.decoder():
            own[1:1] = (
                token_reports.manual(self.programs, self.top),
                host_report.describe(self.graph),
            )
        return own + host_report.long_constants(self.graph)

    @cached_property
    def _image(self) -> bytes:
        return image.pack(self.programs, self.graph)

    def self_test(self) -> SelfTest:
        return self_test(self.plan.machine)

    def host_code(self) -> dict[str, str]:
        return host_code(self, self.graph, self.programs, self._image)

    def attachments(self) -> dict[str, bytes]:
        model, packed = storage.dumps(self.graph), self._image
        texts = runtime.sources(self.plan, self.top, self.summary())
        return {
            MODEL_FILE: model,
            stored.IMAGE_FILE: packed,
            stored.CHECKSUM_FILE: stored.checksums(model, packed),
            stored.LISTING_FILE: listing(self.program).encode(),
            **{name: text.encode() for name, text in texts.items()},
        }

    # Running

    @property
    def _runnable(self) -> tuple[Program, ...]:
        if isinstance(self._stored_programs, InputError):
            raise self._stored_programs
        return self.programs

    @cached_property
    def _text_jobs(self) -> TextJobs:
        return TextJobs(self.graph, self._runnable)

    def setup_job(self) -> Job:
        return self._text_jobs.setup()

    def tokens_job(self, tokens: np.ndarray, position: int) -> Job:
        return self._text_jobs.tokens(tokens, position)

    def accept(self, inputs: Arrays) -> Arrays:
        decoder = self.decoder()
        return sequences.accept(decoder, inputs) if decoder else super().accept(inputs)

    def golden(self, inputs: Arrays) -> Arrays:
        if self.decoder():
            return sequences.golden(self.graph, inputs["x"])
        return super().golden(inputs)

    def golden_run(self, inputs: Arrays) -> GoldenRun:
        """An encoder's report warns of inputs and scores that saturate."""
        if not has_tokens(graph := self.graph) or self.decoder():
            return GoldenRun(self.golden(inputs))
        results = golden.evaluate_named(graph, input_codes(graph, inputs), scores := ScoreWatcher())
        given = {name: inputs[key] for name, key in input_keys(graph).items()}
        warnings = clipped_inputs(graph, given) + scores.warnings(graph)
        sections = [Section("Warning: values saturate", warnings)] * bool(warnings)
        report = Report({"warnings": warnings}, sections)
        return GoldenRun(model_outputs(graph, results), lambda: report)

    def job(self, inputs: Arrays) -> Job:
        if self.decoder():
            return self._text_jobs.sequences(inputs["x"])
        (program,) = self._runnable
        given = frames.input_regions(program, input_codes(self.graph, inputs))
        job, cycles = program_job(program, given), len(given) * self._timed[1].cycles

        def decode(replies: Sequence[Reply]) -> Arrays:
            regions = job.decode(replies)["output"]
            return model_outputs(self.graph, frames.output_frames(program, regions))

        def report(replies: Sequence[Reply]) -> Report:
            return reports.counters(program, layer_counters(replies))

        return replace(job, decode=decode, report=report, expected_cycles=cycles)

    def firmware_sources(self) -> dict[str, str]:
        headers = runtime.sources(self.plan, self.top, self.summary())
        return headers | {f"{self.top}_calls.c": firmware.source(self.top)}

    def run_on(self, cpu: Cpu, inputs: Arrays) -> CpuRun:
        (program,) = self._runnable
        estimate = self._reused.compiled.timeline(program, self.plan, cpu.memory_speed).cycles
        codes = input_codes(self.graph, inputs)
        return firmware.run_frames(cpu, self.graph, program, codes, estimate)

    @property
    def _is_simulated(self) -> bool:
        """Whether the bench runs the model, besides its random programs."""
        if isinstance(self._stored_programs, InputError):
            return False
        return self._timed[1].cycles <= _SHORT_FRAME

    def _random_frames(self, rng: np.random.Generator) -> Arrays:
        """One frame, and a second to read any state that it leaves."""
        graph = self.graph
        return input_arrays(graph, partial(host.random_frames, graph, rng, 1 + graph.is_stateful))

    def cases(self, rng: np.random.Generator) -> dict[str, Arrays]:
        if not self._is_simulated:
            return {}
        if decoder := self.decoder():
            return {"a random text": {"x": sequences.random_tokens(decoder, rng)[None]}}
        graph = self.graph
        return {
            "a random frame": self._random_frames(rng),
            "an extreme frame": input_arrays(graph, lambda x: host.corner_frames(graph, x)[-1:]),
        }

    def directed_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return npu_tests(self.plan, rng)

    def _interpreted(self, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        """The interpreter's outputs for a random frame or prompt, and the golden model's."""
        graph = self.graph
        if decoder := self.decoder():
            tokens = sequences.random_tokens(decoder, rng)
            expected = {k: y[:, -1] for k, y in sequences.golden(graph, tokens[None]).items()}
            return self._text_jobs.interpreted(tokens), expected
        codes = input_codes(graph, self._random_frames(rng))
        return frames.interpreted(self.program, codes), golden.evaluate_named(graph, codes)

    def compile(self) -> None:
        _ = self.programs

    def check_program(self, rng: np.random.Generator) -> ProgramCheck:
        if isinstance(self._stored_programs, InputError):
            return ProgramCheck(str(self._stored_programs).rstrip("."))
        try:
            outputs, expected = self._interpreted(rng)
        except StoppedError as error:
            return ProgramCheck(f"it stops in the interpreter: {error}")
        except (ValueError, IndexError) as error:
            return ProgramCheck(f"the interpreter cannot run an instruction: {error!s:.200}")
        if any((outputs[k].ravel() != y.ravel()).any() for k, y in expected.items()):
            return ProgramCheck("in the interpreter, its output differs from the golden model's")
        note = (
            f"A {self.rate().unit} takes {self._timed[1].cycles:,} cycles, too many for this "
            "bench. The Verilog ran random programs, and the model's image ran in an interpreter. "
            "`hwgen run` runs that image on the Verilog."
        )
        return ProgramCheck(None, "" if self._is_simulated else note)
