"""What `hwgen sim` found, and its report."""

import shlex
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from hwgen.util.reports import Report, Section
from hwgen.verify.coverage import Coverage
from hwgen.verify.reads import Reads

#: The names of extra checks: of the image files, of the memories' read data, and of a program.
IMAGES, READS, PROGRAM = "memory images", "memory reads", "the model's program"


@dataclass(frozen=True)
class SimResult:
    folder: Path
    simulator: str
    seed: int
    #: For each check, what went wrong, or None.
    faults: dict[str, str | None]
    waves: Path | None
    is_netlist: bool
    coverage: Coverage | None
    reads: Reads | None = None
    #: Images that have no digest, and that this release would split into other banks.
    unchecked_images: tuple[str, ...] = ()
    #: How a model's program was checked, if the bench did not run it.
    program_note: str = ""
    #: If each check started from a random state: the flags for that, and what to say of it.
    power_up_flags: tuple[str, ...] = ()
    power_up_notes: tuple[str, ...] = ()

    @property
    def failed(self) -> int:
        return sum(fault is not None for fault in self.faults.values())

    @property
    def passed(self) -> int:
        return len(self.faults) - self.failed

    @property
    def failure(self) -> str | None:
        """A message on any changed image and the first failed check, with how to get a waveform."""
        again = f"hwgen sim {shlex.quote(str(self.folder))} --simulator {self.simulator}"
        again += f" --seed {self.seed} --waves" + " --netlist" * self.is_netlist
        again = " ".join([again, *map(shlex.quote, self.power_up_flags)])
        waves = f"The waveform is in {self.waves}" if self.waves else f"For the waveform: {again}"
        lines = (
            f"{name}, seed {self.seed}: {fault}." + f"\n{waves}" * (name != PROGRAM)
            for name, fault in self.faults.items()
            if fault and name != IMAGES
        )
        if not (changed := self.faults.get(IMAGES)):
            return next(lines, None)
        folder = shlex.quote(str(self.folder))
        restore = f"Restore the file, or run `hwgen generate {folder} -o {folder}`."
        return "\n".join([f"{IMAGES}: {changed}.", restore, *islice(lines, 1)])

    @property
    def report(self) -> Report:
        facts = {"passed": self.passed, "failed": self.failed, "simulator": self.simulator}
        checks = [{"name": name, "fault": fault} for name, fault in self.faults.items()]
        facts |= {"seed": self.seed, "checks": checks, "waves": self.waves and str(self.waves)}
        lines = [
            f"{self.passed} passed, {self.failed} failed on {self.simulator}, seed {self.seed}."
        ]
        lines += [f"Waveform: {self.waves}"] * bool(self.waves)
        lines += ["Any block RAM was simulated as RTL: Yosys has no model of it."] * self.is_netlist
        lines += self.power_up_notes
        lines += [self.program_note] * bool(self.program_note)
        if reads := self.reads:
            facts["stored_words"] = {"total": reads.stored, "read": reads.checked}
            lines.append(
                f"{reads.checked:,} of {reads.stored:,} stored words were read and checked."
            )
        if unchecked := self.unchecked_images:
            facts["unchecked_images"] = list(unchecked)
            lines.append(
                f"An older hwgen laid out {len(unchecked)} memory images differently, so only the "
                "words that were read from them are checked."
            )
        rows = [
            (name, f"FAILED: {fault}" if fault else "passed") for name, fault in self.faults.items()
        ]
        is_netlist = self.is_netlist or "--liberty" in self.power_up_flags
        title = f"Simulation of {'the netlist of ' * is_netlist}{self.folder}"
        table = Section(title, lines, ("Check", "Result"), rows)
        failures = [row for row in rows if self.faults[row[0]]]
        report = Report(facts, [replace(table, brief=replace(table, rows=failures))])
        return report + self.coverage.report if self.coverage else report
