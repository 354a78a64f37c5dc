import numpy as np
import pytest

from hwgen.blocks.requantize import Requantize, port_values
from hwgen.numerics import IntFormat, Span
from hwgen.numerics.requantize import Requantizer
from hwgen.parts.fabrics import ECP5, SERIES7
from tests.blocks.pipelines import run_pipeline

SCALES = {
    "per channel": [0.0031, 0.00047, 0.012, 0.5],
    "one": [0.0137],
    "power of two": [1 / 16],
    "powers of two": [1 / 2, 1 / 64, 1],
    "few digits": [3 / 32],
    "growing": [5.0, 2.5],
}


@pytest.mark.parametrize("rounding", ["floor", "half_up", "half_away", "half_even", "double"])
@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize(
    ("source", "fabric", "dsp"),
    [("int20", SERIES7, True), ("int32", ECP5, True), ("uint9", SERIES7, False)],
)
def test_equals_the_software(rounding, scales, source, fabric, dsp):
    rng, source = np.random.default_rng(1), IntFormat.parse(source)
    scale = Requantizer.from_scale(SCALES[scales], Span(-100, 127), rounding, zero_point=-7)
    if not dsp:
        scale = Requantizer.of(scale.multiplier >> 22, scale.shift - 22, Span(0, 15), rounding)
    block = Requantize.of(scale, source.span, fabric, may_use_dsp=dsp)
    values = source.random(rng, (40,)).astype(int) >> rng.integers(0, source.bits, 40)
    values = np.array([source.min, source.max, 0, 8, 24, 32, 96, *values])
    values = np.concatenate([values, -values[2:7] * source.signed])
    channels = np.arange(len(values)) % len(scale.shift)
    rows = [
        {"x": x} | {name: column[channel] for name, column in port_values(scale).items()}
        for x, channel in zip(values, channels, strict=True)
    ]
    expected = scale(values[:, None])[np.arange(len(values)), channels]
    assert run_pipeline(block, rows, block.latency) == expected.tolist()
    assert dsp or not block.cost().dsp


def test_negative_and_zero_multipliers():
    scale = Requantizer.of([-77, 0, 300], 9, Span(-128, 127))
    block = Requantize.of(scale, Span(-2000, 2000), SERIES7)
    values = np.arange(-2000, 2000, 37)
    for channel, multiplier in enumerate(scale.multiplier):
        rows = [{"x": x, "multiplier": multiplier} for x in values]
        expected = scale(values[:, None])[:, channel]
        assert run_pipeline(block, rows, block.latency) == expected.tolist()


@pytest.mark.parametrize("source", ["int40", "uint37"])
@pytest.mark.parametrize("limits", [Span(-8, 7), Span(0, 15), Span(-3, 1 << 39), Span(-1 << 39, 2)])
def test_a_long_shift_keeps_overflows_and_ties(source, limits):
    source, shifts = IntFormat.parse(source), np.arange(30)
    scale = Requantizer.of(np.ones(30, int), shifts, limits, "half_even")
    block = Requantize.of(scale, source.span, SERIES7)
    # Quarters of a step near each limit, and each single bit above them.
    near = [*range(-42, -28), *range(-6, 7), *range(26, 34), *range(58, 68)]
    cases = [((n << shift) >> 2, shift) for shift in range(0, 30, 3) for n in near]
    cases += [(sign << bit, bit * 7 % 30) for bit in range(source.bits) for sign in (1, -1)]
    cases = [(x, shift) for x, shift in cases if source.min <= x <= source.max]
    ports = port_values(scale)
    rows = [{"x": x} | {name: ports[name][shift] for name in ports} for x, shift in cases]
    expected = [int(scale(np.array([[x]]))[0, shift]) for x, shift in cases]
    assert run_pipeline(block, rows, block.latency) == expected
