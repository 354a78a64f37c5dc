"""Joined heads and box decoding, which run on the host."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import hwgen
from hwgen.model import host, host_report, storage
from testing.models import detectors
from testing.models.detectors import TfliteDetector, float_detector, run_litert_named
from testing.models.onnx_references import quantized_by_onnxruntime, run_onnxruntime


def run_unfused(model, x):
    """The optimizer would put a coarser, quantized softmax in the place of the model's own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return np.concatenate([session.run(None, {"x": frame[None]})[0] for frame in x])


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("decoder", [detectors.yolo_v5, detectors.yolo_v8, detectors.best_class])
def test_onnx_decoders_follow_onnxruntime_from_one_port_a_head(decoder, form, read, tmp_path):
    model, x = float_detector(decoder, size=14)
    model = quantized_by_onnxruntime(model, x, quant_format=form, activation_type=QuantType.QUInt8)
    graph = read(model)
    assert [node.shape[:2] for node in graph.hardware_outputs.values()] == [(14, 14), (7, 7)]
    assert len(graph.nodes) == 9
    (tmp_path / "stored.npz").write_bytes(storage.dumps(graph))
    expected = run_unfused(model, x) if form == QuantFormat.QDQ else run_onnxruntime(model, x)
    assert (host.infer(storage.load(tmp_path / "stored.npz"), x) == expected).mean() > 0.999


def joined_heads(shape, channels, size, *then):
    """Two heads, each reshaped with its channels last, and joined along the first axis."""
    w = detectors.FloatModel(np.random.default_rng(0))
    maps = [
        w.node("Transpose", x.key, perm=[0, 2, 3, 1]) for x in detectors.heads(w, channels, size)
    ]
    y = w.node("Concat", *(w.node("Reshape", x, shape) for x in maps), axis=1)
    model = w.model(w.shape, w.node(then[0], y, *then[1:]) if then else y)
    return quantized_by_onnxruntime(model, x := w.frames(2)), x


@pytest.mark.parametrize(
    ("shape", "channels", "size", "ports"),
    [
        ([1, -1, 3], 3, 4, [(1, 1, 60)]),
        ([1, -1], 6, 14, [(1, 1, 1470)]),
        ([1, -1, 6], 6, 14, [(14, 14, 6), (7, 7, 6)]),
        ([1, -1, 1, 6], 6, 14, [(14, 14, 6), (7, 7, 6)]),
        # Hardware has no room for a scale for each of these values.
        ([1, -1], 24, 40, [(40, 40, 24), (20, 20, 24)]),
    ],
)
def test_heads_share_a_port_unless_they_are_long_lists(shape, channels, size, ports, read):
    model, x = joined_heads(shape, channels, size)
    graph = read(model)
    assert [node.shape for node in graph.hardware_outputs.values()] == ports
    assert (host.infer(graph, x) == run_unfused(model, x)).mean() > 0.999


@pytest.mark.parametrize(("shape", "port"), [([1, -1], (1, 1, 1470)), ([1, -1, 6], (14, 14, 4))])
@pytest.mark.parametrize("then", [(), ("CumSum", np.int64(1))])
def test_the_host_fallback_keeps_one_port(shape, port, then, read):
    assert read(joined_heads(shape, 6, 14, *then)[0], host_fallback=True).output.shape == port


def test_reports_list_the_steps(read):
    graph = read(quantized_by_onnxruntime(*float_detector(detectors.yolo_v8)))
    after = host_report.describe(graph).paragraphs[-1]
    assert after.startswith("After: receive 12x12x19 of int8 and 6x6x19 of int8; run the")
    assert all(word in after for word in ("concatenate", "softmax", "sigmoid"))
    (listing,) = host_report.long_constants(graph)
    assert len(listing.rows) == 2 + len(graph.tail)


def test_a_layer_after_a_softmax_is_still_refused(w, read):
    odds = w.node("Softmax", w.quant("x", 1, 4), axis=1)
    with pytest.raises(hwgen.InputError, match=r"Conv 'conv2' \(it follows a softmax"):
        read(w.model((1, 2, 3, 3), w.node("Conv", odds, np.ones((2, 2, 1, 1)))))


def frames(w):
    return w.rng.integers(-128, 128, (4, *w.shape)).astype(np.int8)


@pytest.mark.parametrize("layer", ["CONV_2D", "FULLY_CONNECTED"])
def test_tflite_decoding_is_exact_wherever_its_softmax_is(layer, rng, read):
    w = TfliteDetector(rng)
    graph = read(content := w.yolo(layer=layer))
    assert len(graph.hardware_outputs) == 2
    odds, boxes = host.infer_named(graph, {"t0": (x := frames(w))}).values()
    their_odds, their_boxes = run_litert_named(content, x).values()
    assert np.abs(odds.astype(int) - their_odds).max() <= 1
    is_same = (odds == their_odds).all((2, 3))
    assert is_same.mean() > 0.9
    assert len(np.unique(boxes)) > 30
    np.testing.assert_array_equal(boxes[is_same], their_boxes[is_same])


@pytest.mark.parametrize(
    "options",
    [{}, {"use_regular_nms": True, "detections_per_class": 2}, {"nms_score_threshold": 0.85}],
)
def test_ssd_post_processing_equals_litert(options, rng, read):
    w = TfliteDetector(rng)
    graph = read(content := w.ssd(**options))
    *ours, count = host.infer_named(graph, {"t0": (x := frames(w))}).values()
    *theirs, their_count = run_litert_named(content, x).values()
    np.testing.assert_array_equal(count, their_count, strict=True)
    # LiteRT leaves old values in the unused rows.
    is_used = np.arange(6) < count[:, None]
    assert is_used.any()
    for y, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(y[is_used], expected[is_used], strict=True)


@pytest.mark.parametrize(
    "name",
    ["tflite/ssd_int8.tflite", "exports/two_inputs.onnx", "exports/detector_joined_heads.onnx"],
)
def test_corpus_models_equal_their_runtime(corpus, name):
    x, y = (np.load((corpus / name).with_suffix(f".{side}.npz")) for side in ("in", "out"))
    outputs = host.infer_named(hwgen.read_model(corpus / name), dict(x))
    assert outputs.keys() == y.keys()
    for key, values in outputs.items():
        np.testing.assert_array_equal(values, y[key], strict=True)
