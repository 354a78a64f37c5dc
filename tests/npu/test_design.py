"""The NPU as a product: its options, its size, its bundle and its reports."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hwgen
from hwgen import InputError, Npu
from hwgen.bundle.top import design_verilog
from hwgen.estimator.page import page
from hwgen.estimator.page.charts import _shortened
from hwgen.model import graph as g
from hwgen.model import host, storage
from hwgen.npu import image, isa, stored
from testing.npu_graphs import check_program
from tests.npu.conftest import OPTIONS, small_model

#: The same Verilog as in the hardware's tests, so that both use one build.
HARDWARE = OPTIONS["wide"] | {"name": "npu"}
FRAMES = np.random.default_rng(0).integers(-128, 128, (3, 4, 4, 3))


def network(*widths, size=1, kernel=1, seed=1, weights=128):
    rng = np.random.default_rng(seed)
    x = g.frames((size, size, widths[0]), "uint8")
    for width in widths[1:]:
        values = rng.integers(-weights, weights, (width, kernel, kernel, x.shape.channels))
        x = g.requantize(g.conv(x, values, padding=kernel // 2), 0.004, "int8")
    return g.Graph(x)


def saved(graph, path):
    Path(path).write_bytes(storage.dumps(graph))
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return hwgen.generate(Npu(model=small_model(), **HARDWARE), tmp_path_factory.mktemp("npu"))


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original, tmp_path / "npu")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rows": 12}, "rows.*128"),
        ({"cols": 256}, "cols"),
        ({"dataflow": "os"}, "weight-stationary.*gemm"),
        ({"sparsity": "2:4"}, "dense.*gemm"),
        ({"weight": "bf16"}, "integers.*quantize"),
        ({"activation": "int9"}, "2 to 8 bits.*cnn"),
        ({"accumulator": "int33"}, "2 to 32 bits"),
        ({"accumulator": "uint32"}, "signed.*int32"),
        ({"accumulator": "int8"}, "cannot hold"),
        ({"cache": 4}, "AXI4 allows"),
        ({"max_burst": 24}, "max_burst"),
        ({"rows": 128, "scratchpad": 15}, "Use 16 or more"),
        ({"cols": 8, "lut_cols": 8}, "below --cols"),
        ({"cols": 8, "lut_cols": 2, "mac": "lut"}, "Leave out lut_cols"),
    ],
)
def test_bad_options_are_refused_before_the_model_is_read(options, words):
    with pytest.raises(InputError, match=words):
        Npu(model="missing.onnx", **options)


def test_options_reach_the_hardware():
    options = {"cache": "0b1111", "max_burst": "16", "activation": "uint4", "scratchpad": 100}
    plan = Npu(model="missing.onnx", rows=8, cols=8, bus_width=128, **options).plan
    assert (plan.cache, plan.max_burst, plan.bus_bytes) == (15, 16, 16)
    assert (str(plan.geometry.activation), plan.scratchpad_bytes) == ("int4", 64 << 10)


@pytest.mark.parametrize(
    ("rows", "cols", "part", "kib"), [(32, 64, "xck26", 1536), (16, 16, "xc7a100t", 256)]
)
def test_the_default_scratchpad_is_the_largest_that_fits(rows, cols, part, kib):
    design = Npu(model="missing.onnx", rows=rows, cols=cols, part=part)
    assert design.fits
    assert design.plan.scratchpad_bytes == kib << 10
    assert not design.replace(model="missing.onnx", scratchpad=kib + 8 * rows).fits


@pytest.mark.parametrize(
    ("part", "mac"), [("xc7a35t", "auto"), ("xck26", "auto"), ("xck26", "dsp"), ("xck26", "lut")]
)
def test_stored_options_give_the_same_hardware(part, mac):
    design = Npu(model=small_model(), rows=16, cols=16, part=part, mac=mac)
    options = design.options()
    assert Npu(**options).plan == design.plan
    # With more DSPs to spare, the stored columns stay in LUTs.
    roomier = {"xc7a35t": "xc7a200t", "xck26": "xczu7ev"}[part]
    assert Npu(**options | {"part": roomier}).plan == design.plan


@pytest.mark.parametrize("graph", [network(3, 8, 8, size=12, kernel=3), network(200, 40, 6)])
def test_the_chosen_size_is_the_fastest_that_fits(graph):
    design = Npu(model=graph, part="xc7a35t")
    sides = 4, 8, 16, 32
    others = [design.replace(rows=rows, cols=cols) for rows in sides for cols in sides]
    rates = [other.rate().per_cycle for other in others if other.fits]
    assert design.fits
    assert 1 < len(rates) < len(others)
    assert design.rate().per_cycle == max(rates)
    assert design.replace(rows=4).plan.geometry.rows == 4


def test_the_smallest_size_is_reported_if_none_fits():
    design = Npu(model=small_model(), part="LFE5U-12F")
    assert (design.top, hwgen.estimate(design).fits) == ("npu_4x4", False)


def test_the_verilog_does_not_depend_on_the_model(original):
    other = Npu(model="another model.onnx", **HARDWARE)
    assert other.replace(model="x.tflite", name=None).top == "npu_4x8_w4"
    assert {name: text.encode() for name, text in design_verilog(other).items()}.items() <= (
        contents(original).items()
    )


def test_a_run_reports_the_counters_that_the_estimate_predicts(bundle):
    result, estimate = hwgen.run(bundle, FRAMES), hwgen.estimate(bundle).report.facts
    facts = result.report.facts
    assert (result.output == host.infer(small_model(), FRAMES)).all()
    assert facts["latency"] == pytest.approx(estimate["cycles"]["latency"], rel=0.03)
    assert facts["cycles"] == pytest.approx(3 * facts["latency"], rel=0.01)
    assert [x["name"] for x in facts["layers"]] == [x["name"] for x in estimate["layers"]]
    assert sum(x["cycles"] for x in facts["layers"]) == pytest.approx(facts["latency"], rel=0.01)


def test_reloading_changes_the_model_and_nothing_else(bundle, cli):
    before, graph = contents(bundle), network(5, 9, 2, size=3, kernel=3)
    facts = cli("reload", bundle, saved(graph, "other.npz"), "--json").json
    changed = {name for name, content in contents(bundle).items() if content != before[name]}
    assert changed == {
        *("model.npz", "image.npu", "image.sha256", "listing.txt", "README.md", "manifest.json"),
        "npu_host.py",
    }
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert manifest["estimate"]["cycles"] == facts["cycles"]
    x = host.random_frames(graph, np.random.default_rng(0), 2)
    with hwgen.Runtime(bundle) as runtime:
        assert (runtime.infer(x) == host.infer(graph, x)).all()
    assert hwgen.estimate(bundle).report.facts["matches_verilog"]


def test_a_refused_reload_loses_nothing(bundle):
    before = contents(bundle)
    with pytest.raises(InputError, match=r"dense1.*sums.*bits"):
        hwgen.reload(bundle, network(400_000, 1))
    assert contents(bundle) == before
    design_file = bundle / "design.toml"
    design_file.write_text(design_file.read_text().replace("rows = 4", "rows = 8"))
    with pytest.raises(InputError, match=r"rows is 8 in design\.toml"):
        hwgen.reload(bundle, small_model())


def test_weights_of_over_32_bits_keep_every_plane():
    weights = np.random.default_rng(0).integers(-1 << 33, 1 << 33, (3, 1, 1, 4))
    graph = g.Graph(g.conv(g.frames((1, 1, 4), "uint2"), weights))
    check_program(graph, Npu(model=graph, **HARDWARE).program)


def image_for(graph, **changes):
    return Npu(model=graph, **HARDWARE | changes).attachments()[stored.IMAGE_FILE]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\xff"), "damaged"),
        (lambda path: path.write_bytes(image_for(small_model(), rows=8)), "rows 8, not 4"),
        (lambda path: path.write_bytes(image_for(network(4, 4))), "not the image of the model"),
    ],
)
def test_a_wrong_image_is_refused_until_it_is_restored(bundle, original, spoil, words):
    spoil(bundle / stored.IMAGE_FILE)
    with pytest.raises(InputError, match=f"{words}.*hwgen reload"):
        hwgen.run(bundle, FRAMES)
    assert words in hwgen.load(bundle).check_program(np.random.default_rng(0)).fault
    assert not hwgen.estimate(bundle).report.facts["matches_verilog"]
    hwgen.reload(bundle, bundle / "model.npz")
    assert contents(bundle) == contents(original)


def test_the_command_that_restores_an_image_can_be_pasted(bundle):
    folder = bundle.rename(bundle.with_name("my $npu"))
    (folder / stored.IMAGE_FILE).unlink()
    with pytest.raises(InputError) as refusal:
        hwgen.run(folder, FRAMES)
    command = shlex.split(str(refusal.value).split("`")[1])
    assert command == ["hwgen", "reload", str(folder), str(folder / "model.npz")]


def test_a_row_of_weights_may_be_longer_than_a_burst():
    design = Npu(model=network(64, 64), rows=4, cols=32, bus_width=64, max_burst=2)
    cycles = hwgen.estimate(design).report.facts["cycles"]["latency"]
    assert 64 * 64 // 8 < cycles < 1000


def store(bundle, program):
    packed = image.pack([program], hwgen.load(bundle).graph)
    (bundle / stored.IMAGE_FILE).write_bytes(packed)
    sums = stored.checksums((bundle / "model.npz").read_bytes(), packed)
    (bundle / stored.CHECKSUM_FILE).write_bytes(sums)


def test_an_image_from_another_compiler_runs_as_it_is(bundle):
    program, usual = hwgen.load(bundle).program, hwgen.run(bundle, FRAMES)
    at_the_end = isa.Waits(store=sum(isinstance(x, isa.Store) for x in program.instructions))
    delay = isa.Load(waits=at_the_end, region=isa.Region.CONSTANTS, offset=0, length=1, rows=900)
    longer = {"instructions": (*program.instructions, delay), "layer_of": (*program.layer_of, 1)}
    store(bundle, replace(program, **longer))
    assert hwgen.run(bundle, FRAMES).cycles > usual.cycles + 1000


def test_the_interpreter_finds_a_program_that_computes_something_else(bundle):
    program, rng = hwgen.load(bundle).program, np.random.default_rng(0)
    assert hwgen.load(bundle).check_program(rng) == (None, "")
    store(bundle, replace(program, constants=bytes(len(program.constants))))
    assert "differs" in hwgen.load(bundle).check_program(rng).fault


def test_a_long_model_is_left_out_of_the_bench():
    design, rng = Npu(model=network(8, 8, size=20, kernel=3), **HARDWARE), np.random.default_rng(0)
    fault, note = design.check_program(rng)
    assert (design.cases(rng), fault) == ({}, None)
    assert "interpreter" in note


def test_the_estimate_adds_up_and_follows_the_memory_latency(bundle, cli):
    facts = cli("estimate", bundle, "--json").json
    cycles = facts["cycles"]["latency"]
    assert facts["utilization"] == small_model().macs / (32 * cycles)
    assert facts["hardware_share"] == 1
    assert sum(layer["cycles"] for layer in facts["layers"]) == cycles
    assert facts["memory_bytes"]["input"] == FRAMES[0].size
    slower = cli("estimate", bundle, "--memory-latency", 300, "--json").json
    measured = hwgen.run(bundle, FRAMES[:1], memory_latency=300).cycles
    assert cycles + 500 < slower["cycles"]["latency"] == pytest.approx(measured, rel=0.03)


def test_a_deep_model_fits_a_screen_and_its_page_has_every_layer(cli):
    model = saved(network(*[6] * 21), "deep.npz")
    lines = cli("estimate", "npu", model, "--rows", 4, "--cols", 4).out.splitlines()
    assert len(lines) < 30
    assert "Fits" in lines[1]
    design = Npu(model=model, rows=4, cols=4)
    text = page(hwgen.estimate(design), hwgen.explore(design))
    assert "<h2>Timeline</h2>" in text
    assert text.count("<td>dense</td>") == 20


def test_the_timeline_shortens_a_name_by_whole_words():
    names = "conv1", "layer_0_attention_self_value", "x" * 19
    assert list(map(_shortened, names)) == ["conv1", "…self_value", "…" + "x" * 18]


def test_exploring_and_comparing_name_sizes_that_can_be_generated():
    design = Npu(model=network(16, 32, size=8, kernel=3), part="xc7a35t")
    facts = hwgen.explore(design).report.facts
    assert design.replace(**facts["largest"]["options"]).plan == design.plan
    assert {point["fits"] for point in facts["points"]} == {True, False}
    fpga = hwgen.compare(design).contenders[0].ownership.performance
    assert fpga.inferences_per_s == pytest.approx(design.rate().per_cycle * 100e6)


def test_a_pipeline_that_fits_at_no_rate_names_an_npu_that_does(cli):
    model = saved(network(20000, 16), "a big one.npz")
    facts = cli("estimate", "cnn", model, "--part", "xc7a35t", "--json").json
    _, _, *words = shlex.split(facts["npu_command"])
    assert cli("estimate", *words, "--check").status == 0
    too_fast = hwgen.Cnn(model=network(24, 24), cycles=1, part="xc7a12t")
    assert not too_fast.fits
    assert hwgen.estimate(too_fast).npu_command is None


def test_naming_an_npu_does_not_time_a_program_too_long_to_compare(monkeypatch):
    monkeypatch.setattr("hwgen.npu.sizing._MOST_INSTRUCTIONS", 1)
    graph = network(20000, 16)
    chosen = Npu(model=graph, part="xc7a35t").options()
    monkeypatch.delattr("hwgen.npu.timing.simulate")
    command = hwgen.estimate(hwgen.Cnn(model=graph, part="xc7a35t")).npu_command
    assert "--rows {rows} --cols {cols}".format(**chosen) in command


def test_a_card_takes_the_npu_and_a_serial_board_refuses_it(bundle):
    with pytest.raises(InputError, match=r"reads memory.*card"):
        hwgen.board(bundle, "arty-a7-100", build=False)
    assert (hwgen.board(bundle, "alveo-u50").folder / "npu_kernel.v").is_file()
