"""Quantized layers on the engine, against LiteRT's reference kernels and onnxruntime.

A job and the golden model fold zero points and scales with the same code, so comparing them with
each other cannot find an error in it.
"""

import numpy as np
import pytest
from onnx import TensorProto

from hwgen import Gemm
from hwgen.bundle.bundle import Bundle
from hwgen.verify.runner import Conditions, run_job
from testing.models.onnx_references import run_onnxruntime
from testing.models.tflite_models import run_litert
from testing.models.writers import OnnxWriter, TfliteWriter

FILTERS = 12


def quantization(rng, k, dtype, per_channel=True):
    """Scales of the input, weights and output, which leave most results unsaturated, a bias, and
    the zero points of the input and the output."""
    x, w = rng.uniform(0.01, 0.03), rng.uniform(0.004, 0.01, FILTERS if per_channel else 1)
    scales = [np.float32(scale) for scale in (x, w, x * np.sqrt(k) * rng.uniform(0.9, 1.1))]
    zeros = rng.integers(5, 40, 2) * rng.choice([-1, 1], 2) + 128 * (dtype == "uint8")
    return scales, rng.integers(-9999, 9999, FILTERS, np.int32), zeros.astype(dtype)


def codes(rng, shape, dtype):
    return rng.integers(-127, 128, shape).astype(dtype)


def litert_layer(rng, kind, x, w, shape, options, per_channel=True, axis=0, **values):
    """The engine's arrays for the output stage, and LiteRT's result of this shape a frame."""
    (sx, sw, sy), bias, (zx, zy) = quantization(rng, w.size // FILTERS, "int8", per_channel)
    file = TfliteWriter()
    inputs = [
        file.tensor((1, *x.shape[1:]), scale=sx, zero=zx),
        file.constant(w, "int8", scale=sw, axis=axis),
        file.constant(bias, scale=sx * sw),
    ]
    y = file.operator(kind, inputs, file.tensor((1, *shape), scale=sy, zero=zy), options, **values)
    arrays = {"a": x, "bias": bias, "a_zero_point": zx, "c_zero_point": zy}
    arrays["scale"] = float(sx) * sw.astype(float) / float(sy)
    return arrays, run_litert(file.content(y), x)


def litert_product(rng, per_channel=True):
    x, w = codes(rng, (40, 37), "int8"), codes(rng, (FILTERS, 37), "int8")
    arrays, y = litert_layer(rng, "FULLY_CONNECTED", x, w, [FILTERS], "FullyConnected", per_channel)
    return arrays | {"b": w.T, "rounding": "half_up"}, y


def litert_convolution(rng):
    """SAME padding, which is uneven here, and a fused ReLU."""
    x, w = codes(rng, (2, 8, 9, 5), "int8"), codes(rng, (FILTERS, 3, 2, 5), "int8")
    options = {"strideH": 2, "strideW": 1, "dilationWFactor": 3, "fusedActivationFunction": 1}
    arrays, y = litert_layer(rng, "CONV_2D", x, w, (4, 9, FILTERS), "Conv2D", **options)
    window = {"stride": (2, 1), "dilation": (1, 3), "padding": (0, 1, 1, 2)}
    return arrays | window | {"b": w.transpose(1, 2, 3, 0), "rounding": "double", "relu": True}, y


def litert_depthwise(rng):
    x, w = codes(rng, (2, 8, 9, FILTERS // 2), "int8"), codes(rng, (1, 3, 3, FILTERS), "int8")
    options = {"strideH": 1, "strideW": 1, "depthMultiplier": 2, "axis": 3}
    shape = 8, 9, FILTERS
    arrays, y = litert_layer(rng, "DEPTHWISE_CONV_2D", x, w, shape, "DepthwiseConv2D", **options)
    return arrays | {"b": w.transpose(1, 2, 0, 3), "padding": 1, "rounding": "double"}, y


def onnxruntime_layer(rng, kind, x, w, **attributes):
    """The same for onnxruntime. uint8 weights get a zero point.

    Its int8 x int8 kernels may saturate, so it gets int8 activations as uint8, 128 higher.
    """
    (sx, sw, sy), bias, zeros = quantization(rng, w.size // FILTERS, x.dtype.name)
    offset = 128 * (x.dtype == np.int8)
    unsigned, zx, zy = ((np.int16(values) + offset).astype(np.uint8) for values in (x, *zeros))
    count = FILTERS if kind == "QLinearMatMul" else 1
    zw = (rng.integers(100, 150, count) * (w.dtype == np.uint8)).astype(w.dtype)
    file, has_bias = OnnxWriter(), kind == "QLinearConv"
    y = file.node(kind, "x", sx, zx, w, sw, zw, sy, zy, *[bias] * has_bias, **attributes)
    model = file.model((1, *x.shape[1:]), y, types=[TensorProto.UINT8] * 2)
    arrays = {"a_zero_point": zeros[0], "b_zero_point": zw, "c_zero_point": zeros[1]}
    arrays |= {"scale": sx * sw / sy, "bias": bias * has_bias}
    return arrays, run_onnxruntime(model, unsigned).astype(int) - offset


def onnxruntime_product(rng, dtype="int8"):
    x, w = codes(rng, (40, 37), dtype), codes(rng, (37, FILTERS), dtype)
    arrays, y = onnxruntime_layer(rng, "QLinearMatMul", x, w)
    return arrays | {"a": x, "b": w}, y


def onnxruntime_convolution(rng, dtype="int8"):
    x, w = codes(rng, (2, 6, 9, 8), dtype), codes(rng, (FILTERS, 3, 3, 2), dtype)
    stride, dilation, padding = (2, 1), (1, 2), (1, 2, 0, 1)
    window = {"strides": stride, "dilations": dilation, "pads": padding, "group": 2}
    arrays, y = onnxruntime_layer(rng, "QLinearConv", x, w, **window)
    arrays |= {"a": x.transpose(0, 2, 3, 1), "b": w.transpose(2, 3, 1, 0)}
    arrays |= {"stride": stride, "dilation": dilation, "padding": padding}
    return arrays, y.transpose(0, 2, 3, 1)


INT8_LAYERS = [
    litert_product,
    litert_convolution,
    litert_depthwise,
    onnxruntime_product,
    onnxruntime_convolution,
]


def accepted(design, arrays):
    return design.accept({name: np.asarray(x) for name, x in arrays.items()})


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        *((layer, {}) for layer in INT8_LAYERS),
        (litert_product, {"per_channel": False}),
        (onnxruntime_product, {"dtype": "uint8"}),
        (onnxruntime_convolution, {"dtype": "uint8"}),
    ],
)
def test_the_golden_model(layer, options):
    formats = {"activation": "uint8", "weight": "int9"} if "dtype" in options else {}
    design = Gemm(rows=4, cols=4, **formats)
    for seed in range(4):
        arrays, expected = layer(np.random.default_rng(seed), **options)
        assert len(np.unique(expected)) > 50
        np.testing.assert_array_equal(design.golden(accepted(design, arrays))["c"], expected)


def test_the_verilog(small):
    bundle = Bundle.open(small)
    for layer in INT8_LAYERS:
        arrays, expected = layer(np.random.default_rng(0))
        job = bundle.design.job(accepted(bundle.design, arrays))
        replies, _ = run_job(bundle, job, Conditions())
        np.testing.assert_array_equal(job.decode(replies)["c"], expected, layer.__name__)
