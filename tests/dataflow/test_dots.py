"""Each kind of arithmetic against NumPy, at the corners of its formats."""

import numpy as np
import pytest

from hwgen.dataflow.hardware.dsp_dots import DspDots
from hwgen.dataflow.hardware.fixed_dots import FixedDots
from hwgen.dataflow.hardware.lut_dots import LutDots
from hwgen.dataflow.hardware.xnor import FixedXnorDots, XnorDots
from hwgen.numerics import IntFormat, pack_bits
from hwgen.parts.fabrics import ECP5, SERIES7, ULTRASCALE_PLUS
from tests.blocks.pipelines import run_pipeline

BITS = 40


def word(values, bits):
    return int.from_bytes(pack_bits(np.reshape(values, (1, -1)), bits).tobytes(), "little")


def check(kind, activation, weight, length, count, fabric=SERIES7):
    rng = np.random.default_rng(length)
    activation, weight = IntFormat.parse(activation), IntFormat.parse(weight)
    a = activation.random(rng, (12, length)).astype(int)
    w = weight.random(rng, (12, count, length)).astype(int)
    a[:4] = np.array([activation.min, activation.max] * 2)[:, None]
    w[:4] = np.repeat([weight.min, weight.max], 2)[:, None, None]
    w = 2 * w + 1 if issubclass(kind, XnorDots) else w
    fixed = (tuple(map(tuple, w[-1].tolist())),) * kind.FIXED
    w[:] = w[-1] if kind.FIXED else w
    block = kind(activation, weight, length, count, BITS, fabric, *fixed)
    rows = [{"a": word(x, activation.bits)} for x in a] + [{}]
    for index, matrix in enumerate([] if kind.FIXED else w):
        rows[index + kind.WEIGHT_LAG]["w"] = word(kind.encode(matrix), weight.bits)
    sums = (
        matrix @ x + kind.sum_offset(matrix, activation) for x, matrix in zip(a, w, strict=True)
    )
    assert run_pipeline(block, rows, block.latency)[:-1] == [word(row, BITS) for row in sums]


@pytest.mark.parametrize("kind", [DspDots, LutDots, FixedDots])
@pytest.mark.parametrize(
    ("activation", "weight", "length", "count", "fabric"),
    [
        ("int8", "int8", 9, 3, SERIES7),
        ("uint8", "int8", 7, 4, ULTRASCALE_PLUS),
        ("uint3", "int3", 10, 5, SERIES7),
        ("int2", "uint2", 1, 7, SERIES7),
        ("int16", "int16", 5, 2, SERIES7),
        ("int4", "int4", 6, 3, ECP5),
    ],
)
def test_integer_weights(kind, activation, weight, length, count, fabric):
    check(kind, activation, weight, length, count, fabric)


@pytest.mark.parametrize("kind", [XnorDots, FixedXnorDots])
@pytest.mark.parametrize("activation", ["uint1", "int3"])
@pytest.mark.parametrize("length", [*range(1, 9), 13, 40])
def test_bipolar_weights(kind, activation, length):
    check(kind, activation, "int1", length, 2)
