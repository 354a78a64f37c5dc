"""The Zynq scripts, against the stand-in for Vivado."""

import json

import pytest

import hwgen
from hwgen import CheckError, InputError
from hwgen.hdl.domains import Domain
from hwgen.interface import Interface, RegisterBus, StreamBus
from hwgen.model import graph as g
from hwgen.platforms.build import board
from hwgen.platforms.known import find_board
from hwgen.platforms.zynq.boards import zynq_boards
from hwgen.platforms.zynq.system import MAX_STREAMS, System
from testing.vivado import TclError, run_vivado, usage
from tests.platforms.checks import SLACKS, lint


def _most_streams():
    x = g.frames((2,), "int4")
    heads = [g.GraphOutput(f"y{n}", g.dense(x, [[n, 1]])) for n in range(1, MAX_STREAMS)]
    return hwgen.Cnn(model=g.Graph(outputs=heads), cycles=2, reloadable=True, name="heads")


DESIGNS = {
    "most streams": _most_streams,
    "array": lambda: hwgen.Systolic(rows=3, cols=2),
    "pumped": lambda: hwgen.Systolic(rows=2, cols=4, double_pump=True),
    "bus clock": lambda: hwgen.Systolic(rows=2, cols=2, stream_width=64, bus_clock=150),
    "spiking": lambda: hwgen.Snn(neurons=4, axons=4),
    "engine": lambda: hwgen.Gemm(rows=2, cols=2),
}


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    made = {}

    def bundle(kind):
        if kind not in made:
            made[kind] = hwgen.generate(DESIGNS[kind](), tmp_path_factory.mktemp("bundle"))
        return made[kind]

    return bundle


def block_design(folder):
    (folder / "both.tcl").write_text("source package.tcl\nsource system.tcl\n")
    design = run_vivado(folder, "both.tcl").design
    assert design.is_valid
    return design


SLOW = "most streams", "spiking"
#: A board for each processor takes every design, and each other board one.
PAIRS = {(kind, name) for kind in DESIGNS for name in ("kv260", "pynq-z2")}
PAIRS |= {("array", each.name) for each in zynq_boards()}


@pytest.mark.parametrize(
    ("kind", "name"),
    [pytest.param(*p, marks=[pytest.mark.long] * (p[0] in SLOW)) for p in sorted(PAIRS)],
)
def test_the_block_design_is_whole(bundles, tmp_path, kind, name):
    folder = board(bundles(kind), name, output=tmp_path / "my board", build=False).folder
    design, interface = block_design(folder), hwgen.load(bundles(kind)).interface()
    assert [cell.kind for cell in design.cells.values()].count("axi_dma") == len(interface.streams)
    assert design.drivers["interrupt_lines/In0"].endswith(("/irq", "_introut"))

    def mhz(pin):
        return design.get("pins", design.drivers[f"accelerator/{pin}"]).mhz

    assert mhz("aclk") == 100
    assert [mhz(d.clock) for d in interface.domains] == [100 * d.ratio for d in interface.domains]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["array", "bus clock", "engine"])
def test_the_core_passes_lint(bundles, tmp_path, kind):
    lint(board(bundles(kind), "kv260", output=tmp_path, build=False).folder, bundles(kind), "board")


def test_a_build_gives_a_bitstream_and_its_handoff(bundles, tmp_path, stand_in, cli):
    arguments = (
        "board",
        bundles("pumped"),
        "--board",
        "Kria KV260",
        "-o",
        tmp_path / "out",
        "--json",
    )
    facts = cli(*arguments).json
    bitstream = tmp_path / "out" / facts["bitstream"]
    assert bitstream.exists()
    assert "gpio" in json.loads(bitstream.with_suffix(".hwh").read_text())["cells"]
    assert len(cli(*arguments, "--no-build").json["kept"]) == 4
    assert len(cli(*arguments, "--no-build", "--clock", 90).json["set_aside"]) == 4


def test_the_script_keeps_an_earlier_bitstream_with_its_handoff_and_reports(bundles, tmp_path):
    folder = board(bundles("array"), "kv260", output=tmp_path, build=False).folder
    top = next(folder.glob("*_board.v")).stem
    names = {f"{top}.bit", f"{top}.hwh", "timing.rpt"}
    for name in names:
        (folder / name).touch()
    (folder / "package.tcl").write_text("error stopped")
    with pytest.raises(TclError, match="stopped"):
        run_vivado(folder, "build.tcl")
    assert {path.name for path in (folder / "previous-1").iterdir()} == names


def test_no_bitstream_misses_timing(bundles, tmp_path, stand_in):
    stand_in.write_text(stand_in.read_text().replace(f" {SLACKS['setup']} ", "-1.000 "))
    with pytest.raises(CheckError, match="short of 100"):
        board(bundles("engine"), "pynq-z2", output=tmp_path / "out", clock=100)
    assert not list(tmp_path.rglob("*.bit"))


def test_missing_board_files_name_the_command_that_installs_them(bundles, tmp_path, monkeypatch):
    monkeypatch.delitem(usage.BOARD_PARTS, "tul.com.tw:pynq-z2:part0:1.0")
    folder = board(bundles("array"), "pynq-z2", output=tmp_path, build=False).folder
    with pytest.raises(TclError, match=r"xhub::install \[xhub::get_xitems \*pynq-z2\*\]"):
        block_design(folder)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("validate_bd_design", "validate_design", "no command"),
        ("-target_address_space", "-space", "no option"),
        ("ip:axi_dma", "ip:axi_dmac", "no core"),
        ("c_sg_length_width 26", "c_sg_length_width 27", "no c_sg_length_width of 27"),
        ("c_include_sg", "c_enable_sg", "no axi_dma parameter"),
        ("FCLK_RESET0_N", "pl_resetn0", "pins of processor named"),
        ("wire $reset control/aresetn", "", "nothing drives control/aresetn"),
        ("wire $clock gpio/", "wire processor/FCLK_CLK0 gpio/", "not synchronous"),
        (
            "c_m_axis_mm2s_tdata_width 32",
            "c_m_axis_mm2s_tdata_width 16",
            "differ in protocol or width",
        ),
        ("bus memory0/M00_AXI", "bus dma_s_axis_a/M_AXI_SG", "differ in protocol or width"),
        ("0x40010000", "0x40000000", "overlaps"),
        ("0x40010000", "0xa0010000", "cannot reach"),
        ("map dma_m_axis_c/Data_SG", "# ", "has no address"),
    ],
)
def test_the_stand_in_finds_mistakes(bundles, tmp_path, right, wrong, message):
    script = board(bundles("array"), "pynq-z2", output=tmp_path, build=False).folder / "system.tcl"
    script.write_text(script.read_text().replace(right, wrong))
    with pytest.raises(TclError, match=message):
        block_design(tmp_path)


def test_the_clock_is_held_to_the_processors_ports(tmp_path):
    bundle = hwgen.generate(hwgen.Systolic(rows=1, cols=1, part="kv260", clock=400), tmp_path)
    assert board(bundle, "kv260", build=False).report.facts["clock_mhz"] == 333
    with pytest.raises(InputError, match="10 to 333"):
        board(bundle, "kv260", clock=400)


def streams(count, bits=8):
    return tuple(StreamBus(f"y{n}", False, bits, "", "") for n in range(count))


@pytest.mark.parametrize(
    ("interface", "message"),
    [
        (Interface(streams(1, 1032)), "--stream-width 64"),
        (Interface(streams(MAX_STREAMS + 1)), "as an npu"),
        (Interface(registers=RegisterBus("control", 28)), "28 address bits"),
        (Interface(streams(1), domains=(Domain("link_clock"),)), "link_clock"),
    ],
)
def test_what_the_block_design_cannot_hold_is_refused(interface, message):
    with pytest.raises(InputError, match=message):
        System(interface, find_board("pynq-z2"), 100)


@pytest.mark.long
def test_a_port_wider_than_the_processors_is_reported(tmp_path, cli):
    bundle = hwgen.generate(hwgen.Gemm(rows=1, cols=1, bus_width=128), tmp_path)
    assert "--bus-width 64" in cli("board", bundle, "--board", "pynq-z2", "--no-build").out
