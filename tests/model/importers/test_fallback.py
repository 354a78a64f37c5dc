"""Models with nodes that hardware lacks, split between hardware and onnxruntime."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantFormat, QuantType

import hwgen
from hwgen.model import host, host_report, storage
from hwgen.util.errors import InputError
from testing.models.onnx_references import (
    quantized_by_onnxruntime,
    run_onnxruntime,
    run_qonnx,
    with_output_shape,
)
from testing.models.writers import QONNX, OnnxWriter

SHAPE = 1, 2, 6, 6


def lrn(w, x, name):
    return w.node("LRN", x, size=3, name=name)


def frames(rng, count):
    return rng.normal(0, 1, (count, *SHAPE[1:])).astype(np.float32)


@pytest.mark.parametrize("format", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("widths", [(8, 8, 2), (2, 8, 8), (2, 2, 40)])
def test_the_largest_segment_goes_to_hardware(w, read, rng, format, widths):
    x, macs = "x", []
    for number, (inputs, outputs) in enumerate(zip((2, *widths), widths, strict=False)):
        x = lrn(w, x, f"norm{number}") if number else x
        x = w.node("Conv", x, rng.normal(0, 0.3, (outputs, inputs, 3, 3)), pads=[1] * 4)
        macs.append(36 * 9 * inputs * outputs)
    options = {"quant_format": format, "activation_type": QuantType.QUInt8}
    model = quantized_by_onnxruntime(w.model(SHAPE, x), frames(rng, 9), **options)
    with pytest.raises(InputError, match="LRN 'norm1', 'norm2'"):
        read(model)
    graph = read(storage.dumps(read(model, host_fallback=True)))
    assert graph.macs == max(macs)
    assert all(f"LRN 'norm{n}'" in " ".join(host_report.describe(graph).paragraphs) for n in (1, 2))
    for x in frames(rng, 5), host.random_frames(graph, rng, 2), host.corner_frames(graph):
        assert np.array_equal(host.infer(graph, x), run_onnxruntime(model, x))


@pytest.mark.parametrize("mode", ["ROUND", "HALF_UP", "HALF_DOWN", "UP", "DOWN"])
def test_qonnx_quantizers_run_on_the_host(w, read, rng, mode):
    def layer(x, outputs, inputs):
        weights = w.node(
            "BipolarQuant", rng.normal(0, 1, (outputs, inputs, 2, 2)), 0.25, domain=QONNX
        )
        return w.node("Conv", w.quant(x, 1 / 8, 5, 1, rounding_mode=mode), weights)

    x = layer(lrn(w, layer("x", 8, 2), "norm"), 2, 8)
    x = w.node("Pad", x, [0, 0, 1, 1] * 2, mode="reflect")
    model = with_output_shape(w.model(SHAPE, w.quant(x, 1 / 4, 4, rounding_mode=mode)))
    x = frames(rng, 3)
    assert np.array_equal(host.infer(read(model, host_fallback=True), x), run_qonnx(model, x))


def test_a_model_that_needs_no_help_gets_none(w, read):
    model = w.model(SHAPE, w.node("Conv", w.quant("x", 1, 4), np.ones((2, 2, 1, 1))))
    assert storage.dumps(read(model, host_fallback=True)) == storage.dumps(read(model))


def test_nothing_left_for_hardware(w, read):
    with pytest.raises(InputError, match="no quantized layer is left"):
        read(w.model(SHAPE, lrn(w, w.quant("x", 1, 4), "norm")), host_fallback=True)


@pytest.mark.parametrize("domain", [None, "vendor"])
def test_it_is_not_advised_where_it_cannot_work(w, read, domain):
    """With no layer left for hardware, or with an operator that onnxruntime lacks too."""
    x = w.quant("x", 1, 4)
    x = w.node("Conv", x, np.ones((2, 2, 1, 1))) if domain else x
    model = w.model(SHAPE, w.node("LRN", x, size=3, name="norm", domain=domain))
    with pytest.raises(InputError, match="LRN 'norm'") as refusal:
        read(model)
    assert "--host-fallback" not in str(refusal.value)
    with pytest.raises(InputError, match=r"LRN 'norm'.*\n.*--host-fallback"):
        read(model, host_fallback=True)


@pytest.mark.parametrize("format", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_host_layers_may_share_their_weights(w, read, rng, format):
    x, tied = "x", w.constant(rng.normal(0, 0.5, (6, 6)))
    for _ in range(2):
        x = w.node("MatMul", x, tied)
    x = w.node("Conv", lrn(w, x, "norm"), rng.normal(0, 0.3, (8, 2, 3, 3)))
    options = {"quant_format": format, "activation_type": QuantType.QUInt8}
    model = quantized_by_onnxruntime(w.model(SHAPE, x, 19), frames(rng, 9), **options)
    x = frames(rng, 5)
    expected = [ReferenceEvaluator(model).run(None, {"x": frame[None]})[0][0] for frame in x]
    assert np.array_equal(host.infer(read(model, host_fallback=True), x), expected)


@pytest.mark.parametrize("widths", [(8, 8, 2), (2, 8, 8), (2, 2, 40)])
def test_reload_keeps_the_cut_even_if_hardware_could_take_more(tmp_path, rng, widths):
    def saved(kind, **attributes):
        w, x = OnnxWriter(), "x"
        for number, (inputs, outputs) in enumerate(pairwise((2, *widths))):
            x = w.node(kind, x, name=f"step{number}", **attributes) if number else x
            weights = w.quant(rng.integers(-7, 8, (outputs, inputs, 1, 1)) / 8, 1 / 8, 4)
            x = w.quant(w.node("Conv", w.quant(x, 1 / 8, 6), weights), 1 / 8, 6)
        onnx.save(model := with_output_shape(w.model(SHAPE, x)), path := tmp_path / f"{kind}.onnx")
        return model, path

    design = hwgen.Cnn(model=saved("LRN", size=3)[1], host_fallback=True, reloadable=True)
    bundle, (model, path) = hwgen.generate(design, tmp_path / "net"), saved("Relu")
    assert hwgen.read_model(path, host_fallback=True).macs > design.graph.macs
    hwgen.reload(bundle, path, host_fallback=True)
    x = frames(rng, 3)
    assert np.array_equal(hwgen.run(bundle, x, engine="golden").output, run_qonnx(model, x))
