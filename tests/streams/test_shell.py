"""Whole designs with packed streams, a soft reset or a bus clock."""

import json
import subprocess
from itertools import count

import numpy as np
import pytest

import hwgen
from hwgen import InputError
from hwgen.bundle.bundle import Bundle
from hwgen.model import graph as g
from hwgen.platforms.runtime import Runtime
from hwgen.tools import yosys
from hwgen.tools.locate import VERILATOR, require
from testing import serial_rig
from testing.designs import cnn, latency, ports, snn, systolic
from testing.vivado import run_vivado
from tests.bundle.benches import REGISTER_TASKS, simulate

long = pytest.mark.long
EVERYTHING = {"stream_width": 32, "soft_reset": True, "bus_clock": 130}


def pointwise(**options):
    """3 bytes in and 10 out for each of 35 pixels, in 35 cycles."""
    weights = np.random.default_rng(0).integers(-2, 2, (5, 1, 1, 3))
    model = g.Graph(g.conv(g.frames((5, 7, 3), "uint8"), weights))
    return hwgen.Cnn(model=model, cycles=35, name="net", **options)


def with_a_shell(design, seed):
    rng = np.random.default_rng(seed)
    options = {"stream_width": int(rng.choice([64, 128])), "soft_reset": bool(seed % 2)}
    ratio = (None, 0.6, 1.7)[seed % 3]
    return design.replace(**options, bus_clock=ratio and min(ratio * design.clock, 2000))


def lint(folder, top):
    command = [require(VERILATOR).path, "--lint-only", "-Wall", f"{top}.vlt", "-f", f"{top}.f"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_check_passes_with_all_three_options(tmp_path):
    model = g.Graph(g.dense(g.frames((3,), "int4"), [[1, -2, 3]]))
    result = hwgen.sim(
        hwgen.generate(hwgen.Cnn(model=model, cycles=2, **EVERYTHING), tmp_path), seed=1
    )
    assert not result.failed, result.faults
    added = {"soft reset in mid-job", "a gap in s_axis_x_tkeep", "a soft reset clears error"}
    assert added < result.faults.keys()


def test_a_beat_that_waits_through_a_soft_reset_is_taken_once(tmp_path):
    model = g.Graph(g.dense(g.frames((1,), "int8"), [[3]]))
    folder = hwgen.generate(hwgen.Cnn(model=model, cycles=1, soft_reset=True, name="net"), tmp_path)
    bench = f"""module bench; {REGISTER_TASKS}
        reg offered = 0;
        wire taken, answered;
        net net(.aclk(clk), .aresetn(resetn), .s_axis_x_tdata(8'd5), .s_axis_x_tlast(1'b1),
          .s_axis_x_tvalid(offered), .s_axis_x_tready(taken),
          .m_axis_y_tvalid(answered), .m_axis_y_tready(1'b1), `CONTROL);
        initial #20 write(0, 1, 15);
        initial wait (awready) @(posedge clk) offered <= 1;
        always @(posedge clk) if (offered && taken) offered <= 0;
        always @(posedge clk) if (answered) $display("answer");
        endmodule"""
    assert simulate(folder, bench) == ["0", "answer"]


@long
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [systolic, cnn, latency, ports, snn], ids=lambda x: x.__name__)
def test_a_random_design_passes_lint_and_every_check(kind, seed, tmp_path):
    drawn = map(kind.random_design, count(seed, 101))
    design = with_a_shell(next(x for x in drawn if x.family != "npu"), seed)
    lint(hwgen.generate(design, tmp_path), design.top)
    result = hwgen.sim(tmp_path, seed=seed)
    assert not result.failed, result.faults


def test_the_estimate_says_when_the_bus_is_the_limit(cli):
    words = "estimate", "systolic", "--rows", 16, "--cols", 16, "--stream-width"
    assert "The bus is the limit: s_axis_a carries 50.0%" in cli(*words, 64).out
    assert "--stream-width 128 keeps up" in " ".join(cli(*words, 64).out.split())
    bus = cli(*words, 64, "--bus-clock", 200, "--json").json["bus"]
    assert (bus["is_limit"], bus["load"]["s_axis_a"], bus["clock_mhz"]) == (False, 1, 200)


def test_a_pipeline_is_no_faster_than_its_bus_unless_asked_and_then_fails_the_check():
    weights = np.random.default_rng(0).integers(-8, 8, (2, 64))
    model = g.Graph(g.dense(g.frames((64,), "int8"), weights))
    free, asked = (hwgen.Cnn(model=model, stream_width=32, cycles=n) for n in (None, 4))
    (fault,) = hwgen.estimate(asked).faults
    assert fault.startswith("The bus is the limit: s_axis_x carries 25.0%")
    assert (hwgen.estimate(free).faults, free.plan.interval) == ([], 16)


def test_a_bus_clock_out_of_reach_fails_the_check(cli):
    words = "estimate", "systolic", "--rows", 2, "--cols", 2, "--check", "--bus-clock"
    outcome = cli(*words, 900)
    assert (outcome.status, "A bus clock of 900 MHz is out of reach" in outcome.out) == (1, True)
    assert cli(*words, 150).status == 0


@long
@pytest.mark.parametrize(
    ("options", "interval"),
    [
        ({"stream_width": 128}, 35),
        ({"stream_width": 32}, 88),
        ({"stream_width": 32, "bus_clock": 300}, 35),
        ({"stream_width": 256, "bus_clock": 25}, 44),
    ],
    ids=str,
)
def test_the_verilog_has_the_estimated_interval(options, interval, tmp_path):
    design = pointwise(**options)
    cycles = design.describe().facts["cycles"]
    x = np.random.default_rng(0).integers(0, 256, (8, 5, 7, 3))
    measured = hwgen.run(hwgen.generate(design, tmp_path), x).report.facts
    assert cycles["interval"] == measured["interval"] == interval
    assert cycles["latency"] - 12 <= measured["latency"] <= cycles["latency"]


@long
def test_a_product_is_one_packet_and_keeps_the_arrays_rate(tmp_path):
    plain = hwgen.Systolic(rows=3, cols=4)
    inputs = plain.random_operands(np.random.default_rng(0), 64, 12, 16)
    packed = plain.replace(stream_width=32)
    (transfer,) = packed.job(packed.accept(inputs)).steps
    assert [beats.last.sum() for beats in transfer.send.values()] == [1, 1]
    before, after = (
        hwgen.run(hwgen.generate(x, tmp_path / x.top), inputs) for x in (plain, packed)
    )
    # Only the last tile's results, four words a row, leave later.
    assert after.cycles <= before.cycles + 3 * plain.array.depth + 10


@long
def test_a_serial_board_carries_tkeep_and_ties_the_clocks(tmp_path):
    design = pointwise(pipelining="deep", **EVERYTHING)
    bundle = Bundle.open(hwgen.generate(design, tmp_path / "net"))
    x = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3))
    with (
        serial_rig.running_board(*serial_rig.compile_board(bundle.folder)) as cable,
        Runtime(bundle.folder, port=cable.port, baud=serial_rig.BAUD) as board,
    ):
        for _ in range(2):
            assert (board.run(x).output == design.golden({"x": x})["y"]).all()


def test_a_design_file_keeps_the_options_and_has_none_without_them(tmp_path):
    design = hwgen.Systolic(rows=1, cols=2)
    assert not EVERYTHING.keys() & design.options().keys()
    folder = hwgen.generate(design := design.replace(**EVERYTHING), tmp_path)
    assert hwgen.load(folder).hardware == design.hardware
    assert sum(x.lut for x in design.breakdown().values()) == pytest.approx(
        design.hardware.cost().lut
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stream_width": 48}, "unknown stream_width '48'"),
        ({"stream_width": 32, "accumulator": "int40"}, "narrower than one int40 .* Use 64 or more"),
        ({"bus_clock": 2}, "must be 6.25 to 1600"),
    ],
)
def test_what_cannot_be_built_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        hwgen.estimate(hwgen.Systolic(rows=2, cols=2, **options)).report  # noqa: B018


def sampled_across_clocks(folder, top, sources):
    """The names of each register that another clock's state reaches through logic alone."""
    steps = [f"hierarchy -top {top}", "proc; flatten; memory_collect; memory_map; opt_clean"]
    yosys.run_script(folder, sources, [*steps, "write_json flat.json"])
    module = json.loads((folder / "flat.json").read_text())["modules"][top]
    drivers, clocks = {}, {}
    for cell in module["cells"].values():
        pins, sides = cell["connections"], cell["port_directions"]
        reads = [bit for pin, bits in pins.items() if sides[pin] == "input" for bit in bits]
        drivers |= dict.fromkeys(pins.get("Y", ()), reads)
        clocks |= {bit: {pins["CLK"][0]} for bit in pins.get("Q", ())}
    for name, port in module["ports"].items():
        if port["direction"] == "input":
            clock = "aclk" if name in ("aclk", "aresetn") else "bus_aclk"
            clocks |= {bit: set(module["ports"][clock]["bits"]) for bit in port["bits"]}

    def sources_of(bit):
        if bit not in clocks:
            clocks[bit] = set().union(*map(sources_of, drivers.get(bit, ())))
        return clocks[bit]

    outputs = (
        bit for x in module["ports"].values() if x["direction"] == "output" for bit in x["bits"]
    )
    assert set().union(*map(sources_of, outputs)) == set(module["ports"]["bus_aclk"]["bits"])
    for pins in (cell["connections"] for cell in module["cells"].values()):
        if "CLK" in pins and set().union(*map(sources_of, pins["D"])) - set(pins["CLK"]):
            clock = next(
                x for x in ("aclk", "bus_aclk") if module["ports"][x]["bits"] == pins["CLK"]
            )
            yield (
                clock,
                [name for name, net in module["netnames"].items() if net["bits"] == pins["Q"]],
            )


@pytest.mark.parametrize("bus_clock", [50, pytest.param(200, marks=long)])
def test_the_constraints_cover_every_path_between_the_clocks(bus_clock, tmp_path):
    options = EVERYTHING | {"bus_clock": bus_clock}
    design = hwgen.Snn(neurons=2, axons=2, state="int8", weight="int2", name="chip", **options)
    bundle = Bundle.open(hwgen.generate(design, tmp_path))
    crossings = list(sampled_across_clocks(tmp_path, "chip", bundle.sources))
    # Three for each FIFO of two streams and five AXI channels, then error and the reset's two.
    assert len(crossings) == 3 * 7 + 3
    for clock, names in crossings:
        assert any(name.endswith(f".cdc_{clock}") for name in names), names
    script = "read_verilog {chip.v chip_blocks.v}; synth_design -top chip -part xc7a100tcsg324-1"
    (tmp_path / "check.tcl").write_text(f"{script}; source chip_cdc.xdc")
    limits = run_vivado(tmp_path, "check.tcl").called("set_max_delay")
    assert [float(call.arguments[0]) for call in limits] == [1000 / max(bus_clock, 100)] * 2
    assert sum(len(call.options["to"].split()) for call in limits) == len(crossings)
    assert "read_xdc chip_cdc.xdc" in (tmp_path / "chip.tcl").read_text()
