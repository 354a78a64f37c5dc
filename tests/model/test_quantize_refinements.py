"""Equalization, compensated rounding and bias correction, each against its own definition."""

from itertools import product

import numpy as np
import onnx
import pytest

import hwgen
from hwgen.model import host
from hwgen.model.quantize import equalization, rounding
from hwgen.model.quantize.data import Data
from hwgen.model.quantize.patches import patches
from hwgen.model.quantize.plan import QuantizationPlan
from hwgen.model.quantize.settings import REFINEMENTS, Bits
from hwgen.model.quantize.source import Source
from hwgen.model.quantize.validation import decibels
from testing.models import MOTIFS, random_case
from testing.models.onnx_models import Writer
from testing.models.onnx_references import run_onnxruntime

PLAIN = dict.fromkeys(REFINEMENTS, False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def outputs(tmp_path):
    """The float model's and the hardware's, on the frames after the 100 that calibrate."""

    def outputs(model, x, **options):
        x = x.astype(np.float32)
        onnx.save(model, tmp_path / "float.onnx")
        result = hwgen.quantize(tmp_path / "float.onnx", x[:100], tmp_path / "q.onnx", **options)
        expected = run_onnxruntime(model, x[100:])
        return expected, host.infer(hwgen.read_model(result.path), x[100:]).reshape(expected.shape)

    return outputs


def plan_of(model):
    return QuantizationPlan.of(model.graph, Bits(8, 8), {})


@pytest.mark.parametrize(
    ("shape", "kernel", "window"),
    [
        ((1, 4, 7, 6), (6, 4, 3, 2), {"strides": [2, 1], "pads": [1, 0, 2, 1]}),
        ((1, 4, 7, 6), (6, 2, 2, 3), {"dilations": [3, 2], "group": 2}),
        ((1, 4, 6, 6), (4, 1, 3, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2], "group": 4}),
        ((1, 3, 9), (5, 3, 3), {"pads": [2, 0], "strides": [2]}),
    ],
)
def test_patches_times_weights_are_the_convolution(rng, shape, kernel, window):
    w, x = Writer(), rng.normal(0, 1, shape).astype(np.float32)
    model = w.model(shape, w.node("Conv", "x", rng.normal(0, 1, kernel), **window))
    (layer,) = plan_of(model).layers.values()
    rows = patches(layer, x, 1000, rng)
    sums = layer.weights.reshape(len(rows), -1, rows.shape[2]) @ rows.mT
    assert np.allclose(sums.ravel(), run_onnxruntime(model, x).ravel(), atol=1e-5)


def test_compensation_equals_optimal_brain_quantization(rng):
    """That rounds one weight, moves the rest by a row of the inverse covariance, and repeats."""
    inputs, count = 150, 400
    x = rng.normal(0, 1, (2, inputs, 20)) @ rng.normal(0, 1, (2, 20, count))
    exact, limits = rng.normal(0, 3, (2, inputs, 4)), 7.0 * (rng.random((2, inputs, 4)) < 0.8)
    variances = (x * x).sum(2)
    codes = rounding._compensated(exact, limits, rounding._covariances(x, variances))
    for group, weights in enumerate(exact.copy()):
        covariance = x[group] @ x[group].T
        covariance += np.diag(variances[group]) * (rounding._DAMPING + inputs / count)
        for j in reversed(range(inputs)):
            row = np.linalg.solve(covariance[: j + 1, : j + 1], np.eye(j + 1)[j])
            code = np.clip(np.rint(weights[j]), -limits[group, j], limits[group, j])
            weights[: j + 1] -= np.outer(row / row[j], weights[j] - code)
            assert (codes[group, j] == code).all()


@pytest.mark.parametrize(("groups", "widest"), [(1, 4608), (1, 30), (8, 4608)])
def test_compensation_helps_on_smooth_images(outputs, rng, monkeypatch, groups, widest):
    monkeypatch.setattr(rounding, "_WIDEST", widest)
    w, kernel = Writer(), rng.normal(0, 1, (16, 8 // groups, 3, 3))
    model = w.model((1, 8, 6, 6), w.node("Conv", "x", kernel, group=groups))
    x = rng.normal(0, 1, (130, 8, 1, 1)) + rng.normal(0, 0.1, (130, 8, 6, 6))
    before = decibels(*outputs(model, x, bits="4/8", compensate=False))
    assert decibels(*outputs(model, x, bits="4/8")) > before + 4


def test_bias_correction_removes_the_mean_error(outputs, rng):
    w = Writer()
    model = w.model((1, 30), w.node("Gemm", "x", rng.normal(0, 1, (30, 8)), rng.normal(0, 1, 8)))
    x, drifts = rng.uniform(2, 3, (300, 30)), []
    for is_on in False, True:
        expected, y = outputs(model, x, bits="4/8", **PLAIN | {"correct_bias": is_on})
        drifts.append(np.abs((y - expected).mean(0)).mean())
    assert drifts[1] < drifts[0] / 20


def test_equalization_rescues_a_depthwise_layer_with_uneven_channels(outputs, rng):
    w, sizes = Writer(), np.geomspace(1, 200, 8).reshape(8, 1, 1, 1)
    x = w.node("Relu", w.node("Conv", "x", rng.normal(0, 1, (8, 3, 1, 1)) * sizes))
    x = w.node("Conv", x, rng.normal(0, 1, (8, 1, 3, 3)) / sizes, group=8)
    model, frames = w.model((1, 3, 6, 6), x), rng.normal(0, 1, (130, 3, 6, 6))
    before = decibels(*outputs(model, frames, equalize=False))
    assert decibels(*outputs(model, frames)) > before + 15


@pytest.fixture
def scaled_layers(tmp_path, monkeypatch, rng):
    """Scales every group by random factors, checks the outputs, and counts the changed layers."""

    def factors(group, *_):
        return rng.uniform(0.2, 5, group.channels).astype(np.float32)

    def scaled_layers(content, x):
        (tmp_path / "float.onnx").write_bytes(content)
        source = Source.read(tmp_path / "float.onnx", data := Data.read(x))
        x = data.frames(source.inputs)
        after = equalization.equalized(source, plan_of(source.model), x)
        expected = source.outputs(source.model, x)
        assert np.allclose(after.outputs(after.model, x), expected, atol=1e-4 * np.ptp(expected))
        pairs = zip(*(plan_of(each.model).layers.values() for each in (source, after)), strict=True)
        return sum((old.weights != new.weights).any() for old, new in pairs)

    monkeypatch.setattr(equalization, "_best_factors", factors)
    return scaled_layers


def test_any_factors_leave_random_models_as_they_were(scaled_layers):
    cases = (random_case(seed, "float", frames=2) for seed in range(2 * len(MOTIFS)))
    assert sum(scaled_layers(case.content, case.x) for case in cases) >= 10


#: From (1, 4, 4, 4) to four or more values, and whether a channel's factor passes through.
BETWEEN = {
    "flatten": (lambda w, x: x, 64, True),
    "residual": (lambda w, x: w.node("Add", x, w.node("Conv", x, np.ones((4, 4, 1, 1)))), 64, True),
    "mean of pixels": (lambda w, x: w.node("ReduceMean", x, axes=[-1, 2], keepdims=0), 4, True),
    "mean of channels": (lambda w, x: w.node("ReduceMean", x, axes=[1], keepdims=0), 16, False),
    "regrouped": (
        lambda w, x: w.node("Conv", w.node("Reshape", x, [1, 2, 8, 4]), np.ones((1, 2, 1, 1))),
        32,
        False,
    ),
    "rows": (lambda w, x: w.node("MatMul", x, np.tri(4)), 64, False),
    "transposed": (lambda w, x: w.node("Transpose", x, perm=[0, 2, 3, 1]), 64, False),
    "relu6": (lambda w, x: w.node("Clip", x, 0.0, 6.0), 64, False),
    "also a slope": (
        lambda w, x: w.node("PRelu", w.node("Sub", x, w.node("LeakyRelu", x)), x),
        64,
        False,
    ),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_factors_pass_only_where_channels_stay_apart(scaled_layers, rng, name):
    (between, size, passes), w = BETWEEN[name], Writer()
    x = w.node("Conv", "x", rng.normal(0, 1, (4, 2, 1, 1)), rng.normal(0, 1, 4))
    x = w.node("Flatten", between(w, w.node("Relu", x)))
    model = w.model((1, 2, 4, 4), w.node("MatMul", x, rng.normal(0, 1, (size, 3))))
    frames = rng.normal(0, 1, (2, 2, 4, 4)).astype(np.float32)
    changed = scaled_layers(model.SerializeToString(), frames)
    assert changed >= 2 or not passes


@pytest.mark.parametrize(("weight", "value"), list(product((0, 1), (0, 1))))
def test_constant_data_and_weights_of_zero(outputs, weight, value):
    w = Writer()
    x = w.node("Relu", w.node("Gemm", "x", np.full((3, 4), weight * 1.0), np.zeros(4)))
    model = w.model((1, 3), w.node("Gemm", x, np.eye(4), np.arange(4.0)))
    assert np.allclose(*outputs(model, np.full((101, 3), value)), atol=0.03)
