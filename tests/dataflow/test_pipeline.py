"""The Verilog of random models and foldings: its values, its timing, and its freedom from hangs."""

import os
from dataclasses import replace

import numpy as np
import pytest

import hwgen
from hwgen.dataflow.design import Cnn
from hwgen.model import graph as g
from testing.graphs import Grower, folded_at_random
from testing.models import MOTIFS, random_case
from tests.dataflow.rtl import stream

#: HWGEN_SEEDS=500 makes a longer soak.
SEEDS = int(os.environ.get("HWGEN_SEEDS", "0"))
#: The percent of cycles with no input, and with back-pressure on the output.
TRAFFIC = (80, 0), (0, 90), (60, 60)


def check_stream(design, x, folder, traffic):
    expected = design.golden(design.accept({"x": x}))["integers"]
    free = stream(design, x, folder)
    np.testing.assert_array_equal(free.outputs["integers"], expected)
    assert free.figures["latency"] == design.plan.latency
    assert free.figures["interval"] == pytest.approx(design.plan.interval, rel=0.01)
    assert max(free.figures["interval"], design.plan.interval) <= design.cycles
    np.testing.assert_array_equal(stream(design, x, folder, *traffic).outputs["integers"], expected)
    return free.outputs["y"]


@pytest.mark.parametrize("seed", range(SEEDS or 40))
def test_random_graph_equals_the_golden_model_on_schedule(seed, tmp_path):
    grower = Grower(seed)
    check_stream(folded_at_random(grower.graph(), seed), grower.frames, tmp_path, TRAFFIC[seed % 3])


@pytest.mark.parametrize(
    "seed",
    [pytest.param(n, marks=[pytest.mark.long] * (n > 2)) for n in range(SEEDS or len(MOTIFS))],
)
def test_random_model_file_equals_its_own_runtime(seed, tmp_path):
    case = random_case(seed)
    design = folded_at_random(case.save(tmp_path), seed, slowdowns=(3, 5, 9))
    assert case.agrees(check_stream(design, case.x, tmp_path / "rtl", TRAFFIC[seed % 3]))


def test_16_bit_tflite_equals_litert(tmp_path):
    case = random_case(1, "tflite_int16", ["flatten_dense"])
    design = folded_at_random(case.save(tmp_path), 1, slowdowns=(3, 5, 9))
    assert case.agrees(check_stream(design, case.x, tmp_path / "rtl", TRAFFIC[1]))


ODDITIES = {
    "no layer": lambda x: x,
    "twice the same": lambda x: g.concat(g.add(x, x, x, factors=(1, -1, 5)), x, x),
    "zero weights": lambda x: g.requantize(g.conv(x, np.zeros((2, 2, 1, 3)), [0, -70]), 0.3),
    "zero scale": lambda x: g.conv(g.requantize(x, 0.0, zero_point=-3), np.ones((1, 1, 1, 3))),
    "widest weights": lambda x: g.conv(x, np.resize([-32768, 32767, -32768], (2, 2, 2, 3))),
    "mostly padding": lambda x: g.conv(x, np.full((1, 2, 2, 3), 3), padding=5, dilation=4),
    "one pixel read": lambda x: g.max_pool(x, 1, stride=9),
    "first value alone": lambda x: g.crop(x, slice(1), slice(1), slice(1)),
    "strided square": lambda x: g.crop(g.multiply(x, x), slice(1, 2), *[slice(0, 3, 2)] * 2),
    "past both edges": lambda x: g.Interpolate(g.Interpolate(x, 0, 9, -7, 3, 7), 1, 2, 1, 6, 4),
    "deep thresholds": lambda x: g.threshold(x, np.arange(-127, 128) ** 3 // 70, -128),
}


@pytest.mark.parametrize("slowdown", [1, 40])
@pytest.mark.parametrize("name", ODDITIES)
def test_degenerate_layers(name, slowdown, tmp_path):
    design = Cnn(model=g.Graph(ODDITIES[name](g.frames((2, 3, 3), "int16"))))
    x = np.random.default_rng(0).integers(-32768, 32768, (6, 2, 3, 3))
    x[0], x[1] = -32768, 32767
    check_stream(design.replace(cycles=design.plan.interval * slowdown), x, tmp_path, TRAFFIC[2])


def residual(size=6, channels=2):
    rng = np.random.default_rng(0)
    x = y = g.frames((size, size, channels), "int4")
    for _ in range(2):
        weights = rng.integers(-3, 4, (channels, 3, 3, channels))
        y = g.requantize(g.conv(y, weights, padding="same"), 1 / 8, "int4")
    return g.Graph(g.add(x, y))


def test_a_skip_fifo_is_no_deeper_than_it_must_be(tmp_path):
    """Two 3x3 windows hold back two rows and two pixels, and a FIFO for fewer hangs."""
    design = Cnn(model=residual(12), cycles=144 * 12)
    add = design.plan.instances[-1].layer
    assert 26 <= add.depths[0] / add.in_formats[0].folds <= 26 + 8
    instances = [
        *design.plan.instances[:-1],
        replace(design.plan.instances[-1], layer=add.with_depths((4, 4))),
    ]
    design.__dict__["plan"] = replace(design.plan, instances=instances)
    with pytest.raises(AssertionError, match="hung"):
        stream(design, np.zeros((2, 12, 12, 2), int), tmp_path)


def test_streams_cross_slrs_through_registers(tmp_path):
    design = Cnn(model=residual(), cycles=36 * 12)
    room = max(stage.resources.lut for stage in design.stages()) * 1.4 / 0.7
    total = {"lut": int(3 * room), "dsp": 300, "bram36": 30}
    design = design.replace(part={"id": "tiny", "fabric": "7-series", "total": total, "slrs": 3})
    slrs = {stage.name: stage.slr for stage in design.stages()}
    assert design.fits
    assert slrs["conv1"] < slrs["conv2"]
    slices = [each for each in design.plan.instances if "_slr" in each.layer.name]
    assert len(slices) == 2 * 2 * (slrs["add1"] - slrs["input1"])
    for each in design.plan.instances:
        found = [slr for slr, cells in design.floorplan() if cells.endswith(f"/{each.layer.name}")]
        assert found == [each.slr]
    x = np.random.default_rng(0).integers(-8, 8, (4, 6, 6, 2))
    check_stream(design, x, tmp_path, TRAFFIC[2])


def test_sim_names_the_first_layer_that_departs(tmp_path):
    bundle = hwgen.generate(Cnn(model=residual(3), cycles=9 * 36), tmp_path / "net")
    *_, image = sorted(bundle.glob("*.mem"))
    lines = image.read_text().split()
    image.write_text("\n".join(lines[1:] + lines[:1]) + "\n")
    assert "departs from the golden model is conv2: at frame 0" in hwgen.sim(bundle, seed=0).failure
