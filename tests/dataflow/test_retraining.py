"""A retrained model must get the nodes of the first, so that `hwgen reload` can take it."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

from hwgen.dataflow.retraining import conformed
from hwgen.model import host
from hwgen.model.reader import read_model
from testing.models import MOTIFS, random_case
from testing.models.motifs import build
from testing.models.onnx_models import FloatModel
from testing.models.onnx_references import quantized_by_onnxruntime
from testing.models.tflite_models import TfliteModel


def retrained_onnx(model, rng):
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.ndim in (2, 4) and values.shape[0] > 1 and values[0].size > 1:
            changed = rng.permuted(values) * rng.uniform(0.2, 1.5)
            tensor.CopyFrom(numpy_helper.from_array(changed.astype(np.float32), tensor.name))
    return model


def qonnx_pair(seed, rng):
    content = random_case(seed, "qonnx").content
    return content, retrained_onnx(onnx.load_from_string(content), rng)


def qdq_pair(seed, rng):
    source = FloatModel(rng)
    output = build(source, [list(MOTIFS)[seed], "groups"])
    model = source.model(source.shape, output.key)
    first = quantized_by_onnxruntime(model, source.frames(8), per_channel=True)
    second = retrained_onnx(model, rng), source.frames(8) + 0.3
    return first, quantized_by_onnxruntime(*second, per_channel=True)


def tflite_pair(seed, rng):
    source = TfliteModel(rng)
    output = build(source, [list(MOTIFS)[seed], "groups"]).key
    first, shift = source.content(output), rng.integers(1, 9)
    for tensor in source.graph.tensors:
        buffer, coding = source.file.buffers[tensor.buffer], tensor.quantization
        if tensor.buffer and tensor.type == schema.TensorType.INT8:
            buffer.data = rng.permuted(buffer.data)
            coding.scale = coding.scale * rng.uniform(0.2, 1.5)
        elif coding and not tensor.buffer:
            coding.scale, coding.zeroPoint = coding.scale**1.05, coding.zeroPoint + shift
    return first, source.content(output)


@pytest.fixture
def read(tmp_path):
    def read(model, **options):
        return read_model(saved(model, tmp_path / "model"), **options)

    return read


def saved(model, path):
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def table_lengths(graph):
    return [node.entries.shape[1] for node in graph.nodes if node.kind == "table"]


@pytest.mark.parametrize("seed", range(len(MOTIFS)))
@pytest.mark.parametrize("pair", [qonnx_pair, qdq_pair, tflite_pair])
def test_retrained_models_conform_and_compute_the_same(read, pair, seed):
    rng = np.random.default_rng(seed)
    first, second = pair(seed, rng)
    old = read(first, reloadable=True)
    graph = conformed(read(second, reloadable=True), old)
    assert table_lengths(graph) == table_lengths(old)
    x = host.random_frames(graph, rng, 8)
    assert np.allclose(host.infer(graph, x), host.infer(read(second), x), atol=1e-6)
