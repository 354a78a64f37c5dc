"""Each family's `host`: its checks of the input, and its results on a simulated card."""

import signal
import time

import numpy as np
import pytest

import hwgen
from hwgen.design import results_of
from testing.card import Host, SimulatedCard, needs_xrt
from testing.decoders import recorded, saved, with_tokenizer
from testing.designs import ports
from testing.designs.small import SMALL
from testing.manual import ROOT

pytestmark = needs_xrt
long = pytest.mark.long
rng = np.random.default_rng(0)


def folder_of(design, parent, card="alveo-u50"):
    return hwgen.board(hwgen.generate(design, parent / "my design"), card).folder


@pytest.fixture(scope="module")
def without_card(tmp_path_factory):
    design = hwgen.Systolic(rows=2, cols=2, activation="int4")
    return Host(folder_of(design, tmp_path_factory.mktemp("host"))).make_host()


A, B = np.ones((3, 2), np.int64), np.ones((2, 5), np.float32)


@pytest.mark.parametrize(
    ("inputs", "outputs", "options", "message"),
    [
        ({"a": A}, ["c"], [], "give --input b=FILE.npy"),
        ({"": A}, ["c"], [], "must start with NAME=, for one of: a, b"),
        ({"a": A, "b": B}, [], [], "give --output"),
        ({"a": A, "b": B.T}, [""], [], "b has the shape (5, 2), but needs (k, n)"),
        ({"a": A * 300, "b": B}, [""], [], "in 0.npy holds 300"),
        ({"a": A * 9, "b": B}, [""], [], "host: "),
        ({"a": A, "b": B / 2}, [""], [], "in 1.npy holds 0.5"),
        ({"a": A, "b": B * np.nan}, [""], [], "in 1.npy holds nan"),
        ({"a": A[:0], "b": B}, [""], [], "in 0.npy is empty"),
        ({"a": A.astype(">i4"), "b": B}, [""], [], "has the type >i4"),
        ({"a": A, "b": B}, [], ["--output", "in 0.npy"], "would replace the input"),
        ({"a": A, "b": B}, [], ["--output", "none/c.npy"], "in a folder that exists"),
        ({"a": A}, [""], ["--input", "b=../README.md"], "is not a whole .npy file"),
        ({"a": A}, [""], ["--input", "b=.."], ".. cannot be read"),
        ({"a": A, "b": B}, [""], ["--timeout", "soon"], "--timeout must be a number"),
        ({"a": A, "b": B}, [""], ["--port", "0"], "there is no option --port"),
    ],
)
def test_bad_input_is_refused_before_a_card_is_needed(
    without_card, inputs, outputs, options, message
):
    outcome = without_card.run(inputs, outputs, options)
    assert (outcome.status, outcome.outputs) == (2, {})
    assert message in outcome.text


def test_without_an_xclbin_the_status_is_3(without_card):
    outcome = without_card.run({"a": A, "b": B}, [""])
    assert outcome.status == 3
    assert "_kernel.xclbin is missing. Build it with make" in outcome.text


def check(card, design, inputs, **settings):
    """Run the host, and compare all that it writes with the golden model."""
    expected = results_of(design, design.golden(design.accept(inputs)))
    given = {"": inputs["x"]} if inputs.keys() == {"x"} else inputs
    outcome = card.run(given, names := list(expected) if len(expected) > 1 else [""], **settings)
    assert outcome.status == 0, outcome.text
    for name, array in zip(names, expected.values(), strict=True):
        np.testing.assert_array_equal(outcome.outputs[name], array)
    return outcome


DESIGNS = {
    "pumped array": lambda: hwgen.Systolic(rows=3, cols=4, double_pump=True),
    "packed array": lambda: SMALL["systolic"]().replace(
        stream_width=64, bus_clock=150, soft_reset=True
    ),
    "reloadable cnn": lambda: SMALL["cnn"]().replace(reloadable=True),
    "programmable snn": SMALL["snn"],
    "packed snn": lambda: hwgen.load(ROOT / "examples/snn").replace(stream_width=32),
}


@long
@pytest.mark.parametrize("kind", DESIGNS)
def test_a_design_with_streams(tmp_path, kind):
    design = DESIGNS[kind]().replace(part="u50")
    card = SimulatedCard(folder_of(design, tmp_path)).make_host()
    for index, inputs in enumerate(design.cases(rng).values()):
        options = ["--buffer", 40] * (index == 1)
        check(card, design, inputs, stalls=30 * (index % 2 == 0), options=options)


@long
def test_a_pipeline_keeps_its_interval_and_a_signal_stops_it(tmp_path):
    design = hwgen.load(ROOT / "boards/alveo-u55c").replace(cycles=5000)
    card = SimulatedCard(folder_of(design, tmp_path, "alveo-u55c")).make_host()
    x = np.load(ROOT / "examples/cnn/samples.npz")["x"]
    cycles = [check(card, design, {"x": x[:n]}).streams["accelerator_m_axis_y"][1] for n in (2, 4)]
    assert cycles[1] - cycles[0] == 2 * round(1 / design.rate().per_cycle)

    np.save(tmp_path / "many.npy", x)
    with card.start("--input", tmp_path / "many.npy", "--output", tmp_path / "y.npy") as process:
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0] == "host: stopped by a signal.\n"
    assert process.returncode == 130
    assert not list(tmp_path.glob("y.*"))


@long
def test_a_sparse_engine_with_double_pumping(tmp_path):
    design = hwgen.Gemm(
        rows=2, cols=4, weight="int4", sparsity="2:4", double_pump=True, part="u250"
    )
    card = SimulatedCard(folder_of(design, tmp_path, "alveo-u250")).make_host()
    a, dense = rng.integers(-128, 128, (9, 12)), rng.integers(1, 8, (7, 12)).T
    b = np.asfortranarray(dense * (np.arange(12) % 4 < 2)[:, None])
    check(card, design, {"a": a, "b": b}, stalls=30)
    for wrong, message in (dense, "b(2, 0) is the third"), (b * 9, "from -8 to 7"), (b.T, "(M, K)"):
        outcome = card.run({"a": a, "b": wrong}, ["c"])
        assert (outcome.status, message in outcome.text) == (2, True)
    outcome = card.run({"a": a, "b": b}, ["c"], fails=1)
    assert (outcome.status, "memory answered with an error" in outcome.text) == (1, True)


@long
def test_an_npu_runs_a_detector_and_then_a_language_model(tmp_path):
    design = ports.random_design(4).replace(part="vck190", name="npu")
    card = SimulatedCard(folder_of(design, tmp_path, "vck190")).make_host()
    x = rng.integers(-128, 128, (2, *design.graph.input_port().frame_shape), np.int8)
    check(card, design, {"x": x}, stalls=20)
    outcome = card.run({"": x}, design.output_names()[:1], fails=1)
    assert (outcome.status, outcome.outputs) == (1, {})

    bundle = card.folder.parent
    hwgen.reload(bundle, with_tokenizer(saved(tmp_path, "llama_biased")))
    assert hwgen.board(bundle, "vck190").report.facts["kept"]
    check(card, hwgen.load(bundle), {"x": recorded("llama_biased")[0][:2, :2]})
