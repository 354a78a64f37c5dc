"""Directed tests: scripted steps that check what results cannot show, such as error handling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from hwgen.interface.jobs import Beats, Deadline, Fetch, JobStep, Read
from hwgen.interface.probes import Probe


@dataclass(frozen=True)
class ExpectedRead:
    """A register or memory read, with the values that it must return."""

    step: Read | Fetch
    about: str
    expected: ArrayLike
    #: Converts the reply's values before they are compared with `expected`.
    view: Callable[[np.ndarray], np.ndarray] = np.asarray


@dataclass(frozen=True)
class DirectedTest:
    """A script that runs after a reset. The design may need another reset afterwards."""

    script: Sequence[JobStep | ExpectedRead]
    #: The most cycles that may pass without a handshake, as in `Job.timeout`.
    timeout: int = 0
    #: An output flag that must stay low until the last step, and then rise.
    flag: str | None = None
    #: A step that clears the flag. Without one, the bench clears it with a reset.
    clear: JobStep | None = None
    #: Whether the host and its memory never stall. Otherwise they do so at random.
    is_full_rate: bool = False
    #: Whether the script is also interrupted by resets, and run again after each.
    resets: bool = False
    #: As in a `Sweep`, from the last step on. A netlist lacks the registers, and skips the test.
    forced: Mapping[Probe, Sequence[int]] = field(default_factory=dict)
    #: The most cycles with a memory handshake from one register write to the next.
    most_traffic: int | None = None
    #: For a test at full rate.
    deadline: Deadline | None = None

    @property
    def steps(self) -> list[JobStep]:
        return [entry.step if isinstance(entry, ExpectedRead) else entry for entry in self.script]


@dataclass(frozen=True)
class SelfTest:
    """A short job with all that it must give, for a bench that has no golden model."""

    #: It has at most one transfer, and its expected reads are of memory.
    script: Sequence[JobStep | ExpectedRead]
    timeout: int
    #: The beats of each output in that transfer.
    answers: Mapping[str, Beats] = field(default_factory=dict)
    #: If not 0, answers are events of this size, which may come in any order within their step.
    event_bytes: int = 0
