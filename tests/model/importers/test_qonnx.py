"""QONNX as Brevitas, QKeras and FINN write it, against qonnx's executor."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from hwgen.model import graph as g
from hwgen.model import host
from testing.models import random_case
from testing.models.onnx_models import QONNX
from testing.models.onnx_references import run_qonnx, with_output_shape

SHAPE = 1, 3, 6, 5
ROUNDINGS = "ROUND", "half_even", "HALF_UP", "HALF_DOWN", "UP", "DOWN", "FLOOR", "CEIL"


@pytest.fixture
def check(w, rng, read):
    """Compares with qonnx, and returns the graph. A share `wrong` of the outputs may differ."""

    def check(output, shape=SHAPE, wrong=0.0, frames=6, out=None, opset=13):
        model = w.model(shape, output, opset, output_shape=out)
        model = model if out else with_output_shape(model)
        x = rng.normal(0, 1, (frames, *shape[1:])).astype(np.float32)
        graph, expected = read(model), run_qonnx(model, x)
        y = host.infer(graph, x)
        assert y.shape == expected.shape
        assert len(np.unique(expected)) > 1
        assert (~np.isclose(y, expected, rtol=1e-5, atol=1e-6)).mean() <= wrong
        return graph

    return check


@pytest.fixture
def sums(w, rng):
    """A convolution with nothing after it."""

    def sums(x=None, shape=(4, 3, 2, 2), scale=1 / 32, bits=6, **attributes):
        weights = w.quant(rng.normal(0, 0.3, shape), scale, bits)
        return w.node("Conv", x or w.quant("x", 1 / 16, 7), weights, **attributes)

    return sums


def kinds(graph):
    return [node.kind for node in graph.nodes[1:]]


def batch_norm(w, x, gamma):
    count = len(gamma)
    statistics = np.linspace(-0.3, 0.4, count), np.linspace(0.2, -0.1, count), np.ones(count) * 0.9
    return w.node("BatchNormalization", x, np.array(gamma), *statistics)


@pytest.mark.parametrize("bits", [3, 8, 14])
@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("zero", [0, 3])
def test_roundings_and_the_zero_point_before_them(w, check, sums, mode, bits, zero):
    scale = 1 / 2 if bits == 3 else 1 / 32 if bits == 8 else 1 / 256
    check(w.quant(sums(), scale, bits, zero, rounding_mode=mode), frames=2)


def test_unsigned_narrow_ends_one_short(w, check, sums):
    assert check(w.quant(sums(), 1 / 8, 3, signed=0, narrow=1)).output.span.high == 6


def test_one_signed_bit_is_bipolar_and_zero_is_plus_one(w, check, sums):
    signs = w.quant(sums(w.quant("x", 1, 2), scale=1 / 2, bits=2), 0.5, 1)
    check(sums(signs, (3, 4, 3, 3), 0.25, 1, pads=[1, 1, 1, 1]))


@pytest.mark.parametrize("bits", [1, 4, 8, 16])
def test_batch_norm_with_negative_and_zero_scales(w, check, sums, bits):
    normalized = batch_norm(w, sums(), [1.3, -0.7, 0.0, 0.01])
    graph = check(w.quant(normalized, 4 / 2**bits, bits), wrong=0.01 * (bits == 16))
    assert kinds(graph) == ["conv", "threshold" if bits <= 4 else "requantize"]


def test_scales_that_are_no_powers_of_two(w, check, sums, rng):
    first = sums(w.quant("x", 0.0213, 8), scale=rng.uniform(0.003, 0.006, (4, 1, 1, 1)), bits=8)
    second = sums(w.quant(w.node("Relu", first), 0.0171, 8, signed=0), (4, 4, 1, 1), 0.0047, 8)
    graph = check(w.quant(second, 0.0131, 8), wrong=0.002, frames=20)
    assert kinds(graph) == ["conv", "requantize"] * 2


def test_a_second_quantizer_breaks_ties_as_float32_does(w, check):
    check(w.quant(w.quant("x", 0.01, 8), 0.02, 7), frames=40)


@pytest.mark.parametrize("gamma", [[1.0, 2.0, 1.0, 3.0], [1.0, -2.0, 0.0, -1.0]])
def test_max_pool_before_the_quantizer(w, check, sums, gamma):
    window = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}
    pooled = w.node("MaxPool", batch_norm(w, sums(), gamma), **window)
    check(w.quant(batch_norm(w, pooled, [-1.0, 1.0, 1.0, -1.0]), 1 / 4, 4))


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 3], "strides": [2, 3], "ceil_mode": 1, "pads": [1, 0, 1, 0]},
        {"kernel_shape": [2, 2], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [3, 4], "strides": [2, 1], "auto_pad": "SAME_UPPER"},
    ],
)
def test_pool_windows(w, check, kind, window):
    check(w.quant(w.node(kind, w.quant("x", 1 / 8, 6, zero=3), **window), 1 / 8, 6))


def test_counted_padding_with_ceil_mode(w, check):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    pooled = w.node("AveragePool", w.quant("x", 1 / 8, 6, zero=3), count_include_pad=1, **window)
    check(w.quant(pooled, 1 / 16, 7), opset=19)


def test_real_values_into_an_add_and_a_pool(w, check, sums):
    x = w.quant("x", 1 / 16, 7)
    branch = batch_norm(w, sums(x, (3, 3, 1, 1)), [1.3, -0.7, 0.4])
    pooled = w.node("GlobalAveragePool", w.node("Relu", w.node("Add", branch, x)))
    check(w.quant(pooled, 1 / 128, 8), frames=20)


def test_relu_straight_into_a_convolution(w, check, sums):
    check(sums(w.node("Relu", w.quant(sums(), 1 / 8, 6)), (2, 4, 3, 3), pads=[1] * 4))


def test_concat_of_different_scales_into_a_convolution(w, check, sums):
    x = w.quant("x", 1 / 16, 7)
    both = w.node("Concat", x, w.quant(sums(x, (2, 3, 1, 1)), 1 / 4, 4, zero=1), axis=1)
    check(sums(both, (2, 5, 3, 3), pads=[1] * 4))


@pytest.mark.parametrize("axis", [2, 3, -1])
def test_concat_along_the_map(w, check, sums, axis):
    x = w.quant("x", 1 / 16, 7)
    both = w.node("Concat", w.quant(sums(x, (3, 3, 1, 1)), 1 / 16, 7), x, axis=axis)
    check(sums(both))


def test_concat_of_the_input_before_any_layer(w, check, sums):
    x = w.quant("x", 1 / 16, 7)
    both = w.node("Concat", x, w.quant(w.node("Neg", x), 1 / 16, 7), axis=1)
    assert check(sums(both, (2, 6, 2, 2))).input.shape == (6, 5, 3)


@pytest.mark.parametrize(
    "kind",
    [
        "Sigmoid",
        "Tanh",
        "Elu",
        "Selu",
        "Celu",
        "Softplus",
        "Softsign",
        "HardSwish",
        "HardSigmoid",
        "Mish",
        "Gelu",
        "Erf",
        "Abs",
        "Exp",
        "Sin",
        "LeakyRelu",
        "ThresholdedRelu",
    ],
)
@pytest.mark.parametrize("is_quantized", [True, False])
def test_any_function_between_quantizers(w, check, sums, kind, is_quantized):
    x = batch_norm(w, sums(), [1.3, -0.7, 2.0, 0.5])
    x = w.quant(x, 1 / 32, 8) if is_quantized else x
    graph = check(w.quant(w.node(kind, x), 1 / 32, 8), wrong=0.002, frames=3, opset=20)
    assert {*kinds(graph)[1:]} <= {"requantize", "threshold", "table"}


def test_a_function_of_comparisons(w, check, sums):
    x = sums()
    check(w.quant(w.node("Where", w.node("Less", x, 0.25), -1.0, w.node("Sub", 2.0, x)), 1 / 4, 4))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("mode", ["FLOOR", "ROUND"])
def test_trunc_after_an_average(w, read, rng, version, mode):
    pooled = w.node("AveragePool", w.quant("x", 1 / 8, 5), kernel_shape=[2, 2], strides=[2, 2])
    widths = (7.0, 5.0) if version == 1 else (7.0, 1 / 2, 4.0)
    total = w.node("Mul", pooled, 4.0)
    output = w.node("Trunc", total, 1 / 8, 0.0, *widths, rounding_mode=mode, domain=QONNX)
    model = with_output_shape(w.model(SHAPE, output))
    model.opset_import[1].version = version
    x = rng.normal(0, 1, (6, *SHAPE[1:])).astype(np.float32)
    assert np.array_equal(host.infer(read(model), x), run_qonnx(model, x))


def test_one_dimensional_layers(w, check, sums):
    x = w.quant(sums(shape=(4, 3, 3), pads=[2, 0], dilations=[2]), 1 / 8, 6)
    x = w.node("MaxPool", x, kernel_shape=[2], strides=[2])
    x = w.quant(sums(x, (8, 1, 2), group=4, strides=[2]), 1 / 8, 6)
    check(w.node("ReduceMean", x, axes=[2], keepdims=0), (1, 3, 17))


def test_keras_transposes_cost_nothing(w, check, sums, rng):
    x = w.node("Transpose", w.node("Sub", "x", np.array([0.1, 0.2, 0.3])), perm=[0, 3, 1, 2])
    x = w.node("Transpose", w.quant(sums(w.quant(x, 1 / 16, 7)), 1 / 8, 4), perm=[0, 2, 3, 1])
    weights = w.quant(rng.normal(0, 1, (80, 3)), np.array([0.25, 0.5, 0.125]), 4)
    graph = check(w.node("Softmax", w.node("MatMul", w.node("Flatten", x), weights)), (1, 6, 5, 3))
    assert kinds(graph) == ["conv", "requantize", "reshape", "conv"]
    assert "transpose" not in [step.operation for step in graph.preparation]


def test_batch_norm_after_flatten(w, check, sums, rng):
    x = batch_norm(w, w.node("Flatten", sums()), rng.normal(0, 1, 80))
    check(
        w.node(
            "Gemm", w.quant(x, 1 / 4, 3), w.quant(rng.normal(0, 1, (80, 3)), 1 / 4, 4), np.ones(3)
        )
    )


def test_dense_reshaped_into_a_map(w, check, sums, rng):
    x = w.node("MatMul", w.quant("x", 1 / 4, 4), w.quant(rng.normal(0, 0.4, (5, 24)), 1 / 4, 3))
    x = w.quant(batch_norm(w, x, rng.normal(0, 1, 24)), 1 / 4, 4)
    graph = check(sums(w.node("Reshape", x, [1, 2, 3, 4]), (2, 2, 2, 2)), (1, 5))
    assert kinds(graph).count("conv") == 2


@pytest.mark.parametrize("groups", [1, 2])
def test_channel_shuffle(w, check, sums, groups):
    x = w.node("Reshape", w.quant(sums(shape=(6, 1, 1, 1), group=3), 1 / 8, 5), [1, 2, 3, 6, 5])
    x = w.node("Reshape", w.node("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, 6, 6, 5])
    check(sums(x, (2, 6 // groups, 2, 2), group=groups))


def test_halves_of_the_channels(w, check, sums):
    x = w.quant(sums(), 1 / 8, 5)
    first, second = (w.node("Slice", x, [start], [start + 2], [1]) for start in (0, 2))
    check(w.quant(w.node("Sub", first, second), 1 / 4, 5))


def test_depth_to_space_of_sums(w, check, sums, rng):
    x = sums(shape=(8, 3, 1, 1), scale=2.0 ** rng.integers(-5, -3, (8, 1, 1, 1)))
    check(w.quant(w.node("DepthToSpace", x, blocksize=2, mode="CRD"), 1 / 8, 6))


def test_pad_joins_the_window(w, check, sums):
    padded = w.node("Pad", w.quant("x", 1 / 16, 7, zero=5), [0, 0, 1, 0, 0, 0, 2, 1], 0.25)
    assert kinds(check(sums(padded))) == ["conv"]


def test_top_k_is_on_the_host(w, check, sums):
    scores = w.node("Flatten", sums())
    w.nodes.append(onnx.helper.make_node("TopK", [scores, w.constant([3])], ["values", "indices"]))
    assert check("values").tail[-3].operation == "top_values"


@pytest.mark.parametrize("seed", range(4))
def test_channels_last(read, seed):
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
    from qonnx.util.cleanup import cleanup_model

    case = random_case(seed, "qonnx", ["long_skip", "odd_depthwise"])
    model = onnx.load_from_string(case.content)
    for node in model.graph.node:
        if node.op_type == "MultiThreshold":
            node.attribute.append(onnx.helper.make_attribute("data_layout", "NCHW"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = cleanup_model(ModelWrapper(model)).transform(ConvertToChannelsLastAndClean()).model
    assert any(node.domain.endswith("channels_last") for node in model.graph.node)
    assert np.array_equal(host.infer(read(model), case.x), case.y)


def test_finn_streamlined_form(w, read, rng):
    def thresholds(x, channels, steps, spread, **more):
        table = np.sort(rng.integers(-spread, spread, (channels, steps))).astype(float)
        options = {"out_dtype": "UINT4", "data_layout": "NHWC", "domain": QONNX}
        return w.node("MultiThreshold", x, table + more.pop("centre", 0), **options, **more)

    x = w.node("Transpose", "x", perm=[0, 2, 3, 1], name="image")
    window = {"kernel_size": [3, 3], "stride": [1, 1], "pad_amount": [1, 0, 1, 0], "pad_value": 1}
    x = w.node("Im2Col", x, input_shape="(1,8,10,2)", domain=QONNX, **window)
    x = thresholds(w.node("MatMul", x, rng.integers(-3, 4, (18, 4)).astype(float)), 4, 15, 60)
    x = w.node("MaxPoolNHWC", x, kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4, domain=QONNX)
    sizes = {"kernel": 2, "stride": 2, "ibits": 4, "obits": 3, "signed": 0}
    x = w.node("QuantAvgPool2d", x, data_layout="NHWC", domain=QONNX, **sizes)
    x = w.node("Reshape", thresholds(x, 4, 1, 1, centre=6), [1, 16])
    x = w.node("XnorPopcountMatMul", x, rng.integers(0, 2, (16, 5)).astype(float), domain=QONNX)
    model = w.model((1, 2, 8, 10), w.node("Mul", x, 0.3), output_shape=(1, 5))
    shapes = [(1, 8, 10, 2), (1, 8, 8, 18), *[(1, 8, 8, 4)] * 2, (1, 4, 4, 4), *[(1, 2, 2, 4)] * 2]
    for node, shape in zip(model.graph.node, [*shapes, (1, 16), (1, 5)], strict=False):
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(node.output[0], 1, shape))
    for name in "x", "image":
        note = model.graph.quantization_annotation.add(tensor_name=name)
        note.quant_parameter_tensor_names.add(key="finn_datatype", value="UINT4")
    frames = rng.integers(0, 16, (12, 2, 8, 10)).astype(np.float32)
    graph, expected = read(model), run_qonnx(model, frames)
    assert np.array_equal(host.infer(graph, frames), expected)
    assert (expected != expected[0]).any()
    assert graph.output.bipolar


@pytest.mark.parametrize("domain", ["", "onnx.brevitas", "finn.custom_op.general"])
def test_files_as_they_are_really_saved(read, domain):
    case = random_case(0, "qonnx", ["long_skip"])
    model = onnx.load_from_string(case.content)
    del model.opset_import[:]
    model.graph.node.reverse()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for tensor in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    for node in model.graph.node:
        node.name, node.domain = "same", node.domain and domain
        for item in [item for item in node.attribute if item.s == b"ROUND"]:
            node.attribute.remove(item)
    assert np.array_equal(host.infer(read(model), case.x), case.y)


def test_folded_weights_are_recognized(w, check, rng):
    weights = rng.integers(-7, 8, (4, 3, 2, 2)) * np.float32([0.013, 0.02, 0.5, 1e-4]).reshape(
        4, 1, 1, 1
    )
    graph = check(w.node("Conv", w.quant("x", 1 / 16, 7), weights), wrong=0.01)
    assert graph.output.weight_format.bits == 4


def test_a_batch_of_eight_is_one_frame_at_a_time(w, read, rng):
    matrix = rng.integers(-3, 4, (12, 2))
    output = w.node("MatMul", w.node("Reshape", w.quant("x", 1, 4), [8, -1]), matrix * 1.0)
    x = rng.integers(-8, 8, (3, 3, 4))
    assert np.array_equal(
        host.infer(read(w.model((8, 3, 4), output)), x), x.reshape(3, 12) @ matrix
    )


@pytest.mark.parametrize(
    ("format", "values"),
    [
        ("uint8", [0, 7, 255]),
        ("uint8/255", [0, 7 / 255, 1]),
        ("bipolar", [-1, 1]),
        ("int3", [-4, 3]),
    ],
)
def test_input_formats(w, read, rng, format, values):
    matrix = rng.integers(-3, 4, (6, 2)) * 1.0
    graph = read(w.model((1, 6), w.node("MatMul", "x", matrix)), input_format=format)
    for x in (
        rng.choice(values, (9, 6)),
        host.random_frames(graph, rng, 9),
        host.corner_frames(graph),
    ):
        assert np.allclose(host.infer(graph, x), x @ matrix, atol=1e-5)


def test_an_integer_input_needs_no_format(w, read, rng):
    real = w.node("Div", w.node("Cast", "x", to=TensorProto.FLOAT), 256.0)
    model = w.model((1, 6), w.quant(real, 1 / 4, 2, signed=0), types=(TensorProto.UINT8, 1))
    graph, x = read(model), rng.integers(0, 256, (9, 6))
    assert isinstance(graph.output, g.Threshold)
    assert np.array_equal(host.infer(graph, x), np.minimum(np.rint(x / 64), 3) / 4)
