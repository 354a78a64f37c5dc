"""Inputs for `hwgen sim` that exercise the parts of the engine around its array."""

from contextlib import suppress

import numpy as np

from hwgen.gemm.plan import MULTIPLIER, SHIFTS, EnginePlan
from hwgen.gemm.registers import ROUNDINGS
from hwgen.interface import Arrays
from hwgen.systolic.array_design import ArrayDesign
from hwgen.util.errors import InputError

#: Cases for the limits of the scratchpads are left out if they would take more cycles than this.
_MOST_CYCLES = 2500


def engine_cases(
    design: ArrayDesign, plan: EnginePlan, rng: np.random.Generator
) -> dict[str, Arrays]:
    def product(m: int, k: int, n: int, **more: object) -> Arrays:
        operands = design.random_operands(rng, m, min(k, plan.max_k), n)
        return operands | {name: np.asarray(value) for name, value in more.items()}

    number, columns = plan.activation, plan.cols + 1
    channels = min(3, plan.max_k)
    taps = min(2, plan.max_k // channels), min(3, max(plan.max_k // channels // 2, 1))
    convolution = product(1, taps[0] * taps[1] * channels, 3, stride=(2, 1), padding=(1, 1, 0, 2))
    convolution["a"] = number.random(rng, (2, 3, 4, channels))
    convolution["b"] = convolution["b"].reshape(*taps, channels, 3)
    # A stride of about 4 kB puts page boundaries in the middle of rows.
    cases = {
        "unaligned": product(5, plan.k_step + 3, columns, gap=4093),
        "convolution": convolution,
    }

    stage = product(3, min(7, plan.max_k // 4 or 1), columns, relu=True)
    if plan.is_float:
        stage["bias"] = plan.accumulator.random(rng, (columns,))
    elif plan.max_k >= 4:
        reach = min(max(number.code.max * plan.weight.code.max, 1), (1 << 31) - 1)
        stage["bias"] = rng.integers(-reach * plan.accumulator.code.signed, reach, columns)
    cases["bias and ReLU"] = stage
    if not plan.is_float:
        for rounding in ROUNDINGS:
            scale = np.exp2(rng.integers(-3, 2, columns) - plan.weight.bits) * rng.choice(
                [1, 1.3], columns
            )
            more = {"scale": scale, "rounding": rounding, "c_zero_point": number.random(rng, ())}
            if plan.has_table and rounding == ROUNDINGS[0]:
                more["table"] = number.random(rng, (1 << number.bits,))
            cases[f"requantized, {rounding}"] = product(4, 5, columns, gap=1, **more)

    # Results come faster than they leave, and each column panel has records of its own.
    wide = 2 * plan.panel_tiles * plan.cols + 1
    rows = min(2 * plan.panel_rows + 1, _MOST_CYCLES // 4 * plan.lanes // wide)
    if rows and "bias" in stage:
        cases["several panels"] = product(rows, 1, wide, bias=rng.choice(stage["bias"], wide))

    if 8 * plan.words <= _MOST_CYCLES:
        cases["K in chunks"] = product(plan.max_panel_rows + 1, plan.whole_k + 1, columns)
        cases["several blocks"] = product(2 * plan.panel_rows + 1, plan.whole_k, 2 * plan.cols + 1)

    drawn = {"groups and dilation": _grouped(design, plan, rng)} if plan.max_k >= 6 else {}
    if not plan.is_float:
        drawn |= {f"every shift, {x}": _every_shift(design, plan, rng, x) for x in ROUNDINGS}
    for name, inputs in drawn.items():
        # Their sums may not suit a narrow accumulator.
        with suppress(InputError):
            cases[name] = design.accept(inputs)
    return cases


def _grouped(design: ArrayDesign, plan: EnginePlan, rng: np.random.Generator) -> Arrays:
    """A convolution with random windows. Its groups are jobs that wait in the queue."""
    kernel, groups = rng.permutation([2, 3]), 3
    b = design.random_operands(rng, 1, kernel.prod(), groups)["b"]
    inputs = {
        "a": plan.activation.random(rng, (5, 5, groups)),
        "b": b.reshape(*kernel, 1, groups),
        "stride": rng.integers(2, 4, 2),
        "dilation": 5 - kernel,
        "padding": rng.integers(1, 4, 4),
    }
    return inputs if plan.is_float else inputs | {"a_zero_point": plan.activation.random(rng, (1,))}


def _every_shift(
    design: ArrayDesign, plan: EnginePlan, rng: np.random.Generator, rounding: str
) -> Arrays:
    """A column for each size of scale, with a bias that puts its results within range.

    In the first row, those whose scale is a power of two lie halfway between two integers.
    """
    exponents = np.arange(SHIFTS.low, SHIFTS.high + 1) - MULTIPLIER.max.bit_length()
    count, number = len(exponents), plan.activation.code
    scale = np.exp2(-1.0 - exponents) * np.where(rng.random(count) < 0.5, 1, 1 + rng.random(count))
    reach = min(plan.accumulator.code.max, (1 << 31) - 1) // 2
    bias = ((number.random(rng, (count,)) // 2 + 0.5) / scale).clip(-reach, reach)
    inputs = design.random_operands(rng, 2, 1, count)
    inputs["a"][0] = 0
    return inputs | {"scale": scale, "bias": bias.astype(np.int64), "rounding": np.array(rounding)}
