"""The corners of ONNX's operator documents: each is computed as written there, or refused."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs, helper
from onnx.reference import ReferenceEvaluator

from hwgen.model import host
from hwgen.model.importers.onnx.checks import known_attributes
from hwgen.model.importers.onnx.network import HANDLERS
from hwgen.util.errors import InputError
from testing.models.onnx_references import run_onnxruntime

SHAPE = 1, 3, 4, 4
CODING = np.float32(1 / 8), np.uint8(128)


def run_reference(model, x):
    return np.concatenate([ReferenceEvaluator(model).run(None, {"x": f[None]})[0] for f in x])


def real(w, codes="x"):
    return w.node("DequantizeLinear", codes, *CODING)


@pytest.fixture
def check(w, read, rng):
    """For a model that takes uint8."""

    def check(output, shape=SHAPE, opset=19, gives=TensorProto.FLOAT, run=run_onnxruntime):
        model = w.model(shape, output, opset, (TensorProto.UINT8, gives))
        x = rng.integers(0, 256, (4, *shape[1:]), dtype=np.uint8)
        np.testing.assert_array_equal(host.infer(read(model), x), run(model, x), strict=True)

    return check


def test_every_attribute_of_the_standard_has_been_considered():
    refused = {("Constant", name) for name in ("sparse_value", "value_string", "value_strings")}
    # Only the Scan of opset 8 has it.
    refused.add(("Scan", "directions"))
    for opset in range(7, onnx.defs.onnx_opset_version() + 1):
        for kind, handler in HANDLERS.items():
            if onnx.defs.has(kind, opset):
                names = onnx.defs.get_schema(kind, opset).attributes.keys()
                assert {(kind, name) for name in names - known_attributes(handler)} <= refused


@pytest.mark.skipif(defs.onnx_opset_version() < 28, reason="this onnx has no mode to test")
@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth(w, check, mode):
    check(w.node("SpaceToDepth", real(w), blocksize=2, mode=mode), opset=28, run=run_reference)


@pytest.mark.parametrize("shape", [(), (4,), (1, 4), (4, 1), (4, 4)])
def test_the_bias_of_a_gemm_broadcasts_by_row_and_column(w, check, rng, shape):
    rows, matrix = w.node("Reshape", real(w), [4, 12]), rng.integers(-3, 4, (12, 4)) * 1.0
    sums = w.node("Gemm", rows, matrix, rng.integers(-9, 9, shape) * 1.0, beta=0.5)
    check(w.node("Flatten", sums, axis=0))


def test_a_zero_point_for_each_row(w, check, rng):
    zeros, matrix = np.uint8([[1], [20], [30], [9]]), rng.integers(0, 9, (4, 2), dtype=np.uint8)
    sums = w.node("MatMulInteger", w.node("Reshape", "x", [4, 4]), matrix, zeros)
    check(w.node("Flatten", sums, axis=0), (1, 16), gives=TensorProto.INT32, run=run_reference)


def test_integer_sums_beyond_float32(w, check, rng):
    weights = rng.integers(200, 256, (2, 900, 1, 1), dtype=np.uint8)
    check(w.node("ConvInteger", "x", weights), (1, 900, 2, 1), gives=TensorProto.INT32)


def test_channels_last_leaves_onnxruntimes_weights_as_they_are(w, check, rng):
    weights = rng.integers(120, 136, (2, 3, 3, 3), dtype=np.uint8)
    inputs = "x", *CODING, weights, *CODING, np.float32(0.5), np.uint8(100)
    output = w.node("QLinearConv", *inputs, channels_last=1, domain="com.microsoft")
    check(output, (1, 4, 5, 3), gives=TensorProto.UINT8)


def test_valid_overrides_the_pads(w, check):
    check(w.node("MaxPool", real(w), kernel_shape=[2, 2], auto_pad="VALID", pads=[1] * 4))


def test_same_padding_of_a_strided_point(w, check):
    check(w.node("Conv", real(w), np.ones((2, 3, 1, 1)), strides=[2, 2], auto_pad="SAME_UPPER"))


def test_a_reduction_over_nothing(w, check):
    check(w.node("ReduceSum", real(w), noop_with_empty_axes=1))


def test_broadcasting_adds_axes_to_a_stream(w, check):
    flat = w.node("Reshape", real(w), [48])
    check(w.node("Add", flat, w.node("Relu", w.node("Reshape", flat, [1, 1, 48]))))


def batch_norm_in_training(w):
    output = w.node("BatchNormalization", real(w), *np.ones((4, 3)))
    w.nodes[-1].output.extend(["mean", "variance", "saved_mean", "saved_variance"])
    return output


def pool(w, **attributes):
    return w.node("MaxPool", real(w), kernel_shape=[2, 2], **attributes)


def integer_mean(w):
    return w.node("ReduceMean", w.node("Cast", "x", to=TensorProto.INT32), axes=[2, 3])


@pytest.mark.parametrize(
    ("layers", "opset", "cause"),
    [
        (lambda w: w.node("Add", real(w), np.ones(4), broadcast=1, axis=2), 6, "opset 6 is too"),
        (lambda w: w.node("PRelu", real(w), np.ones(4)), 6, "opset 6 is too old"),
        (lambda w: w.node("Relu", real(w), slope=0.1), 13, "attribute 'slope'"),
        (lambda w: w.node("Dropout", real(w), 0.5, True), 13, "training mode"),
        (batch_norm_in_training, 9, "training mode"),
        (lambda w: w.node("Add", "x", "x"), 14, "wraps"),
        (lambda w: w.node("Neg", w.node("Transpose", "x")), 14, "wraps"),
        (lambda w: w.node("Sub", "x", np.uint8(3)), 14, "wraps"),
        (integer_mean, 13, "truncates"),
        (lambda w: w.node("DequantizeLinear", "x", np.float16(0.1)), 19, "works in float16"),
        (lambda w: w.node("DequantizeLinear", "x", 0.1, output_dtype=10), 23, "float16"),
        (lambda w: w.node("QuantizeLinear", real(w), 0.1, precision=16), 23, "bfloat16"),
        (lambda w: pool(w, strides=[4, 4], auto_pad="SAME_UPPER"), 19, "runtimes disagree"),
        (lambda w: pool(w, dilations=[2, 2], auto_pad="SAME_UPPER"), 19, "runtimes disagree"),
        (lambda w: pool(w, dilations=[5, 5], pads=[1] * 4), 19, "nothing but padding"),
    ],
)
def test_what_would_be_wrong_is_refused(w, read, layers, opset, cause):
    with pytest.raises(InputError, match=cause):
        read(w.model(SHAPE, layers(w), opset, (TensorProto.UINT8, TensorProto.FLOAT)))


def test_shapes_and_wide_sums_may_be_worked_on_as_integers(w, check):
    sizes = w.node("Div", w.node("Shape", "x"), [1, 1, 2, 2])
    sums = w.node("ConvInteger", "x", np.ones((3, 3, 3, 3), np.uint8))
    check(w.node("Reshape", w.node("Add", sums, np.int32(7)), sizes), gives=TensorProto.INT32)


def test_an_exporters_notes_on_a_qonnx_node_are_passed_over(w, read):
    output = w.node("MatMul", w.quant("x", 1, 4), np.ones((4, 2)))
    w.nodes[0].attribute.append(helper.make_attribute("activation_qnt", "INT4"))
    assert read(w.model((1, 4), output)).macs == 8
