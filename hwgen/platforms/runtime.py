"""Runs a bundle on its golden model, its simulated Verilog or a board, through one API."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hwgen.bundle.bundle import Bundle
from hwgen.design import NamesOutputs, results_of
from hwgen.interface import Arrays
from hwgen.platforms.link import driver
from hwgen.platforms.link.line import DEFAULT_TIMEOUT, Line, Requests
from hwgen.platforms.link.protocol import DEFAULT_BAUD, Channels, check_baud, fingerprint
from hwgen.platforms.litex import client
from hwgen.platforms.timing import Timing, timed
from hwgen.util.errors import InputError, unknown
from hwgen.verify.run import Computed, Inputs, RunResult, checked_run, named_arrays, software_engine
from hwgen.verify.runner import DEFAULT_MEMORY_LATENCY

if TYPE_CHECKING:
    from hwgen.verify.text import TextResult, Writer

ENGINES = ("rtl", "golden", "board", "soc")
MAX_TIMEOUT = 3600


class Runtime:
    """A bundle, opened on one engine. The default is "rtl".

    A `port` implies the engine "board". The name of a `board` implies "soc", which simulates the
    SoC that `hwgen board --soc litex` builds for it.

    After any error it can be used again: each call resets the design, and reopens a lost port.
    """

    def __init__(
        self,
        folder: str | Path,
        engine: str | None = None,
        *,
        port: str | Path | None = None,
        baud: int = DEFAULT_BAUD,
        timeout: float = DEFAULT_TIMEOUT,
        memory_latency: int = DEFAULT_MEMORY_LATENCY,
        board: str | None = None,
    ) -> None:
        self._engine = engine = (engine or ("board" if port else "soc" if board else "rtl")).lower()
        if engine not in ENGINES:
            raise unknown("engine", engine, ENGINES)
        if engine == "board" and not port:
            raise InputError("a board needs a port. Give one, such as /dev/ttyUSB0 or COM3.")
        if engine != "board" and port:
            raise InputError(f"engine {engine} takes no port. Leave it out, or use engine board.")
        if engine == "soc" and not board:
            raise InputError("engine soc simulates a board. Name one, such as ulx3s-85f.")
        if engine != "soc" and board:
            raise InputError(f"engine {engine} takes no board's name. Leave it out.")
        if not 0 < timeout <= MAX_TIMEOUT:
            raise InputError(
                f"timeout is {timeout}, but it must be above 0, up to {MAX_TIMEOUT} s."
            )
        check_baud(baud)
        self._bundle = bundle = Bundle.open(folder)
        self._line: Requests | None = None
        self._memory_latency = memory_latency
        self._opened_writer: Writer | None = None
        if engine not in ("board", "soc"):
            self._compute = software_engine(bundle, engine, memory_latency)
        elif board or bundle.design.interface().memory:
            self._line = client.line_to(bundle, board, str(port), baud, timeout)
            self._compute = partial(client.compute, bundle, self._line)
        else:
            channels = Channels.of(bundle.design.interface())
            self._line = Line(str(port), baud, timeout, channels, fingerprint(bundle))
            self._compute = self._on_board

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the serial port, or end a language model's simulation."""
        if self._opened_writer:
            self._opened_writer.close()
        if self._line:
            self._line.close()

    @property
    def retries(self) -> int:
        """The number of retransmitted requests. With a good cable it stays 0."""
        return self._line.retries if self._line else 0

    @property
    def has_several_outputs(self) -> bool:
        design = self._bundle.design
        return isinstance(design, NamesOutputs) and len(design.output_names()) > 1

    def infer(self, inputs: Inputs) -> Any:
        """The output for a file, an array, or arrays by name. Several outputs come as a dict."""
        results = self._results(named_arrays(inputs))
        return results if self.has_several_outputs else results.popitem()[1]

    def _results(self, arrays: Arrays) -> Arrays:
        design = self._bundle.design
        return results_of(design, self._compute(design.accept(arrays)).outputs)

    def run(self, inputs: Inputs) -> RunResult:
        """What `hwgen run` does: `infer`, checked against the golden model, with a report."""
        return checked_run(self._bundle, inputs, self._engine, self._compute)

    def prompt(self, prompt: str | ArrayLike) -> np.ndarray:
        """Start a language model's text, from text or ids. Returns the next token's logits."""
        return self._writer.prompt(prompt)

    def step(self, token: int) -> np.ndarray:
        """Add a token to that text. Returns the next token's logits."""
        return self._writer.step(token)

    def generate(
        self, prompt: str, tokens: int | None = None, on_text: Callable[[str], object] | None = None
    ) -> "TextResult":
        """What `hwgen run --prompt` does: greedy decoding, checked against the golden model."""
        return self._writer.generate(prompt, tokens, on_text)

    @property
    def _writer(self) -> "Writer":
        from hwgen.verify.text import Writer

        if self._line:
            raise InputError("a serial line runs no language model. Leave out --port or --board.")
        if not self._opened_writer:
            self._opened_writer = Writer(self._bundle, self._engine, self._memory_latency)
        return self._opened_writer

    def benchmark(self, inputs: Inputs, repeats: int = 100) -> Timing:
        """Time `repeats` calls of `infer`, after one warm-up call."""
        if repeats < 1:
            raise InputError(f"repeats is {repeats}, but it must be at least 1.")
        arrays = named_arrays(inputs)
        _, output = self._results(arrays).popitem()
        has_frames = "x" in arrays or isinstance(self._bundle.design, NamesOutputs)
        return timed(lambda: self._results(arrays), len(output) if has_frames else 1, repeats)

    def _on_board(self, inputs: Arrays) -> Computed:
        assert isinstance(self._line, Line)
        design, retries = self._bundle.design, self.retries
        job = design.job(inputs)
        began = time.perf_counter()
        replies = driver.run_job(self._line, design.interface(), job)
        seconds = time.perf_counter() - began
        return Computed(job.decode(replies), seconds, {"retries": self.retries - retries})


def run(
    folder: str | Path,
    inputs: Inputs,
    *,
    engine: str | None = None,
    port: str | Path | None = None,
    baud: int = DEFAULT_BAUD,
    memory_latency: int = DEFAULT_MEMORY_LATENCY,
    board: str | None = None,
) -> RunResult:
    """Compute once. The Verilog's or a board's result is checked against the golden model's."""
    with Runtime(
        folder, engine, port=port, baud=baud, memory_latency=memory_latency, board=board
    ) as runtime:
        return runtime.run(inputs)
