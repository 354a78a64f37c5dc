"""Transposed convolutions, bilinear resizing, crops, broadcasts and reductions over channels."""

import os

import numpy as np
import pytest
from onnx import TensorProto

from hwgen.model import graph as g
from hwgen.model import host
from hwgen.util.errors import InputError
from testing.models.onnx_references import run_onnxruntime
from testing.models.tflite_models import TfliteModel, run_litert

#: HWGEN_SEEDS=500 makes a longer soak.
SEEDS = int(os.environ.get("HWGEN_SEEDS", "0"))


def codes(w, x, scale=1.0, zero=3):
    coding = np.float32(scale), np.int8(zero)
    return w.node("DequantizeLinear", w.node("QuantizeLinear", x, *coding), *coding)


def whole(w, values):
    """Integer weights. onnxruntime would quantize floats between two quantizers in its own way."""
    return w.node("DequantizeLinear", np.int8(values), 1.0, np.int8(0))


def mixed(w, channels, rank=2):
    """A layer before the one under test, so that the host cannot do that one's work."""
    weights = np.random.default_rng(0).integers(-2, 3, (channels, channels, *[1] * rank))
    return codes(w, w.node("Conv", codes(w, "x"), whole(w, weights)), 2)


@pytest.fixture
def check(w, read):
    """Compares the model that ends in a tensor with onnxruntime, and returns its graph."""

    def check(shape, output, atol=0.0):
        model = w.model((1, *shape), output, 19)
        x = np.random.default_rng(0).integers(-40, 40, (3, *shape)).astype(np.float32)
        graph = read(model)
        np.testing.assert_allclose(host.infer(graph, x), run_onnxruntime(model, x), 0, atol)
        return graph

    return check


def transposed(w, rng, shape, kernel, groups=1, **options):
    weights = whole(w, rng.integers(-3, 4, (shape[0], 2, *kernel)))
    bias = rng.integers(-9, 9, 2 * groups).astype(float)
    x = w.node("ConvTranspose", codes(w, "x"), weights, bias, group=groups, **options)
    return codes(w, x, 4)


@pytest.mark.parametrize("seed", range(SEEDS or 24))
def test_transposed_convolutions_of_any_geometry(w, check, seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 2
    sides, kernel, stride, dilation = rng.integers(1, [[6], [6], [5], [4]], (4, rank))
    extra = rng.integers(0, stride)
    whole = (sides - 1) * stride + (kernel - 1) * dilation + 1 + extra
    options = {"strides": stride, "dilations": dilation, "output_padding": extra}
    if seed % 3:
        options["pads"] = rng.integers(0, (whole + 1) // 2, (2, rank)).ravel()
    elif seed // 6 % 2 and (whole >= sides * stride).all():
        options["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER"]).item()
    else:
        options["output_shape"] = np.maximum(whole - rng.integers(0, stride), whole - extra)
    options = {key: np.asarray(value).tolist() for key, value in options.items()}
    shape, groups = (4, *sides.tolist()), rng.choice([1, 1, 2, 4]).item()
    check(shape, transposed(w, rng, shape, kernel, groups, **options))


@pytest.mark.parametrize(("kernel", "pad", "extra"), [(1, 0, 1), (2, 0, 0), (3, 1, 1), (4, 1, 0)])
def test_no_inserted_zero_is_multiplied_and_no_sum_is_moved(w, check, rng, kernel, pad, extra):
    options = {"strides": [2, 2], "pads": [pad] * 4, "output_padding": [extra] * 2}
    graph = check((3, 5, 4), transposed(w, rng, (3, 5, 4), (kernel, kernel), **options))
    assert graph.output.shape == (10, 8, 2)
    assert graph.macs == 5 * 4 * 3 * 2 * kernel**2
    moves = [node for node in graph.nodes if isinstance(node, g.Concat | g.DepthToSpace)]
    assert max(node.span.format.bits for node in moves) <= 8


MODES = "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"


@pytest.mark.parametrize("seed", range(SEEDS or 20))
def test_bilinear_resizing_to_any_size(w, check, seed):
    rng, rank = np.random.default_rng(seed), 2 - (seed % 7 == 0)
    sides = rng.integers(1, 9, rank)
    scales = np.where(sides > 3, rng.choice([0.3, 0.5, 1.5, 1.7, 3], rank), 2)
    by_size = "", np.array([1, 2, *rng.integers(1, 14, rank)])
    wanted = by_size if seed % 2 else (np.float32([1, 1, *scales]),)
    options = {"mode": "linear", "coordinate_transformation_mode": MODES[seed % 5]}
    x = w.node("Resize", mixed(w, 2, rank), "", *wanted, **options)
    check((2, *sides.tolist()), x, atol=1e-3)


@pytest.mark.parametrize("seed", range(SEEDS or 20))
def test_nearest_resizing_is_an_upsampling_and_a_crop(w, check, seed):
    rng, rounding = np.random.default_rng(seed), ("floor", "ceil", "round_prefer_floor")[seed % 3]
    sides = rng.integers(2, 9, 2)
    by_size = "", np.array([1, 2, *(sides * rng.integers(1, 4, 2) - rng.integers(0, 2, 2))])
    wanted = by_size if seed % 2 else (np.float32([1, 1, *rng.choice([0.5, 1.5, 2, 2.5], 2)]),)
    options = {"nearest_mode": rounding, "coordinate_transformation_mode": MODES[seed % 5]}
    x = w.node("Resize", mixed(w, 2), "", *wanted, **options)
    refusal = None
    try:
        check((2, *sides.tolist()), w.node("MaxPool", x, kernel_shape=[1, 1]))
    except InputError as error:
        refusal = str(error)
    is_pytorchs = rounding == "floor" and MODES[seed % 5] == "asymmetric"
    assert not refusal or ("pixels unevenly" in refusal and not is_pytorchs)


def test_a_feature_pyramid_with_odd_sizes(w, check):
    options = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    x = mixed(w, 2)
    small = w.node("MaxPool", x, kernel_shape=[1, 1], strides=[2, 2])
    check((2, 15, 13), w.node("Add", x, w.node("Resize", small, "", "", [1, 2, 15, 13], **options)))


@pytest.mark.parametrize("order", [[0, 3, 1, 2], [0, 3, 2, 1]])
def test_a_dense_layer_on_each_column_of_a_map(w, check, rng, order):
    steps = w.node("Reshape", w.node("Transpose", mixed(w, 2), perm=order), [1, 5, 6])
    graph = check((2, 3, 5), w.node("MatMul", steps, whole(w, rng.integers(-3, 4, (6, 4)))))
    assert graph.output.macs == 5 * 6 * 4


@pytest.mark.parametrize(
    ("scales", "options", "cause"),
    [
        ([1, 2, 1, 1], {}, "resizes frames or channels"),
        ([1, 1, 0.5, 0.5], {"antialias": 1}, "antialiasing"),
        ([1, 1, 1.4142135, 2], {}, "no simple ratio"),
        ([1, 1, 1.1, 1.1], {}, "runtimes disagree"),
        ([1, 1, 2, 2], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "half_pixel"),
    ],
)
def test_resizing_that_cannot_be_exact_is_refused(w, read, scales, options, cause):
    x = w.node("Resize", mixed(w, 2), "", np.float32(scales), mode="linear", **options)
    with pytest.raises(InputError, match=cause):
        read(w.model((1, 2, 4, 4), x, 19))


def test_interpolating_integers_is_refused(w, read):
    x = w.node("Resize", "x", "", np.float32([1, 1, 2, 2]), mode="linear")
    with pytest.raises(InputError, match="dequantize them first"):
        read(w.model((1, 2, 4, 4), x, types=[TensorProto.UINT8] * 2))


@pytest.mark.parametrize("axes", [[1], [2], [3], [1, 2], [1, 3], [2, 3], [1, 2, 3]])
@pytest.mark.parametrize(("kind", "join"), [("Max", "Sub"), ("Sum", "Add"), ("Mean", "Mul")])
def test_reductions_broadcast_back(w, check, axes, kind, join):
    x = mixed(w, 8)
    small = w.node(f"Reduce{kind}", x, axes)
    graph = check((8, 2, 4), w.node(join, small, x))
    assert graph.output.shape == (2, 4, 8)


def test_the_input_s_channels_are_found_though_a_reduction_comes_first(w, check):
    x = codes(w, "x")
    x = w.node("Sub", x, w.node("ReduceMax", x, [1]))
    graph = check((3, 4, 5), w.node("MaxPool", x, kernel_shape=[2, 2]))
    assert graph.input.shape == (4, 5, 3)


def test_the_input_may_be_cropped(w, check):
    x = w.node("Slice", "x", [1, 0], [4, 5], [2, 3], [1, 2])
    check((3, 4, 5), w.node("MaxPool", codes(w, x), kernel_shape=[2, 2]))


def test_both_operands_may_repeat(w, check):
    x = mixed(w, 3)
    rows, columns = (w.node("ReduceMax", x, [axis]) for axis in (3, 2))
    check((3, 2, 4), w.node("MaxPool", w.node("Mul", rows, columns), kernel_shape=[2, 2]))


def test_an_expanded_gate_is_not_copied_by_a_layer_of_weights(w, check):
    x = mixed(w, 3)
    gate = w.node("Expand", w.node("GlobalMaxPool", x), [1, 3, 2, 4])
    assert check((3, 2, 4), w.node("Mul", x, gate)).macs == 2 * 4 * 3 * 3


def test_halves_of_the_rows_meet(w, check):
    x = mixed(w, 3)
    top, bottom = (w.node("Slice", x, [start], [start + 2], [2]) for start in (0, 2))
    check((3, 4, 5), w.node("Mul", top, bottom))


def test_a_dense_layer_s_result_is_cropped_as_a_map(w, check, rng):
    x = w.node("MatMul", codes(w, "x"), whole(w, rng.integers(-2, 3, (3, 40))))
    x = w.node("Transpose", w.node("Reshape", codes(w, x), [1, 4, 5, 2]), perm=[0, 3, 1, 2])
    x = w.node("Slice", x, [1, 1], [4, 5], [2, 3], [1, 2])
    check((3,), w.node("MaxPool", x, kernel_shape=[2, 2]))


def test_a_causal_crop_becomes_padding(w, check):
    x = w.node("Conv", codes(w, "x"), whole(w, np.ones((2, 2, 3))), pads=[4, 4], dilations=[2])
    x = w.node("Slice", codes(w, x, 4), [0], [-4], [2])
    graph = check((2, 9), w.node("Add", x, codes(w, "x")))
    assert graph.nodes[1].window.padding == (0, 0, 4, 0)
    assert not any(isinstance(node, g.Slice) for node in graph.nodes)


@pytest.fixture
def litert(read, rng):
    """Compares a TFLite model with LiteRT's reference kernels, and returns its graph."""

    def litert(m, output, dtype=np.int8):
        content, limits = m.content(output), np.iinfo(dtype)
        x = rng.integers(limits.min, limits.max, (4, *m.graph.tensors[0].shape[1:]), dtype)
        np.testing.assert_array_equal(host.infer(graph := read(content), x), run_litert(content, x))
        return graph

    return litert


def resized(m, sides, wanted, dtype, **options):
    x, y = (m.tensor((1, *each, 2), dtype, 0.1, 5) for each in (sides, wanted))
    return m.operator("RESIZE_BILINEAR", [x, m.constant(wanted)], y, "ResizeBilinear", **options)


@pytest.mark.parametrize("seed", range(SEEDS or 18))
def test_tflite_bilinear_resizing_to_any_size(litert, seed):
    rng = np.random.default_rng(seed)
    m, (sides, wanted) = TfliteModel(rng), rng.integers(1, [[12], [30]], (2, 2)).tolist()
    options = [{}, {"alignCorners": True}, {"halfPixelCenters": True}][seed % 3]
    litert(m, resized(m, sides, wanted, "int8", **options))


def test_tflite_bilinear_resizing_of_uint8_where_float32_is_exact(litert, read, rng):
    m, other = TfliteModel(rng), TfliteModel(rng)
    litert(m, resized(m, (3, 8), (12, 4), "uint8", halfPixelCenters=True), np.uint8)
    with pytest.raises(InputError, match="convert it as int8"):
        read(other.content(resized(other, (3, 4), (9, 4), "uint8")))


@pytest.mark.parametrize(("block", "groups"), [((2, 2), 1), ((3, 2), 3), ((1, 4), 1)])
def test_space_to_batch_around_a_convolution_is_a_dilation(litert, rng, block, groups):
    m = TfliteModel(rng)
    x = m.conv(m.start(5, 7, 2), 3, (1, 1))
    spare = -np.array([5, 7]) % block
    padding = np.column_stack([block, block + spare])
    sides = ((padding.sum(1) + np.array([5, 7])) // block).tolist()
    batch = m.tensor((np.prod(block), *sides, 3), **m.coding(x.key))
    m.operator("SPACE_TO_BATCH_ND", [x.key, m.constant(block), m.constant(padding)], batch)
    y = m.conv(type(x)(batch, *sides, 3), 3, (3, 3), groups=groups)
    inputs = [y.key, m.constant(block), m.constant(np.column_stack([0 * spare, spare]))]
    y = m.emit("BATCH_TO_SPACE_ND", inputs, x, m.coding(y.key))
    graph = litert(m, m.add(x, y).key)
    assert block in [node.window.dilation for node in graph.nodes if isinstance(node, g.Conv)]
    assert not any(isinstance(node, g.Slice | g.Pad) for node in graph.nodes)


def test_tflite_slices_and_splits(litert, rng):
    m = TfliteModel(rng)
    x = m.conv(m.start(7, 5, 2), 3, (1, 1))
    coding = m.coding(x.key)

    def part(*sides):
        return m.tensor((1, *sides, 3), **coding)

    cut = m.operator(
        "SLICE", [x.key, m.constant([0, 1, 0, 0]), m.constant([1, -1, 5, 3])], part(6, 5)
    )
    inputs, pieces = [cut, m.constant([2, -1, 2]), m.constant(2)], [part(6, n) for n in (2, 1, 2)]
    m.operator("SPLIT_V", inputs, pieces[0], "SplitV", numSplits=3)
    m.graph.operators[-1].outputs = pieces
    # x[..., 1::2, :, :]
    bounds = map(m.constant, ([0, 1, 0, 0], [0, 0, 0, 0], [1, 2, 1, 1]))
    masks = {"ellipsisMask": 1, "beginMask": 12, "endMask": 14}
    odd = m.operator("STRIDED_SLICE", [pieces[2], *bounds], part(3, 2), "StridedSlice", **masks)
    top = m.operator(
        "SLICE", [pieces[1], m.constant([0] * 4), m.constant([1, 3, 1, 3])], part(3, 1)
    )
    litert(m, m.multiply(type(x)(odd, 3, 2, 3), type(x)(top, 3, 1, 3)).key)
