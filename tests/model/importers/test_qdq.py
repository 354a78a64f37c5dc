"""Standard quantized ONNX beyond the random models, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime.quantization import QuantFormat, QuantType

from hwgen.model import host
from hwgen.util.errors import InputError
from testing.models.motifs import build
from testing.models.onnx_models import FloatModel, Writer
from testing.models.onnx_references import quantized_by_onnxruntime, run_onnxruntime


def steps_apart(graph, model, x):
    expected = run_onnxruntime(model, x)
    step = np.diff(np.unique(expected)).min()
    return np.abs(host.infer(graph, x) - expected) / step


@pytest.mark.parametrize(
    "options",
    [
        {"weight_type": QuantType.QUInt8, "activation_type": QuantType.QUInt8},
        {"weight_type": QuantType.QUInt8, "activation_type": QuantType.QUInt8, "per_channel": True},
        {"weight_type": QuantType.QInt4, "per_channel": True},
        {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt16},
        {"reduce_range": True},
        {"extra_options": {"ActivationSymmetric": True}},
        {"extra_options": {"AddQDQPairToWeight": True}},
        {"extra_options": {"DedicatedQDQPair": True, "QDQKeepRemovableActivations": True}},
        {"extra_options": {"UseQDQContribOps": True}},
    ],
    ids=str,
)
def test_the_quantizers_options(read, rng, options):
    source = FloatModel(rng)
    output = build(source, ["projection_skip", "odd_depthwise", "flatten_dense"])
    model = source.model(source.shape, output.key, opset=21)
    model = quantized_by_onnxruntime(model, source.frames(20), **options)
    x = source.frames(50)
    expected = run_onnxruntime(model, x)
    error = np.abs(host.infer(read(model), x) - expected) / np.ptp(expected)
    assert error.max() <= (1e-4 if QuantType.QInt16 in options.values() else 0)


@pytest.mark.parametrize("format", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_matmul_bias_and_softmax(w, read, rng, format):
    scores = w.node("Add", w.node("MatMul", "x", rng.normal(0, 0.5, (9, 4))), rng.normal(0, 1, 4))
    x = rng.normal(0, 1, (200, 9)).astype(np.float32)
    options = {"quant_format": format, "activation_type": QuantType.QUInt8, "per_channel": True}
    model = quantized_by_onnxruntime(w.model(("n", 9), w.node("Softmax", scores)), x, **options)
    assert steps_apart(read(model), model, x).max() <= 1.01


@pytest.mark.parametrize("kernel", [(2, 2), (4, 4)])
def test_ties_of_an_average_with_an_odd_zero_point(w, read, rng, kernel):
    coding = np.float32(1 / 8), np.uint8(101)
    mean = w.node("AveragePool", w.node("DequantizeLinear", "x", *coding), kernel_shape=kernel)
    output = w.node("QuantizeLinear", mean, *coding)
    model = w.model((1, 8, 4, 4), output, types=(TensorProto.UINT8,) * 2)
    x = rng.integers(0, 256, (20, 8, 4, 4), dtype=np.uint8)
    y = host.infer(read(model), x)
    assert y.dtype == np.uint8
    assert np.array_equal(y, run_onnxruntime(model, x))


def add_of_two_channels(rng, dtype):
    w, low = Writer(), np.iinfo(dtype).min

    def rounded(x, scale, zero):
        coding = np.float32(scale), dtype(low + zero)
        return w.node("DequantizeLinear", w.node("QuantizeLinear", x, *coding), *coding)

    scales, zeros, codes = rng.uniform(0.02, 0.04, 3), rng.integers(200, size=3), rounded("x", 1, 0)
    terms = []
    for i in 0, 1:
        level = w.node("Sub", w.node("Slice", codes, [i], [i + 1], [1]), float(zeros[i]))
        terms.append(rounded(w.node("Mul", level, scales[i]), scales[i], zeros[i]))
    return w.model((1, 2, 256, 256), rounded(w.node("Add", *terms), scales[2], zeros[2]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_adds_on_every_pair(read, rng, dtype):
    """For a rare pair of inputs, float32 rounds in a way that no integer sum and shift can."""
    x = np.indices((256, 256), np.float32)[None]
    models = (add_of_two_channels(rng, dtype) for _ in range(12))
    assert sum((host.infer(read(m), x) != run_onnxruntime(m, x)).sum() for m in models) <= 1


def test_integer_operators(w, read, rng):
    weights = rng.integers(0, 256, (3, 2, 2, 2), dtype=np.uint8)
    output = w.node("ConvInteger", "x", weights, np.uint8(9), np.uint8(120), pads=[1, 0, 0, 1])
    model = w.model((1, 2, 4, 3), output, types=(TensorProto.UINT8, TensorProto.INT32))
    x = rng.integers(0, 256, (5, 2, 4, 3), dtype=np.uint8)
    assert np.array_equal(host.infer(read(model), x), run_onnxruntime(model, x))


@pytest.fixture
def with_external_weights(w, rng, tmp_path):
    output = w.node("MatMul", w.quant("x", 1, 4), rng.integers(-3, 4, (40, 40)) * 1.0)
    model = w.model((1, 40), output)
    onnx.save(model, tmp_path / "whole.onnx", save_as_external_data=True, location="weights.bin")
    return onnx.load(tmp_path / "whole.onnx", load_external_data=False)


def test_weights_beside_the_model(read, with_external_weights, tmp_path):
    assert read(with_external_weights).macs == 1600
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(InputError, match="truncated"):
        read(with_external_weights)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match=r"weights\.bin.*missing"):
        read(with_external_weights)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_weights_outside_the_folder_are_not_read(with_external_weights, tmp_path, way):
    from hwgen.model.reader import read_model

    (folder := tmp_path / "inner").mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    location = {"relative": "../weights.bin", "absolute": tmp_path / "weights.bin"}.get(
        way, "link.bin"
    )
    with_external_weights.graph.initializer[-1].external_data[0].value = str(location)
    (folder / "model.onnx").write_bytes(with_external_weights.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        read_model(folder / "model.onnx")
