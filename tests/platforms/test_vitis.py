"""What can be checked without Vitis: the wrapper works, and the files agree with each other."""

import shutil
import subprocess
from pathlib import Path

import pytest

import hwgen
import testing.card
from hwgen import InputError
from hwgen.bundle.bundle import Bundle
from hwgen.dataflow.compiler import plan
from hwgen.model import graph as g
from hwgen.platforms.build import board
from testing.card import link
from testing.vivado import TclError, run_vivado
from tests.bundle.benches import REGISTER_TASKS, simulate
from tests.platforms.checks import lint


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    design = hwgen.Gemm(rows=2, cols=2, part="u50")
    return hwgen.generate(design, tmp_path_factory.mktemp("engine"))


@pytest.fixture
def bundle(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("bundle", "card"),
    [("splitter", "u250"), ("engine", "u50"), ("array", "vck190")],
    indirect=["bundle"],
)
def test_the_scripts_package_and_connect_every_port(bundle, tmp_path, card):
    folder = board(bundle, card, output=tmp_path / "a card").folder
    for name in ("README.md", "Makefile", "link.cfg", "package.tcl"):
        assert "Not run" in (folder / name).read_text()
    streams = Bundle.open(bundle).design.interface().streams
    linked = link(folder)
    assert len(linked.streams) == len(streams) + 2 * bool(streams)
    for unit in linked.units.values():
        lint(folder, bundle, top=unit.kernel["name"])


def test_the_released_kernels_keep_their_names_arguments_and_banks(array, tmp_path):
    result = board(array, "alveo-u55c", output=tmp_path)
    keys = "board", "part", "folder", "bitstream", "fmax_mhz", "clock_mhz", "kept", "set_aside"
    assert result.report.facts.keys() == set(keys)
    assert result.bitstream is None
    units = {unit.kernel["name"]: unit for unit in link(tmp_path).units.values()}
    for bank, name in enumerate(["read_a", "read_b", "write_c"]):
        arguments = ["data", "last", "beats", "packets"][: 3 + name.startswith("write")]
        assert list(units[name].kernel["registers"])[4:] == arguments
        assert set(units[name].banks.values()) == {(bank, bank)}
    assert units["systolic_3x2_os_kernel"].kernel["protocol"] == "ap_ctrl_none"


def test_the_report_gives_the_clock_that_is_linked(array, tmp_path):
    assert board(array, "u50", output=tmp_path, clock=156.25).report.facts["clock_mhz"] == 156
    assert "kernel_frequency=156\n" in (tmp_path / "link.cfg").read_text()


def hooked(folder, hook, *setup):
    """Run one of the link's hooks on the linked kernels."""
    linked = link(folder)
    (folder / "card.v").write_text(linked.verilog())
    lines = "read_verilog [glob *.v]", "synth_design -top card", *setup
    (folder / "run.tcl").write_text("\n".join([*lines, f"source {{{linked.hooks[hook]}}}"]))
    return linked, run_vivado(folder, "run.tcl")


def test_the_floorplan_reaches_the_link(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "split", lambda costs, *_: (1, *[2] * (len(costs) - 2), 3))
    x = g.frames((2,), "int4")
    for _ in range(2):
        x = g.threshold(g.dense(x, [[1, 2], [3, -1]]), [0, 2])
    bundle = hwgen.generate(design := hwgen.Cnn(model=g.Graph(x), part="u250", cycles=9), tmp_path)
    folder, hook = board(bundle, "u250", output=tmp_path / "a card").folder, "OPT_DESIGN.TCL.PRE"
    pblocks = {slr: f"pblock_dynamic_SLR{slr}" for slr in range(4)}
    linked, session = hooked(folder, hook, *(f"create_pblock {name}" for name in pblocks.values()))
    for slr, name in pblocks.items():
        layers = [each.layer.name for each in design.plan.instances if each.slr == slr]
        placed = session.item("pblock", name).properties["cells"]
        assert placed == [f"accelerator/accelerator/core/{layer}" for layer in layers]
    assert [linked.units[name].slr for name in ("read_x_1", "write_y_1")] == [1, 3]
    with pytest.raises(TclError, match="no pblock_dynamic_SLR1"):
        hooked(folder, hook)
    assert not link(folder, "FLOORPLAN=").hooks

    other = board(bundle, "u50")
    assert "left out, since it is for the xcu250" in str(other.report.sections)
    assert not link(other.folder).hooks


def test_a_double_pumped_design_gets_an_mmcm_and_its_constraints(tmp_path):
    bundle = hwgen.generate(hwgen.Systolic(rows=2, cols=2, double_pump=True, part="u50"), tmp_path)
    folder = board(bundle, "u50", clock=300).folder
    (clocked,) = folder.glob("*_clocked.v")
    assert ".CLKFBOUT_MULT_F(4.000),\n    .CLKOUT1_DIVIDE(2)," in clocked.read_text()
    _, session = hooked(folder, "OPT_DESIGN.TCL.POST")
    assert [call.arguments for call in session.called("set_max_delay")] == [["3.333"]] * 2
    grouped = [x for x in session.items.values() if "clock_delay_group" in x.properties]
    assert len(grouped) == 2
    for name, clock in ("vck190", 100), ("u50", 8), ("u50", 450):
        with pytest.raises(InputError, match="aclk2x"):
            board(bundle, name, clock=clock)


def test_a_design_that_is_named_as_a_mover_is_refused(tmp_path):
    bundle = hwgen.generate(hwgen.Systolic(rows=1, cols=1, name="read_a"), tmp_path)
    with pytest.raises(InputError, match=r"read_a\.v.*--name"):
        board(bundle, "u50")


def test_make_names_what_is_missing(array, tmp_path):
    board(array, "u50", output=tmp_path)
    for target, advice in ("host", "apt install"), ("systolic_3x2_os_kernel.xo", "Install Vitis"):
        command = "make", "-C", tmp_path, target, "CXX=false"
        printed = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        assert advice in printed
        assert "Error 3" in printed


def on_registers(bundle, tmp_path, steps, pins=""):
    folder = board(bundle, "u50", output=tmp_path).folder
    kernel = next(folder.glob("*_kernel.v")).stem
    bench = f"""module bench; {REGISTER_TASKS}
        wire [63:0] address;
        {kernel} kernel(.ap_clk(clk), .ap_rst_n(resetn), {pins} `CONTROL);
        initial begin #20 {steps} $finish(0); end
        endmodule"""
    return list(map(int, simulate(folder, bench)))


IDLE_MEMORY = ".m_axi_memory_araddr(address), " + "".join(
    f".m_axi_memory_{pin}(1'b0), " for pin in ("arready", "awready", "wready", "rvalid", "bvalid")
)


def test_only_whole_words_change_the_base_address(engine, tmp_path):
    writes = "'h1004, 7, 15", "'h1004, 8, 3", "'h1004, 9, 0", "'h100c, 10, 15"
    steps = "".join(f'write({each}); $display("%0d", address[63:32]);' for each in writes)
    assert on_registers(engine, tmp_path, steps, IDLE_MEMORY) == [0, 7, 2, 7, 0, 7, 0, 7]


def test_only_a_read_of_control_clears_done(engine, tmp_path):
    """A job of size zero is refused, and so is done at once."""
    steps = """write('h1000, 'h5000, 15); write('h1004, 7, 15); write(0, 1, 15); #100
        read('h1000); read('h1004); read('h1008); read('h800); read(0); read(0);"""
    done, idle_and_ready = 0b0010, 0b1100
    words = on_registers(engine, tmp_path, steps, IDLE_MEMORY)[3:]
    assert words == [0x5000, 7, 0, 0, done | idle_and_ready, idle_and_ready]


def test_behind_a_crossing_the_address_and_the_data_of_a_write_may_come_apart(tmp_path):
    design = hwgen.Gemm(rows=1, cols=2, double_pump=True, part="u50", name="engine")
    folder = board(hwgen.generate(design, tmp_path), "u50").folder
    shutil.copy(Path(testing.card.__file__).with_name("primitives.v"), folder)
    bench = """module clocks; reg mmcm_1x = 0, mmcm_2x = 0; always #1 mmcm_1x = !mmcm_1x; endmodule
        module bench;
        reg clk = 0, resetn = 0, awvalid = 0, wvalid = 0;
        wire awready, wready;
        clocks card();
        engine_kernel kernel(.ap_clk(clk), .ap_rst_n(resetn),
          .s_axi_control_awaddr(awvalid ? 13'h1004 : 13'd0), .s_axi_control_awvalid(awvalid),
          .s_axi_control_wdata(wvalid ? 7 : 0), .s_axi_control_wvalid(wvalid),
          .s_axi_control_wstrb(4'hf), .s_axi_control_bready(1'b1), .s_axi_control_arvalid(1'b0),
          .s_axi_control_awready(awready), .s_axi_control_wready(wready));
        always #1 clk = !clk;
        always @(posedge clk) {awvalid, wvalid} <= {awvalid && !awready, wvalid && !wready};
        initial begin
          #8 resetn = 1; #2000 awvalid = 1; #20 wvalid = 1;
          #100 $display("%0d %0d", kernel.base[63:32], awvalid || wvalid); $finish(0);
        end
        endmodule"""
    assert simulate(folder, bench) == ["7", "0"]


def test_a_small_map_does_not_repeat_in_the_kernels_range(splitter, tmp_path):
    steps = "write(0, 5, 15); write('h100, 6, 15); #8 read('h104); read(4);"
    assert on_registers(splitter, tmp_path, steps, ".monitor_command_tvalid(1'b0),") == [0, 0, 0, 5]


def test_an_engine_has_no_place_on_a_serial_board(engine):
    with pytest.raises(InputError, match="which a serial link lacks"):
        board(engine, "arty-a7-100")


def test_a_stream_too_wide_for_vitis(tmp_path):
    bundle = hwgen.generate(hwgen.Systolic(rows=1, cols=65, accumulator="int64"), tmp_path)
    with pytest.raises(InputError, match="m_axis_c has 4160 bits"):
        board(bundle, "u250")


def test_a_bundle_of_the_first_release_gets_the_header_that_its_host_needs(tmp_path):
    bundle = Bundle.open(Path(__file__).parents[1] / "fixtures/format1/systolic/bundle")
    assert f"{bundle.top}_host.h" not in bundle.files
    board(bundle.folder, "u50", output=tmp_path)
    assert f'#include "{bundle.top}_host.h"' in (tmp_path / "host.cpp").read_text()
    assert (tmp_path / f"{bundle.top}_host.h").is_file()
