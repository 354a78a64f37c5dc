"""How fast a design computes, by the wall clock. This is copied into the Zynq driver."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Timing:
    """The wall-clock timing of `infer`, including the host's work."""

    #: Frames or samples a second; for an array or an engine, matrix products.
    throughput: float
    #: The time of one call.
    median_seconds: float
    p99_seconds: float


def timed(call: Callable[[], object], items: int, repeats: int) -> Timing:
    """The timing of `repeats` calls, each of which computes so many frames, samples or products."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    median, p99 = map(float, np.percentile(times, [50, 99]))
    return Timing(items * repeats / sum(times), median, p99)
