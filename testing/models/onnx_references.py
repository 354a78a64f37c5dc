"""The outside tools that ONNX models are checked against: onnxruntime and qonnx."""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from testing.models.writers import QONNX


def run_onnxruntime(model, x):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: frame[None]})[0] for frame in x])


def run_qonnx(model, x):
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.transformation.infer_shapes import InferShapes

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wrapped = ModelWrapper(model, make_deepcopy=True).transform(InferShapes())
        first, last = wrapped.graph.input[0].name, wrapped.graph.output[0].name
        return np.concatenate([execute_onnx(wrapped, {first: frame[None]})[last] for frame in x])


def quantized_by_onnxruntime(model, x, **options):
    from onnxruntime import quantization

    class Frames(quantization.CalibrationDataReader):
        feeds = iter([{model.graph.input[0].name: frame[None]} for frame in x])

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            onnx.save(model, source := Path(scratch, "float.onnx"))
            quantization.quantize_static(source, Path(scratch, "out.onnx"), Frames(), **options)
            return onnx.load(Path(scratch, "out.onnx"))
    finally:
        logging.disable(logging.NOTSET)


def with_output_shape(model):
    """Sets the output's shape, which qonnx's executor needs and does not infer."""
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    for node in plain.graph.node:
        if node.domain == QONNX:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    model.graph.output[0].CopyFrom(onnx.shape_inference.infer_shapes(plain).graph.output[0])
    return model
