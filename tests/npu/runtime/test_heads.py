"""Outputs that the C runtime joins and decodes from several of the hardware's heads."""

import numpy as np
import pytest

import hwgen
from hwgen.model import golden, host
from hwgen.npu import image
from hwgen.npu.compiler import compile_graph
from testing.models import detectors
from testing.models.detectors import TfliteDetector, float_detector
from testing.models.onnx_references import quantized_by_onnxruntime
from testing.npu_runtime import PLAN

MODELS = {
    **{
        decoder.__name__: lambda decoder=decoder: quantized_by_onnxruntime(
            *float_detector(decoder, size=14)
        ).SerializeToString()
        for decoder in (detectors.yolo_v5, detectors.yolo_v8, detectors.best_class)
    },
    "tflite": lambda: TfliteDetector(np.random.default_rng(0)).yolo(),
}


def run_one_frame(npu, content, folder):
    (folder / "model").write_bytes(content)
    graph = hwgen.read_model(folder / "model")
    x = host.random_frames(graph, np.random.default_rng(0), 1)
    assert npu.load(image.pack([compile_graph(graph, PLAN.machine)], graph)) == npu.attach() == "OK"
    assert npu.transfer("set_input", x[0]) == npu("start") == "OK"
    npu.finish()
    assert npu("wait", 0) == "OK"
    return graph, {graph.inputs[0].name: x}


@pytest.mark.parametrize("name", MODELS)
def test_decoding_equals_python(npu, name, tmp_path):
    graph, inputs = run_one_frame(npu, MODELS[name](), tmp_path)
    for index, (expected,) in enumerate(host.infer_named(graph, inputs).values()):
        y = npu.output(index)
        # The two libraries' exponentials may differ in the last bit, which rounding can enlarge.
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype)
        assert (y == expected).mean() > 0.999


def test_suppression_is_reported_and_its_heads_can_be_read(npu, tmp_path):
    graph, inputs = run_one_frame(npu, TfliteDetector(np.random.default_rng(0)).ssd(), tmp_path)
    assert npu.describe("output").unsupported == b"detections"
    assert npu.transfer("get_output", np.empty(24, np.float32)) == "UNSUPPORTED"
    codes = {name: host.prepare(graph, x) for name, x in inputs.items()}
    for name, (expected,) in golden.evaluate_named(graph, codes).items():
        index, values = npu.value("find_head", name.encode()), np.empty(expected.shape, np.int64)
        assert npu.transfer("get_head_integers", values, index) == "OK"
        np.testing.assert_array_equal(values, expected)
