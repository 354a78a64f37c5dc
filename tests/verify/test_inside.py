"""Simulation alone finds faults that no output shows."""

import re

import numpy as np
import pytest

import hwgen
from hwgen.bundle.bundle import Bundle
from hwgen.model import graph as g
from hwgen.spiking.network import Connection, Network, Population
from hwgen.verify.sim import READS, bench
from tests.verify.test_images import flip, stored


@pytest.fixture(autouse=True)
def stop_at_the_first_failure(monkeypatch):
    monkeypatch.setenv("COCOTB_MAX_FAILURES", "1")


def edit(folder, old, new):
    (path,) = folder.glob("*_blocks.v")
    text, count = re.subn(old, new, path.read_text())
    assert count
    path.write_text(text)
    return bench(Bundle.open(folder), 0, "icarus")


def test_the_weights_of_a_neuron_that_never_fires_are_checked(tmp_path):
    rng = np.random.default_rng(0)
    populations = [Population("dead", 4, threshold=1000), Population("out", 2, threshold=1000)]
    links = [
        Connection("input", "dead", -np.ones((4, 1))),
        Connection("dead", "out", rng.integers(1, 100, (2, 4))),
    ]
    network = Network(1, populations, links, arithmetic="integer")
    folder = hwgen.generate(hwgen.Snn(network=network, lanes=2, activation="uint1"), tmp_path)
    result = edit(folder, r"(weight_table words \([^;]*\.address\()word", r"\1word == 3 ? 4 : word")
    assert re.match(r"every source of spikes.*'out' neuron 0 sums to", result.failure)


def test_a_constant_weight_is_checked_before_a_threshold_hides_it(tmp_path):
    def generate(*weights):
        sums = g.conv(g.frames((1, 1, 2), "uint4"), np.reshape(weights, (1, 1, 1, 2)))
        graph = g.Graph(g.threshold(sums, [[1]]))
        design = hwgen.Cnn(model=graph, cycles=1, pin="dense1:arithmetic=constant")
        return hwgen.generate(design, tmp_path / str(weights))

    folder, wrong = generate(5, 3), generate(3, 5)
    (folder / "cnn_blocks.v").write_text((wrong / "cnn_blocks.v").read_text())
    failure = hwgen.sim(folder, simulator="icarus", seed=0).failure
    assert re.search("the result is right.*dense1 sums to", failure)


def test_a_table_entry_that_no_data_reaches_is_read(tmp_path):
    entries = np.random.default_rng(0).integers(0, 16, (1, 256))
    graph = g.Graph(g.table(g.frames((1, 1, 1), "uint8"), entries))
    folder = hwgen.generate(hwgen.Cnn(model=graph, cycles=1), tmp_path)
    result = edit(folder, r"words\[read_address\]", "words[read_address] ^ (read_address == 77)")
    assert [name for name, fault in result.faults.items() if fault] == [READS]
    assert "at address 77, expected" in result.failure
    assert result.report.facts["stored_words"] == {"total": 256, "read": 256}


def test_verilator_reads_every_word_of_a_deep_pipeline(tmp_path):
    weights = np.random.default_rng(0).integers(1, 8, (2, 1, 1, 2))
    sums = g.conv(g.frames((1, 1, 2), "uint4"), weights)
    # Random data seldom gives sums this small, so the bench must force most of the addresses.
    graph = g.Graph(g.threshold(sums, [np.arange(1, 16), np.arange(2, 17)]))
    design = hwgen.Cnn(model=graph, cycles=4, pin="dense1:weights=bram", pipelining="deep")
    result = bench(Bundle.open(hwgen.generate(design, tmp_path)), 0, "verilator")
    assert result.failure is None
    assert result.reads.checked == result.reads.stored


def test_stored_verilog_passes_and_a_changed_word_fails(tmp_path, cli):
    folder = stored("cnn", tmp_path)
    sound = cli("sim", folder, "--simulator", "icarus", "--json")
    assert (sound.status, sound.json["stored_words"]) == (0, {"total": 39, "read": 39})
    message = flip(folder / "tiny_rom_24x8.mem", 20)
    damaged = cli("sim", folder, "--simulator", "icarus")
    assert damaged.status == 1
    assert message in damaged.err


def test_a_default_is_read_before_the_host_overwrites_it(tmp_path):
    folder = stored("programmable", tmp_path)
    flip(folder / "snn_3x4_ram_3x17.mem", 2)
    # A stuck port ends the bench early.
    result = edit(folder, r"error <= 1'b0;", "error <= 1'b1;")
    assert re.search("decay.* at address 2, expected", result.faults[READS])
