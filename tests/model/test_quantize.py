"""`hwgen quantize`, from the command line."""

import numpy as np
import onnx
import pytest

from hwgen.model import graph as g
from hwgen.model import host
from hwgen.model.reader import read_model
from testing.models import MOTIFS, random_case
from testing.models.onnx_models import Writer
from testing.models.onnx_references import run_onnxruntime
from tests.conftest import ROOT

EXAMPLE = ROOT / "examples" / "cnn"
SAMPLES = EXAMPLE / "samples.npz"


@pytest.fixture
def quantize(cli):
    def quantize(*words, model=EXAMPLE / "fashion_float.onnx", data=EXAMPLE / "calibration.npy"):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, "float.onnx")
            model = "float.onnx"
        if isinstance(data, np.ndarray):
            np.save("x.npy", data)
            data = "x.npy"
        return cli("quantize", model, "--calibration", data, "-o", "out.onnx", "--json", *words)

    return quantize


def convs(path="out.onnx"):
    return [node for node in read_model(path).nodes if isinstance(node, g.Conv)]


def test_the_example_loses_under_a_point(quantize):
    result = quantize("--validate", SAMPLES, "--max-drop", 0.99)
    assert (result.status, result.json["warnings"]) == (0, [])
    assert {row["name"] for row in result.json["losses"]} == {"conv1", "conv2", "dense"}
    onnx.checker.check_model("out.onnx", full_check=True)

    data, accuracy = np.load(SAMPLES), result.json["accuracy"]
    x = data["x"].astype(np.float32)
    for name, path in ("float", EXAMPLE / "fashion_float.onnx"), ("hardware", "out.onnx"):
        scores = run_onnxruntime(onnx.load(path), x)
        assert accuracy[name] == pytest.approx(100 * (scores.argmax(1) == data["label"]).mean())
    assert np.allclose(host.infer(read_model("out.onnx"), x), scores, atol=1e-5)


def test_the_shipped_model_classifies_the_samples():
    data = np.load(SAMPLES)
    scores = host.infer(read_model(EXAMPLE / "fashion.onnx"), data["x"])
    assert (scores.argmax(1) == data["label"]).mean() >= 0.88


def test_the_same_input_gives_the_same_file(quantize, tmp_path):
    contents = {quantize().status or (tmp_path / "out.onnx").read_bytes() for _ in range(2)}
    assert [type(content) for content in contents] == [bytes]


def test_bits_by_layer(quantize):
    assert quantize("--bits", 6, "--layer", "conv*=4/5", "--layer", "conv2=12").status == 0
    widths = [(c.weight_span.format.bits, c.source.span.format.bits) for c in convs()]
    assert widths == [(4, 5), (12, 12), (6, 6)]
    x = np.load(SAMPLES)["x"].astype(np.float32)
    expected = run_onnxruntime(onnx.load("out.onnx"), x)
    assert np.isclose(host.infer(read_model("out.onnx"), x), expected, atol=1e-4).mean() > 0.9


def test_powers_of_two_need_no_multiplier(quantize):
    assert quantize("--power-of-two", "--validate", SAMPLES, "--max-drop", 1).status == 0
    scales = [node for node in read_model("out.onnx").nodes if isinstance(node, g.Requantize)]
    assert [set(node.requantizer.multiplier) for node in scales] == [{1}, {1}]


def test_pruning(quantize):
    quantize("--prune", "60%")
    assert all(0.6 <= (conv.weights == 0).mean() < 0.62 for conv in convs())
    quantize("--prune", "2:4")
    assert ((convs()[1].weights.reshape(-1, 4) != 0).sum(1) <= 2).all()


def test_too_large_a_loss_exits_with_1(quantize):
    result = quantize("--prune", 0.9, "--validate", SAMPLES, "--max-drop", 1)
    assert (result.status, result.json["passed"]) == (1, False)
    assert "--max-drop 1" in result.err


def test_a_drop_that_cannot_be_measured_is_refused(quantize):
    np.save("alike.npy", np.load(SAMPLES)["x"][[0, 0, 0]])
    result = quantize("--validate", "alike.npy", "--max-drop", 1)
    assert result.status == 2
    assert "every frame the same class" in result.err


def test_the_layer_that_loses_most_is_first(quantize):
    result = quantize("--layer", "conv2=4", "--validate", SAMPLES)
    assert result.json["losses"][0]["name"] == "conv2"


def test_outliers_do_not_set_the_ranges(quantize):
    x = np.load(EXAMPLE / "calibration.npy").astype(np.float32)
    x[3] *= 1000
    x[9, 0, 0, 0] = 1e6
    result = quantize("--validate", SAMPLES, "--max-drop", 0.99, data=x)
    assert result.status == 0
    assert "Outliers: 2 of" in result.json["warnings"][0]


def test_warnings(quantize):
    result = quantize("--validate", SAMPLES, data=np.load(EXAMPLE / "calibration.npy")[:5] / 255)
    few, clipping = result.json["warnings"]
    assert "Too little calibration data: 5" in few
    assert "Heavy clipping of the validation data" in clipping


@pytest.mark.parametrize("seed", range(len(MOTIFS)))
def test_any_arrangement_becomes_hardware_close_to_the_float_model(quantize, seed):
    case = random_case(seed, "float", frames=100)
    bits = ["8", "8", "6/12", "16"][seed % 4]
    result = quantize("--bits", bits, model=onnx.load_from_string(case.content), data=case.x)
    assert result.status == 0, result.err
    y = host.infer(read_model("out.onnx"), case.x)
    assert np.std(y - case.y) < 0.08 * np.std(case.y)
    assert np.std(y - run_onnxruntime(onnx.load("out.onnx"), case.x)) < 0.01 * np.std(case.y)


def keras_like(rng, middle=None):
    """Channels last, an old opset, no node names, BatchNorm, and MatMul with Add."""
    w = Writer()
    x = w.node(
        "Conv", w.node("Transpose", "x", perm=[0, 3, 1, 2]), rng.normal(0, 0.3, (4, 3, 3, 3))
    )
    x = w.node("Relu", w.node("BatchNormalization", x, *rng.uniform(0.5, 1, (4, 4))))
    x = w.node(middle, x, size=3) if middle else x
    x = w.node("Reshape", w.node("Transpose", x, perm=[0, 2, 3, 1]), [-1, 48])
    x = w.node("Add", w.node("MatMul", x, rng.normal(0, 0.3, (48, 5))), rng.normal(0, 1, 5))
    model = w.model(("n", 6, 5, 3), w.node("Softmax", x), opset=11, output_shape=("n", 5))
    for node in model.graph.node:
        node.name = ""
    return model


@pytest.mark.parametrize("middle", [None, "LRN"])
def test_a_keras_export(quantize, middle):
    rng = np.random.default_rng(0)
    model, x = keras_like(rng, middle), rng.normal(0, 1, (100, 6, 5, 3)).astype(np.float32)
    result = quantize("--validate", "x.npy", model=model, data=x)
    assert result.json["accuracy"]["snr_db"] > 30
    assert ["--host-fallback" in text for text in result.json["warnings"]] == [True] * bool(middle)
    y = host.infer(read_model("out.onnx", host_fallback=True), x)
    assert np.abs(y - run_onnxruntime(model, x)).max() < 0.05


def test_an_old_export_for_a_fixed_batch(quantize):
    rng, w = np.random.default_rng(0), Writer()
    matrix, x = rng.normal(0, 1, (6, 3)), rng.normal(0, 1, (100, 2, 3))
    output = w.node("MatMul", w.node("Reshape", "x", [500, 6]), matrix)
    model = w.model((500, 2, 3), output, opset=8, output_shape=(500, 3))
    model.ir_version = 3
    for t in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims))
    assert quantize(model=model, data=x).status == 0
    assert np.abs(host.infer(read_model("out.onnx"), x) - x.reshape(-1, 6) @ matrix).mean() < 0.05


@pytest.mark.parametrize(
    ("words", "more", "cause"),
    [
        (["--bits", 3], {}, "from 4 to 16"),
        (["--layer", "conv3=4"], {}, "unknown layer 'conv3'"),
        (["--layer", "4"], {}, "NAME=BITS"),
        (["--prune", 50], {}, "below 1"),
        (["--max-drop", 1], {}, "--validate"),
        (["-o", "out.txt"], {}, ".onnx"),
        (["-o", EXAMPLE / "fashion_float.onnx"], {}, "did not write it"),
        ([], {"model": EXAMPLE / "fashion.onnx"}, "quantized already"),
        ([], {"data": np.zeros((3, 28, 28, 1))}, "channels last"),
        ([], {"data": np.full((3, 1, 28, 28), np.inf)}, "finite"),
    ],
)
def test_refusals(quantize, tmp_path, words, more, cause):
    result = quantize(*words, **more)
    assert result.status == 2
    assert cause in result.err
    assert not (tmp_path / "out.onnx").exists()


def test_layers_have_the_names_that_estimate_gives(quantize, cli):
    model = onnx.load(EXAMPLE / "fashion_float.onnx")
    names = {"conv1": "/features/features.0/Conv", "conv2": "conv1", "dense": ""}
    for node in model.graph.node:
        node.name = names.get(node.name, node.name)
    data = np.load(EXAMPLE / "calibration.npy")[:8]

    def widths(*layers):
        result = quantize(*(f"--layer={x}" for x in layers), model=model, data=data)
        return {row["name"]: row["weight_bits"] for row in result.json["layers"]}

    shown = "features_0", "model_conv1", "dense1"
    for names in shown, ("/features/*", "conv1", "gemm"), ("feat*", "conv2", "dense*"):
        layers = (f"{name}={bits}" for name, bits in zip(names, (4, 5, 6), strict=True))
        assert widths(*layers) == dict(zip(shown, (4, 5, 6), strict=True))
    layers = cli("estimate", "cnn", "out.onnx", "--cycles", 9000, "--json").json["layers"]
    assert tuple(row["name"] for row in layers if row["arithmetic"]) == shown
