"""Fits hwgen/hdl/calibration.toml: a LUT and a flip-flop factor for each kind of block.

Blocks are measured inside whole designs, because synthesis merges logic across their edges.
"""

from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import lsq_linear

from benchmarks.accuracy_models import DEVELOPMENT
from benchmarks.samples import in_parallel, synthesized, varied_samples
from hwgen.blocks.memory import Bank
from hwgen.dataflow.parallel.datapath import Datapath
from hwgen.hdl import calibration
from hwgen.hdl.block import Block
from hwgen.parts import Resources
from hwgen.util.files import staged
from testing.blocks import block_classes

RANDOM = {"systolic": 18, "pumped": 6, "gemm": 4, "cnn": 18, "snn": 14, "latency": 4, "ports": 2}
#: The accuracy benchmarks take other seeds and other models.
TRAINING = [*varied_samples(RANDOM, first_seed=0), *DEVELOPMENT]
#: How firmly a factor is held at 1. If it is less, blocks that occur together trade their factors,
#: and designs that are left out of the fit come out worse.
STIFFNESS = 0.6
KINDS = "lut", "ff"
#: These count primitives or mapped LUTs, and take no factor.
EXACT = Bank.__name__, Datapath.__name__


@cache
def own_cost_by_kind(block: Block) -> dict[str, Resources]:
    """The uncorrected cost of `block`, by the kind of block that it comes from."""
    costs = defaultdict(Resources, {type(block).__name__: block.own_cost()})
    for part in block.submodules().values():
        for inner, count in Counter([part] if isinstance(part, Block) else part).items():
            for key, cost in own_cost_by_kind(inner).items():
                costs[key] += cost * count
    return costs


def fit(shares: np.ndarray, stiffness: list[float]) -> np.ndarray:
    """Factors near 1 that bring each row of `shares` to a sum of 1."""
    held = np.diag(stiffness)
    wanted = np.concatenate([np.ones(len(shares)), held.diagonal()])
    return lsq_linear(np.vstack([shares, held]), wanted, bounds=(0.5, 2)).x


def main() -> None:
    measured = list(in_parallel("Synthesizing", synthesized, TRAINING))
    costs = [own_cost_by_kind(sample.design.hardware) for sample in TRAINING]
    keys, factors = sorted({key for cost in costs for key in cost}), {}
    for kind in KINDS:
        modelled = np.array([[cost.get(key, Resources())[kind] for key in keys] for cost in costs])
        shares = modelled / np.array([[counts[kind]] for counts in measured])
        factors[kind] = fit(shares, [1000 if key in EXACT else STIFFNESS for key in keys]).round(2)
        for label, sums in (("before", shares.sum(axis=1)), ("after", shares @ factors[kind])):
            errors = abs(sums - 1)
            print(f"{kind} error {label}: median {np.median(errors):.1%}, worst {errors.max():.1%}")
    fitted = {key: (lut, ff) for key, lut, ff in zip(keys, *factors.values(), strict=True)}
    lines = ["# Written by `make calibrate`. A block that was in no sample keeps its factors."]
    for key in (kind.__name__ for kind in block_classes()):
        lut, ff = fitted.get(key) or calibration.factors()[key].values()
        lines.append(f"{key} = {{ lut = {lut:.2f}, ff = {ff:.2f} }}")
    with staged(Path(calibration.__file__).with_suffix(".toml")) as scratch:
        scratch.write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main()
