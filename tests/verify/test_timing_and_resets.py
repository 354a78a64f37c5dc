"""`sim` finds faults that cost only cycles, or that only a rare reset would show."""

from functools import partial

import numpy as np
import pytest

import hwgen
from hwgen.spiking.network import Connection, Network, Population
from hwgen.verify.checks import plan


@pytest.fixture
def failure(tmp_path, monkeypatch):
    """The bench's first failure, after edits to a design's blocks."""

    def run(design, edits):
        monkeypatch.setenv("COCOTB_MAX_FAILURES", "1")
        (path,) = hwgen.generate(design, tmp_path).glob("*_blocks.v")
        for old, new in edits.items():
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))
        return hwgen.sim(tmp_path, simulator="icarus", seed=1).failure

    return run


def spiking():
    """Its hidden neurons reach no output."""
    hidden = Population("hidden", 3, threshold=np.array([50, 60, 90]), bias=3, decay=0.5)
    links = [
        Connection("input", name, np.full((n, 2), 20)) for name, n in [("hidden", 3), ("y", 1)]
    ]
    populations = [hidden, Population("y", 1, threshold=30)]
    network = Network(2, populations, links, arithmetic="integer", outputs=["y"])
    return hwgen.Snn(network=network, lanes=1, activation="uint1")


def engine():
    return hwgen.Gemm(rows=2, cols=1, activation="int4", weight="int4", scratchpad=1)


DELAY = "reg [3:0] late; always @(posedge clk) late <= rst ? 0 : {late, done};"
LATE_BARRIER = {"reg  advance": f"{DELAY} reg advance", "advance <= done;": "advance <= late[3];"}
SLOW_FIFO = {"~same_address) & (o_ready | ~o_valid)": "~same_address) & (o_ready & ~o_valid)"}
SLOW_DRAIN = {"paused) & (segment_sent | segment_ready)": "paused) & segment_sent & segment_ready"}
long = partial(pytest.param, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("design", "edits", "message"),
    [
        (spiking, LATE_BARRIER, "should take at most"),
        (spiking, {"{2{row[2]}}": "{row[2], 1'b0}"}, "the voltage of 'hidden' neuron 0 is"),
        long(spiking, {"row[2], 1'b0}": "row[2], 1'b1}"}, "threshold of 'hidden' neuron 0 is 51"),
        long(spiking, SLOW_FIFO, "queue.fifo held a beat for 3 cycles"),
        long(engine, SLOW_DRAIN, "should take at most"),
        long(engine, {"busy_cycles_count + 32'd1": "busy_cycles_count"}, "its counter says 0"),
        long(engine, {"head[2:0] == tail[2:0]": "head[2:0] != tail[2:0]"}, "the design hangs"),
    ],
)
def test_a_fault_that_leaves_the_results_right(failure, design, edits, message):
    assert message in failure(design(), edits)


def test_a_lost_reset_shows_before_any_job_is_interrupted(failure):
    found = failure(hwgen.Systolic(rows=4, cols=1), {"      first_pass <= 1'b1;\n    end": "end"})
    assert found.startswith(("corner values", "one element", "two rows", "short sums"))


@pytest.mark.long
def test_a_float_array_may_lose_several_cycles_for_each_late_beat(failure):
    array = hwgen.Systolic(rows=4, cols=1, dataflow="os", activation="bf16", stream_width=32)
    assert failure(array, {}) is None


def test_each_check_of_traffic_has_its_own_data():
    checks = {check.name: check for check in plan(hwgen.Systolic(rows=4, cols=4), 0)}
    names = "random", "input gaps", "back-pressure", "reset in mid-job"
    assert len({checks[name].cases[0]["a"].tobytes() for name in names}) == len(names)
