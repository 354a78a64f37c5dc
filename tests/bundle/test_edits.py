"""An estimate of a bundle warns when its design file no longer matches its Verilog."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hwgen
from hwgen.bundle.bundle import Bundle
from hwgen.bundle.edits import explained
from tests.conftest import ROOT


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def bundle(tmp_path):
    return hwgen.generate(hwgen.Systolic(rows=2, cols=2, name="a"), tmp_path / "a")


def test_an_option_that_keeps_the_ports_is_named(cli, bundle):
    edit(bundle / "design.toml", "clock = 100.0", "clock = 50")
    for source in bundle, bundle / "design.toml":
        assert cli("estimate", source, "--json").json["differences"] == [
            "clock is 50.0 in design.toml, but was 100.0 for the Verilog."
        ]
    assert "Verilog is not this design" in cli("estimate", bundle).out
    assert hwgen.estimate(bundle).report.facts["matches_verilog"] is False
    assert cli("generate", bundle, "-o", bundle).status == 0
    assert hwgen.estimate(bundle).report.facts["matches_verilog"] is True


def test_edited_verilog_is_named(bundle):
    edit(bundle / "a.v", "endmodule", "wire mine;\nendmodule")
    assert hwgen.estimate(bundle).report.facts["differences"] == ["a.v was changed or removed."]


@pytest.mark.parametrize(("fixture", "content"), [("ports", '{"seal": "0"}'), ("real", None)])
def test_damaged_choices_are_named_until_the_bundle_is_generated_again(cli, fixture, content):
    shutil.copytree(ROOT / "tests/fixtures/format2" / fixture, ".", dirs_exist_ok=True)
    run = "run", "bundle", "-i", "inputs.npz", "--engine", "golden", "--json"
    assert cli(*run).json["differences"] == []
    path = Path("bundle/choices.json")
    path.unlink() if content is None else path.write_text(content)
    assert cli(*run).json["differences"] == ["choices.json was changed or removed."]
    assert explained("Wrong.", Bundle.open("bundle")).startswith("choices.json was changed")
    assert cli("generate", "bundle", "-o", "bundle").status == 0
    assert cli(*run).json["differences"] == []


def test_spelling_line_endings_and_flags_are_no_edits(cli, bundle):
    edit(bundle / "design.toml", "rows = 2", "# two will do\nROWS = 2")
    edit(bundle / "a.v", "\n", "\r\n")
    assert cli("estimate", bundle, "--part", "u250", "--json").json["matches_verilog"] is True


def test_a_manifest_without_options_still_tells(tmp_path):
    old = shutil.copytree(ROOT / "tests/fixtures/format1/systolic/bundle", tmp_path / "old")
    assert hwgen.estimate(old).report.facts["matches_verilog"] is True
    edit(old / "design.toml", "rows = ", "rows = 1")
    assert "other ports" in hwgen.estimate(old).report.facts["differences"][0]


def test_run_and_board_warn_too(cli, bundle):
    edit(bundle / "design.toml", "clock = 100.0", "clock = 50")
    np.savez("x.npz", a=np.ones((2, 2)), b=np.ones((2, 2)))
    for command in ("run", "-i", "x.npz", "--engine", "golden"), ("board", "-b", "u50"):
        assert cli(*command, bundle, "--json").json["matches_verilog"] is False
