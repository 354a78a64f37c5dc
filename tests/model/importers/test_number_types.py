"""Widths that ONNX spells with a clip or a 4-bit type, narrow floats, and scales by block."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from hwgen.model import host
from hwgen.numerics import IntFormat
from hwgen.util.errors import InputError
from testing.models.onnx_references import run_onnxruntime

FLOATS = "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"


def typed(values, name):
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))


def rounded(w, x, scale, zero, limits=(), **attributes):
    codes = w.node("QuantizeLinear", x, np.float32(scale), zero, **attributes)
    codes = w.node("Clip", codes, *np.array(limits, zero.dtype)) if limits else codes
    return w.node("DequantizeLinear", codes, np.float32(scale), zero, **attributes)


def dense(w, weights):
    """The input has 8 values."""
    x = rounded(w, "x", 1 / 32, np.int8(0))
    return w.model((1, 8), w.node("Gemm", x, weights, transB=1), 23)


def assert_equals_onnxruntime(graph, model, rng):
    x = rng.normal(0, 1, (50, 8)).astype(np.float32)
    np.testing.assert_allclose(host.infer(graph, x), run_onnxruntime(model, x), rtol=0, atol=1e-5)


@pytest.mark.parametrize("reloadable", [False, True])
@pytest.mark.parametrize(
    ("scale", "zero", "limits", "format"),
    [
        (0.11, np.int8(0), (-7, 7), "int4"),
        (0.7, np.int8(0), (-1, 1), "int2"),
        (0.01, np.int8(0), (-127, 127), "int8"),
        ([0.1, 0.23, 0.31], np.zeros(3, np.int8), (-4, 3), "int3"),
        (0.13, np.uint8(9), (0, 15), "int5"),
    ],
)
def test_float_weights_that_are_quantized_and_clipped(
    w, read, rng, scale, zero, limits, format, reloadable
):
    model = dense(w, rounded(w, rng.normal(0, 1, (3, 8)), scale, zero, limits, axis=0))
    graph = read(model, reloadable=reloadable)
    assert_equals_onnxruntime(graph, model, rng)
    assert graph.output.weight_format == IntFormat.parse(format)


@pytest.mark.parametrize("spelling", ["constant", "cast", "filled", "attribute"])
@pytest.mark.parametrize(("name", "low"), [("INT4", -8), ("UINT4", 0)])
def test_four_bit_activations_saturate_at_four_bits(w, read, spelling, name, low):
    code, zero = getattr(TensorProto, name), 0 if spelling == "attribute" else 3
    filling = helper.make_tensor("", code, [1], [zero])
    given = {
        "constant": lambda: typed(zero, name),
        "cast": lambda: w.node("Cast", np.int32(zero), to=code),
        "filled": lambda: w.node("ConstantOfShape", np.array([1]), value=filling),
        "attribute": lambda: "",
    }[spelling]()
    codes = w.node("QuantizeLinear", "x", np.float32(0.5), given, output_dtype=code)
    real = w.node("DequantizeLinear", codes, np.float32(0.5), given)
    graph = read(w.model((1, 1), w.node("MatMul", real, np.ones((1, 1))), 21))
    x = np.arange(-12, 12, 0.25, dtype=np.float32)[:, None]
    expected = (np.clip(np.rint(2 * x) + zero, low, low + 15) - zero) / 2
    assert np.array_equal(host.infer(graph, x), expected)


@pytest.mark.parametrize("name", FLOATS)
def test_narrow_float_weights_are_refused(w, read, name):
    weights = typed(np.full((3, 8), 2.0), name)
    model = dense(w, w.node("DequantizeLinear", weights, np.float32(1), name="weights"))
    with pytest.raises(InputError, match=rf"'weights' \(its data is {weights.dtype}; [^;]*\n"):
        read(model)


@pytest.mark.parametrize("name", FLOATS)
def test_narrow_float_activations_are_refused(w, read, name):
    x = rounded(w, "x", 1, typed(0.0, name))
    with pytest.raises(InputError, match="quantizes to a float format"):
        read(w.model((1, 8), w.node("MatMul", x, np.ones((8, 2))), 23))


def in_blocks(w, rng, scales):
    codes = typed(rng.integers(-8, 8, (3, 8)), "INT4")
    return dense(w, w.node("DequantizeLinear", codes, scales, axis=1, block_size=2))


def test_blocks_with_related_scales_are_built(w, read, rng):
    model = in_blocks(w, rng, 2.0 ** rng.integers(-5, -1, (3, 4)))
    assert_equals_onnxruntime(read(model), model, rng)


def test_blocks_with_unrelated_scales_are_refused_as_such(w, read, rng):
    with pytest.raises(InputError, match=r"quantized in blocks.*per output channel"):
        read(in_blocks(w, rng, rng.uniform(0.1, 0.2, (3, 4))))


def test_packed_blocks_are_not_called_a_float_model(w, read, rng):
    operands = np.ones((2, 1, 8), np.uint8), rng.uniform(0.1, 0.2, (2, 1))
    y = w.node("MatMulNBits", "x", *operands, domain="com.microsoft", K=16, N=2, block_size=16)
    with pytest.raises(InputError, match="quantized in blocks"):
        read(w.model((1, 16), y))
