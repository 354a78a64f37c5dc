"""`hwgen synth --liberty`, and the SDC."""

import json
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

import hwgen
from hwgen.asic.memories import find_memories, ideal_macros, module_texts
from hwgen.tools import opensta
from testing.cells import CLOCK_TO_Q_NS, FLOP_AREA, GATES, SETUP_NS, tiny_library
from testing.designs.small import SMALL
from testing.manual import ROOT


@pytest.fixture(scope="module")
def result(bundle, tiny, sta, tmp_path_factory):
    return hwgen.synth(bundle, liberty=tiny, output=tmp_path_factory.mktemp("out") / "net.v")


def _checked_by_opensta(sta, library, netlist, sdc, top, folder):
    shutil.copy(library, folder / "cells.lib")
    script = ["read_liberty cells.lib", f"read_verilog {netlist}", f"link_design {top}"]
    script += [f"read_sdc {sdc}", "check_setup -verbose", "report_worst_slack -digits 3"]
    (folder / "check.tcl").write_text("\n".join(script))
    command = [sta, "-no_init", "-no_splash", "-exit", folder / "check.tcl"]
    return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.STDOUT)


def test_gates_and_area_are_those_of_the_netlist(result):
    facts, text = result.report.facts, result.saved.read_text()
    cells = Counter(re.findall(r"^  (\w+) \S+ +\($", text, re.MULTILINE))
    (memory,) = facts["memories"]
    assert cells.pop(memory["module"]) == memory["instances"] == 1
    areas = {name: gate[0] for name, gate in GATES.items() if name != "banned"}
    areas["flop"] = FLOP_AREA
    assert (facts["gates"], facts["flip_flops"]) == (cells.total(), cells["flop"])
    assert facts["area_um2"] == sum(areas[name] * count for name, count in cells.items())
    assert facts["area_um2"] == facts["logic_area_um2"] + memory["area_um2"]
    assert memory["area_um2"] > memory["words"] * memory["width"] * FLOP_AREA
    assert "initial" not in text


def test_the_period_is_the_path_and_its_setup_time(result):
    steps = result.report.facts["critical_path"]["steps"]
    assert (steps[0]["cell"], steps[-1]["cell"]) == ("flop", "flop")
    assert steps[1]["delay_ns"] > CLOCK_TO_Q_NS
    total = sum(step["delay_ns"] for step in steps) + SETUP_NS
    assert result.period_ns == pytest.approx(total, abs=0.002)


def test_opensta_finds_nothing_unconstrained_in_the_sdc(result, bundle, tiny, sta, tmp_path):
    printed = _checked_by_opensta(sta, tiny, result.saved, bundle / "array.sdc", "array", tmp_path)
    slack = re.fullmatch(r"worst slack (?:max )?([\d.]+)\n", printed)
    assert slack, printed
    assert float(slack[1]) == pytest.approx(10 - result.period_ns, abs=0.002)


def test_other_units_and_files_give_the_same_figures(result, bundle, cli, tmp_path):
    for name, cells in ("a.lib", ["neg", "same"]), ("b.lib", [*list(GATES)[2:], "flop"]):
        (tmp_path / name).write_bytes(tiny_library(cells, ps=True, pf=True).encode())
    facts = cli("synth", bundle, "--liberty", "a.lib", "--liberty", "b.lib", "--json").json
    assert facts["period_ns"] == pytest.approx(result.period_ns, rel=0.02)
    assert not facts["notes"]
    assert facts["area_um2"] == pytest.approx(result.area_um2, rel=0.02)


def test_an_edited_sdc_counts_and_its_slips_are_reported(result, array, tiny, tmp_path):
    sdc = hwgen.generate(array, tmp_path) / "array.sdc"
    edits = "set_clock_uncertainty 0.5 [all_clocks]\nset_load 1 [get_ports errror]\n"
    sdc.write_text(sdc.read_text() + edits)
    facts = hwgen.synth(tmp_path, liberty=tiny).report.facts
    assert facts["period_ns"] == pytest.approx(result.period_ns + 0.5, abs=0.001)
    assert "errror" in facts["notes"][0]


def test_a_macro_is_listed_and_timed_but_not_counted(result, bundle, tiny):
    facts = hwgen.synth(bundle, liberty=tiny, macro_bits=0).report.facts
    (memory,) = facts["memories"]
    assert (memory["macro"], memory["area_um2"]) == (True, None)
    assert facts["macro_bits"] == memory["words"] * memory["width"]
    assert facts["area_um2"] == result.report.facts["logic_area_um2"]
    assert CLOCK_TO_Q_NS < facts["macro_paths"]["before_ns"] < facts["period_ns"]


@pytest.mark.long
def test_a_macro_from_a_library_counts_like_a_cell(result, array, tiny, tmp_path):
    blocks = hwgen.generate(array, tmp_path / "array") / "array_blocks.v"
    text = blocks.read_text()
    (memory,) = find_memories(text, 0)
    library = ideal_macros([replace(memory, name="sram")])
    library.each("cell")[0].attributes.append(("area", ": 1000"))
    sram = tmp_path / "sram.lib"
    sram.write_text("".join(library.lines()).replace('("0")', '("3")'))
    pins = ", ".join(f".{port.name}({port.name})" for port in memory.ports)
    wrapper = memory.black_box().replace("(* blackbox *)", "").replace(";", f";\nsram m ({pins});")
    blocks.write_text(text.replace(module_texts(text)[memory.name], wrapper))
    found = hwgen.synth(blocks.parent, liberty=[tiny, sram])
    logic = result.report.facts["logic_area_um2"]
    assert found.area_um2 == pytest.approx(logic + 1000, rel=0.02)
    assert found.period_ns > 3 > result.period_ns
    with pytest.raises(hwgen.InputError, match="does not say what sram does"):
        hwgen.sim(blocks.parent, liberty=[tiny, sram])


@pytest.mark.long
@pytest.mark.parametrize("clocks", [{"double_pump": True}, {"bus_clock": 170, "stream_width": 32}])
def test_every_clock_is_constrained(clocks, osu018, sta, tmp_path):
    numbers = {"activation": "int4", "weight": "int4", "accumulator": "int12"}
    design = hwgen.Systolic(rows=1, cols=4, name="array", **numbers, **clocks)
    bundle = hwgen.generate(design, tmp_path / "array")
    result = hwgen.synth(bundle, liberty=osu018, output=tmp_path / "net.v")
    printed = _checked_by_opensta(
        sta, osu018, result.saved, bundle / "array.sdc", "array", tmp_path
    )
    assert re.fullmatch(r"worst slack (?:max )?[\d.]+\n", printed)
    if design.double_pump:
        assert result.period_ns == pytest.approx(2 * result.timing.paths["aclk"].ns, abs=0.001)
    else:
        assert result.report.facts["clocks"].keys() == {"aclk", "bus_aclk"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tool", "vivado"], "Leave out --tool"),
        (["--macro-bits", "-1"], "at least 0"),
        (["--dont-use", "nand*"], "matches no cell"),
        (["--dont-use", "flop"], "no flip-flop"),
        (["--liberty", "none.lib"], "cannot read none.lib"),
        (["-o", "net.txt"], "Name a .v file"),
        (["-o", "{}/array.v"], "the bundle's own Verilog"),
    ],
)
def test_bad_flags_are_refused(flags, message, bundle, tiny, cli):
    outcome = cli("synth", bundle, "--liberty", tiny, *(flag.format(bundle) for flag in flags))
    assert outcome.status == 2
    assert message in outcome.err


def test_the_netlist_replaces_no_other_device_of_a_chain(tiny, tmp_path, cli):
    chain = shutil.copytree(ROOT / "tests/fixtures/format2/devices/bundle", tmp_path / "chain")
    outcome = cli("synth", chain, "--liberty", tiny, "--device", 1, "-o", chain / "tiny_device0.v")
    assert (outcome.status, "the bundle's own Verilog" in outcome.err) == (2, True)


def test_without_opensta_the_error_says_how_to_install_it(bundle, tiny, cli, monkeypatch):
    monkeypatch.setattr(opensta, "find", lambda: None)
    outcome = cli("synth", bundle, "--liberty", tiny)
    assert outcome.status == 3
    assert "apt install opensta" in outcome.err


def test_compare_takes_the_speed_and_the_area(result, tmp_path):
    design, path = SMALL["gemm"](), tmp_path / "cells.json"

    def compared(**options):
        found = hwgen.compare(design, gemm="8x8x8", against=["t4"], asic=path, **options)
        return found.report.facts["devices"]

    path.write_text(json.dumps(facts := result.report.facts))
    with pytest.raises(hwgen.InputError, match="for other hardware"):
        compared()
    same = {"design": design.summary(), "estimated": design.hardware.cost().as_dict()}
    path.write_text(json.dumps(facts | same | {"period_ns": 2.5, "area_um2": 70e6}))
    fpga, _, asic = compared()
    assert asic["inferences_per_s"] == pytest.approx(4 * fpga["inferences_per_s"])
    assert asic["price"] == 5 + 100 * 0.10
    assert compared(settings={"asic.price": 3})[-1]["price"] == 3
    path.write_text(json.dumps(facts | same | {"period_ns": 0}))
    with pytest.raises(hwgen.InputError, match="holds no figures"):
        compared()
