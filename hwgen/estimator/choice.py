"""`hwgen estimate MODEL`: the family that serves a model best on a part, and its command."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

from hwgen import catalog
from hwgen.estimator.commands import generate_command
from hwgen.estimator.fit import Estimate
from hwgen.estimator.formatting import HEADINGS, Rows, per_second, percent, scaled
from hwgen.tools.shell import typed
from hwgen.util.errors import FloatModelError, InputError
from hwgen.util.reports import Report, Section
from hwgen.util.scratch import scratch_folder

#: The advised share of the highest clock. The rest is for congestion, which is not modelled.
_MARGIN = 0.85
_NAMES = {"cnn": "a pipeline", "npu": "an NPU", "snn": "a spiking core"}
_TRAITS = {
    "cnn": "A pipeline needs no external memory, and runs this one model.",
    "npu": "An NPU needs external memory, and runs other models with no new bitstream.",
}


@dataclass(frozen=True)
class Candidate:
    estimate: Estimate
    #: The options of its command.
    options: Mapping[str, Any]

    @property
    def family(self) -> str:
        return self.estimate.design.family

    @property
    def mhz(self) -> float:
        """A design that does not fit is not worth the seconds that timing takes."""
        return self.estimate.timing.mhz if self.estimate.fits else self.estimate.design.clock

    @property
    def per_second(self) -> float:
        return self.estimate.design.rate().per_cycle * self.mhz * 1e6

    @property
    def speed(self) -> str:
        return per_second(self.per_second, self.estimate.design.rate().unit)

    @cached_property
    def latency_s(self) -> float | None:
        cycles = self.estimate.design.describe().facts["cycles"].get("latency")
        return cycles and cycles / self.mhz / 1e6

    def command(self, model: Path) -> str:
        return generate_command(self.family, model, self.options)


def _candidate(family: str, model: Path, options: Mapping[str, Any]) -> Candidate:
    """Without a clock among the options, it gets deep pipelines and a clock that they reach."""
    kind = catalog.family(family)
    plain = kind(**{str(kind.file_option): model}, **options)
    part = plain.target
    if part.port_bits and "bus_width" in kind.model_fields:
        options = {"bus_width": part.port_bits, **options}
        plain = kind(**{str(kind.file_option): model}, **options)
    if "clock" in options:
        return Candidate(Estimate(plain), options)
    fit = Estimate(plain.replace(pipelining=options.get("pipelining", "deep")))
    if fit.verdict == "tight" and "pipelining" not in options:
        fit = Estimate(fit.design.replace(pipelining="normal"))
    if not fit.fits:
        return Candidate(fit, {**options, "pipelining": fit.design.pipelining})
    mhz = int(min(_MARGIN * fit.timing.fmax_mhz, part.port_mhz or inf))
    chosen: dict[str, Any] = {"clock": mhz - mhz % 10 or max(mhz, 1)}
    # The hardware must stay the one that was timed.
    if plain.replace(**chosen).fabric != fit.design.fabric:
        chosen["pipelining"] = fit.design.pipelining
    return Candidate(Estimate(fit.design.replace(**chosen)), {**options, **chosen})


@dataclass(frozen=True)
class Choice:
    model: Path
    candidates: list[Candidate]
    #: Why each of the other families cannot build the model.
    refusals: Mapping[str, str]
    #: Whether the model is in floats, so that the candidates are for a trial quantization.
    is_float: bool = False

    @property
    def best(self) -> Candidate:
        """The fastest that fits, or else the nearest to fitting."""
        if fitting := [each for each in self.candidates if each.estimate.fits]:
            return max(fitting, key=lambda each: each.per_second)
        part = self.candidates[0].estimate.design.target
        return min(self.candidates, key=lambda each: part.pressure(each.estimate.resources))

    @property
    def _quantized(self) -> Path:
        return Path(f"{self.model.stem}_int8.onnx") if self.is_float else self.model

    @property
    def _commands(self) -> list[str]:
        quantize = "hwgen", "quantize", self.model, "--calibration", "X.npz", "-o", self._quantized
        return [*[typed(*quantize)] * self.is_float, self.best.command(self._quantized)]

    @property
    def _answer(self) -> list[str]:
        best, part = self.best, self.best.estimate.design.target
        if not best.estimate.fits:
            nearest = f"Nothing fits the {part.id}. The nearest is {_NAMES[best.family]}."
            return [nearest, best.estimate.conclusion]
        lines = [f"Build {_NAMES[best.family]}: {best.speed} at {best.mhz:g} MHz.", ""]
        lines += [*(f"    {command}" for command in self._commands), ""]
        if self.is_float:
            lines.append(
                "The model is in floats. These figures are for 8 bits, from a trial on random "
                "data; with your calibration data in X.npz they can differ a little."
            )
        return [*lines, *filter(None, [best.estimate.share.sentence, _TRAITS.get(best.family)])]

    @property
    def _table(self) -> Rows:
        rows: Rows = []
        for each in self.candidates:
            fit, latency = each.estimate, scaled(each.latency_s, "s") if each.latency_s else ""
            used = map(percent, fit.design.target.shares(fit.resources).values())
            speed = (each.speed, latency, each.mhz) if fit.fits else ("", "", "")
            rows.append((each.family, *speed, *used, fit.verdict))
        return rows

    def _facts(self, each: Candidate) -> dict[str, Any]:
        return {
            "family": each.family,
            "fits": each.estimate.fits,
            "rate": each.per_second,
            "unit": each.estimate.design.rate().unit,
            "latency_s": each.latency_s,
            "clock_mhz": each.mhz,
            "resources": each.estimate.resources.as_dict(),
            "command": each.command(self._quantized),
        }

    def report(self, fit: Estimate) -> Report:
        """The advice, and as its details `fit`, an estimate of the best design."""
        facts = {
            "recommended": self.best.family if fit.fits else None,
            "command": " && ".join(self._commands) if fit.fits else None,
            "needs_quantizing": self.is_float,
            "candidates": list(map(self._facts, self.candidates)),
            "refused": dict(self.refusals),
        }
        lines = self._answer + [f"Not {_NAMES[k]}: {why}" for k, why in self.refusals.items()]
        lines += [f"Clocks are {fit.timing.basis}. {fit.part_line}"]
        header = "Family", "Rate", "Latency", "MHz", *HEADINGS, "Verdict"
        advice = Section(self.model.name, lines, header, self._table)
        return fit.clock_warning + Report(facts, [advice]) + fit.findings.as_details()


def _cause(error: InputError) -> str:
    """An error's first sentence, without the way out that follows it."""
    return re.split(r"\.(?:\s|$)", str(error))[0] + "."


def _among_families(model: Path, file: Path, options: Mapping[str, Any]) -> Choice:
    candidates, refusals = [], {}
    for family in catalog.families_for(model):
        try:
            candidate = _candidate(family, file, options)
            # This compiles the model, which the family may still refuse.
            candidate.estimate.design.rate()
            candidates.append(candidate)
        except FloatModelError:
            raise
        except InputError as error:
            refusals[family] = error
    if not candidates:
        raise next(reversed(refusals.values()))
    causes = {family: _cause(error) for family, error in refusals.items()}
    return Choice(model, candidates, causes, is_float=file != model)


def choose(model: Path, **options: Any) -> Choice:
    """`options` are those that every family of such a model takes, such as `part`."""
    try:
        return _among_families(model, model, options)
    except FloatModelError:
        from hwgen.model.quantize.trial import quantize_on_noise

        with scratch_folder() as folder:
            quantize_on_noise(model, trial := folder / f"{model.stem}_int8.onnx")
            return _among_families(model, trial, options)
