"""The `snn` family: spiking cores, for a trained network or programmable."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hwgen.design import GoldenRun, HostWork, Rate, Stage
from hwgen.interface import (
    Arrays,
    Deadline,
    DirectedTest,
    Flag,
    Interface,
    Job,
    Probes,
    SelfTest,
    StreamBus,
    Sweep,
)
from hwgen.numerics import IntFormat
from hwgen.parts import Part, Resources
from hwgen.parts.resources import grouped
from hwgen.spiking import choices, diagnosis, jobs, plot, reports, resets
from hwgen.spiking.archive import archive_bytes
from hwgen.spiking.beats import EVENT_BITS, INPUT_STREAM, OUTPUT_STREAM, output_beats
from hwgen.spiking.cases import cases, directed_tests, short_case
from hwgen.spiking.golden.network import Recording, simulate
from hwgen.spiking.golden.programmable import run_core
from hwgen.spiking.hardware.chip import Chip
from hwgen.spiking.host_code import host_code
from hwgen.spiking.inputs import accept
from hwgen.spiking.network import INPUT, Network
from hwgen.spiking.options import SnnOptions
from hwgen.spiking.probes import probes, sweeps
from hwgen.spiking.programmable import ProgrammablePlan
from hwgen.spiking.timing import Timing
from hwgen.streams.layout import StreamLayout
from hwgen.util.errors import InputError, unknown
from hwgen.util.files import read_arrays
from hwgen.util.reports import Report, Section

_REPORTED_AS = {
    "synapses": "weights",
    "fanout": "axons and taps",
    "multipliers": "multipliers",
    "accumulators": "synapse lanes",
    "neurons": "neurons",
    "queue": "spike queue",
    "learner": "learning",
    "router": "router",
    "registers": "registers",
}
#: About how many cycles a sample in one of `hwgen sim`'s cases may take.
_CASE_CYCLES = 1500


class Snn(SnnOptions):
    """Event-driven spiking cores: a trained network built in, or weights written at run time."""

    def default_name(self) -> str:
        if self.network is None:
            return f"snn_{self.neurons}x{self.axons}"
        return self.network.stem if isinstance(self.network, Path) else "snn"

    def summary(self) -> str:
        network, formats = self.plan.network, f"{self.weight} weights, {self.state} state"
        if self.network is None:
            size = f"{self.neurons} neurons x {self.axons} axons"
            return f"Programmable spiking core, {size}, {formats}{', STDP' * self.stdp}"
        size = f"{network.neurons:,} neurons and {network.synapses:,} synapses"
        formats += f", {self.activation} input for {self.input_range}" * bool(self.input_range)
        return f"Spiking network of {size}, {formats}"

    # Hardware and cost

    def build_hardware(self) -> Chip:
        return self.plan.chip(self.fabric)

    def cost_on(self, part: Part) -> Resources:
        return self.plan.chip(self.fabric_on(part)).cost() + self.shell_cost

    def core_breakdown(self) -> dict[str, Resources]:
        chip = self.build_hardware()
        blocks = [(name, cost) for name, cost in chip.breakdown().items() if name != "core"]
        for core in chip.cores:
            # A core's own logic mostly belongs to its lanes, and is reported with them.
            for name, cost in core.breakdown().items():
                blocks.append(("accumulators" if name == "glue" else name, cost))
        costs = grouped(blocks, _REPORTED_AS, "control")
        return {name: cost for name, cost in costs.items() if cost != Resources()}

    @cached_property
    def timing(self) -> Timing:
        return Timing(self.plan, self.build_hardware())

    def step_cycles(self, spikes: Mapping[str, ArrayLike], *, learning: bool = False) -> float:
        """The cycles of a step with these mean spike counts: one for each population, or neuron."""
        network = self.plan.network
        for name, counts in spikes.items():
            if name not in network.names:
                raise unknown("population", name, network.names)
            if np.size(counts) not in (1, network.size(name)):
                raise InputError(f"give {name!r} one spike count, or {network.size(name)} of them.")
        rates = self.timing.rates(spikes)
        return self.timing.step(rates) + learning * self.timing.learning(rates)

    @property
    def macs_per_cycle(self) -> float:
        return self.plan.layout.lanes * self.plan.layout.cores

    def core_rate(self) -> Rate:
        return Rate(1 / self.timing.step(reports.typical_rates(self.timing)), "step")

    def stages(self) -> list[Stage]:
        network, rates, stages = self.plan.network, reports.typical_rates(self.timing), []
        cycles, activity = self.timing.phases(rates), reports.typical_activity(self.plan)
        value = self.activation if self.input_range else IntFormat(1, signed=False)
        for population in network.populations:
            name = population.name
            parts = [part for core in self.plan.stored for part in core if part.target == name]
            sources = dict.fromkeys(part.source for part in parts)
            events = sum(link.weight.nnz * activity[link.source] for link in network.into(name))
            bits = sum(part.bits(self.weight) for part in parts)
            if self.neurons and self.axons:
                synapses = self.neurons * self.axons
                events, bits = synapses * activity[INPUT], synapses * self.weight.bits
            earlier = tuple((s, 0) for s in sources if 0 < network.number(s) < network.number(name))
            work = round(events), round(cycles[name])
            received = sum(network.size(s) * (value.bits if s == INPUT else 1) for s in sources)
            sizes = bits, received, population.size
            formats = str(value) if INPUT in sources else "uint1", str(self.weight), "uint1"
            stages.append(Stage(name, *work, *sizes, earlier, formats=formats))
        return stages

    def host_work(self) -> HostWork:
        return HostWork()

    def alternatives(self) -> Iterator[Self]:
        largest = max(population.size for population in self.plan.network.populations)
        for power in range(min(((largest - 1) // self.cores).bit_length(), 7) + 1):
            try:
                other = self.replace(lanes=1 << power, units=None)
            except InputError:
                continue
            # If `units` is set, as in a bundle, the flags for this design must set it too.
            yield other.replace(units=other.plan.layout.units) if self.units else other

    # Golden model and jobs

    def accept(self, inputs: Arrays) -> Arrays:
        return accept(self.plan, inputs)

    def cases(self, rng: np.random.Generator) -> dict[str, Arrays]:
        steps = np.clip(_CASE_CYCLES * self.core_rate().per_cycle, 8, 24)
        return cases(self.plan, rng, int(steps))

    def sweeps(self, rng: np.random.Generator) -> dict[str, Sweep]:
        return sweeps(self.timing, rng)

    def probes(self) -> Probes:
        return probes(self.plan, self.build_hardware())

    def core_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return directed_tests(self.plan, rng, self.timing.timeout)

    def _record(self, inputs: Arrays) -> tuple[Recording, Arrays]:
        plan, network = self.plan, self.plan.network
        if isinstance(plan, ProgrammablePlan):
            record, final = run_core(network, inputs, self.weight, self.state)
            read = {name: final[name].astype(np.int32) for name in jobs.read_back(plan, inputs)}
            return record, {"y": record.spikes[plan.population.name]} | read
        record, y = self._simulated(network, inputs["x"])
        return record, {"y": y}

    @property
    def _scales(self) -> dict[str, np.ndarray] | None:
        return self.scaled.scales if self.exact.arithmetic == "float" else None

    def _simulated(self, network: Network, x: np.ndarray) -> tuple[Recording, np.ndarray]:
        spiking = [name for name in network.outputs if network[name].fires]
        x, scales = (
            (x, None) if network.arithmetic == "float" else (self.plan.encoded(x), self._scales)
        )
        record = simulate(network, x, self.state, spiking, set(network.outputs) - set(spiking))
        if self.input_range:
            record.counts[INPUT] = np.count_nonzero(x, axis=(0, 1))
        return record, jobs.joined(network, record.spikes | record.voltages, scales)

    def golden(self, inputs: Arrays) -> Arrays:
        return self._record(inputs)[1]

    def golden_run(self, inputs: Arrays) -> GoldenRun:
        record, outputs = self._record(inputs)
        return GoldenRun(outputs, partial(self._assess, inputs, outputs, record))

    def core_interface(self) -> Interface:
        chip = self.build_hardware()
        streams = (
            StreamBus(INPUT_STREAM, True, chip.router.input_bits, "input events", "ends a step"),
            StreamBus(
                OUTPUT_STREAM, False, chip.router.output_bits, "output events", "ends a step"
            ),
        )
        error = Flag("error", "an input event was out of range; stays until reset", is_fault=True)
        return Interface(streams, chip.registers.bus() if chip.registers else None, flags=(error,))

    def core_self_test(self, rng: np.random.Generator) -> SelfTest:
        inputs = self.accept(short_case(self.plan, rng))
        job, (record, _) = self.core_job(inputs), self._record(inputs)
        size = self.core_interface().stream(OUTPUT_STREAM).bytes
        events = output_beats(self.plan.network, record.voltages | record.spikes, size)
        return SelfTest(job.steps, job.timeout, {OUTPUT_STREAM: events}, size)

    def stream_layouts(self) -> dict[str, StreamLayout]:
        layouts = {}
        for bus in self.core_interface().streams:
            words, asking = bus.bits // EVENT_BITS, None if bus.is_input else INPUT_STREAM
            word = IntFormat(EVENT_BITS, signed=False)
            layouts[bus.member] = StreamLayout(word, words, words, "marker", answers=asking)
        return layouts

    def stream_traffic(self) -> dict[str, float]:
        network, rates = self.plan.network, reports.typical_rates(self.timing)
        results = (rates[n].sum() if network[n].fires else network.size(n) for n in network.outputs)
        return {INPUT_STREAM: 1 + float(rates[INPUT].sum()), OUTPUT_STREAM: 1 + float(sum(results))}

    def core_job(self, inputs: Arrays) -> Job:
        if isinstance(self.plan, ProgrammablePlan):
            job = jobs.programmable_job(self.plan, inputs, self.timing.timeout)
        else:
            job = jobs.network_job(self.plan, self._scales, inputs["x"], self.timing.timeout)
        return replace(job, deadline=Deadline(partial(jobs.most_cycles, self.timing, inputs)))

    # Reports

    def core_report(self) -> Report:
        report = reports.cycles(self.timing, self.clock)
        if self.network is not None:
            report += reports.storage(self.plan)
        if self._scales:
            report += reports.scaling(self.exact, self.scaled, self.plan)
        if self.plan.quantizer:
            report += reports.real_input(self.plan.quantizer)
        report += resets.describe(self.plan.network)
        notes = list(self.source.notes)
        if (used := self.plan.layout.cores) < self.cores:
            notes.append(
                f"{used} of the {self.cores} cores are built: the others would hold no neuron."
            )
        return report + Report({}, [Section("Notes", notes)] * bool(notes))

    def core_manual(self) -> list[Section]:
        plan = self.plan
        return [
            reports.beats(plan, self.scaled.scales),
            *(reports.programming(plan) if isinstance(plan, ProgrammablePlan) else []),
        ]

    def setup_on_a_chip(self) -> str | None:
        if not isinstance(self.plan, ProgrammablePlan):
            return None
        windows = ", ".join([*self.plan.by_neuron, "weight"])
        return f"these start with any values, so write them all before the first step: {windows}."

    def _assess(self, inputs: Arrays, outputs: Arrays, record: Recording) -> Report:
        """The spike rates and cycles of a run, and how well it agrees with the unscaled network."""
        samples, steps = inputs["x"].shape[:2]
        rates = {name: counts / (samples * steps) for name, counts in record.counts.items()}
        learning = np.mean(inputs.get("learn", 0)) * self.timing.learning(rates)
        step = self.timing.step(rates) + learning
        total = round(samples * (steps * step + self.timing.clear))
        report = reports.activity(self.plan, record, samples * steps, total)
        if self._scales:
            exact = self._simulated(self.exact, inputs["x"])[1]
            report += reports.agreement(outputs["y"], exact, exact.dtype == np.uint8)
        return report

    def diagnose(self, inputs: Arrays, output: np.ndarray, y: np.ndarray) -> tuple[str, str | None]:
        """Why the output may differ from `y`, and a `--reset` that fits better, if one does."""
        if np.array_equal(output, y):
            return "", None
        # Learning carries over from one sample to the next, so a core runs them all.
        rows = slice(None) if self.network is None else diagnosis.worst_samples(output, y)

        def simulated(network: Network) -> np.ndarray:
            if self.network is None:
                return run_core(network, inputs, self.weight, self.state)[0].spikes["neurons"]
            return self._simulated(network, inputs["x"][rows])[1]

        return diagnosis.diagnose(self.exact, simulated, y[rows], is_real=bool(self.input_range))

    def workload(self, path: Path, batch: int = 1) -> tuple[Report, list[Stage]]:
        loaded = read_arrays(path)
        inputs = self.accept(loaded if isinstance(loaded, dict) else {"x": loaded})
        report = self.golden_run(inputs).assess()
        cycles = self.describe().facts["cycles"] | {"total": report.facts["estimated_cycles"]}
        return report + Report({"cycles": cycles}), []

    def plot(self, inputs: Arrays, outputs: Arrays, path: Path) -> None:
        network, x = self.plan.network, inputs["x"][:1]
        shown = network[network.outputs[0]]
        if self.network is None:
            record = self._record(inputs | {"x": x})[0]
            thresholds = inputs["threshold"]
        else:
            spiking = [population.name for population in network.populations if population.fires]
            kept = [n for n in spiking if n == shown.name or n in spiking[1 - plot.MAX_RASTERS :]]
            record = simulate(network, self.plan.encoded(x), self.state, kept, [shown.name])
            thresholds = shown.threshold
        scale = self.scaled.scales[shown.name]
        rasters = {INPUT: x[0]} | {name: spikes[0] for name, spikes in record.spikes.items()}
        voltages = record.voltages[shown.name][0] / scale
        levels = None if thresholds is None else thresholds / scale
        plot.draw(Path(path), f"{self.top}, first sample", rasters, shown.name, voltages, levels)

    # Files of the bundle

    def options(self) -> dict[str, Any]:
        layout, options = self.plan.layout, self.model_dump(exclude={"network", "dt"})
        options |= {"name": self.name or self.top, "lanes": layout.lanes, "units": layout.units}
        if self.fabric.deep:
            # Set here, it has the same place in the file whether it was given or derived.
            options["pipelining"] = "deep"
        if self.network is not None:
            # The stored network has the time step and the reset in it already.
            options = {"network": choices.NETWORK_FILE} | options | {"reset": None}
        return {key: value for key, value in options.items() if value}

    def host_code(self) -> dict[str, str]:
        return host_code(self, self.plan, self._scales)

    def attachments(self) -> dict[str, bytes]:
        if self.plan.registers:
            return {f"{self.top}.h": self.plan.registers.c_header(self.top).encode()}
        storage_map = {
            (part.source, part.target, core): part.storage
            for core, parts in enumerate(self.plan.stored)
            for part in parts
        }
        network = archive_bytes(self.source.network, notes=np.array(self.source.notes, str))
        request = self._request(self.plan.layout.lanes)
        return choices.files(choices.Choices(self.scaled, storage_map), request, network)
