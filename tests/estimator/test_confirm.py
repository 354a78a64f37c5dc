"""`explore --synth`, with the real Yosys, on a part so small that two arrays fit it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hwgen.tools import yosys
from hwgen.tools.locate import YOSYS, require
from hwgen.util.files import cache_folder

TINY = "[tiny]\nfabric = 'ECP5'\ntotal = { lut = 5000, dsp = 3, bram36 = 1 }"
WORDS = "explore systolic --rows 1 --mac dsp --activation int4 --weight int4 --accumulator int10"
SYNTH = *WORDS.split(), "--part", "tiny.toml", "--synth", "--json"


@pytest.fixture
def records(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", require(YOSYS).env["PATH"])
    monkeypatch.setenv("HWGEN_CACHE", str(tmp_path / "cache"))
    Path("tiny.toml").write_text(TINY)
    return lambda: sorted((cache_folder() / "synthesis").glob("*"))


def counted(outcome):
    assert outcome.status == 0, outcome.err
    return [point["measured"] and point["measured"]["dsp"] for point in outcome.json["points"]]


def test_a_run_that_breaks_resumes_and_a_finished_one_synthesizes_nothing(
    cli, records, monkeypatch
):
    real = yosys.synthesize

    def only(top):
        """The workers are forked, so they see this."""

        def synthesize(bundle, fabric):
            if not bundle.top.startswith(top):
                raise yosys.ToolError(f"refused {bundle.top}")
            return real(bundle, fabric)

        monkeypatch.setattr(yosys, "synthesize", synthesize)

    only("systolic_1x1")
    broken = cli(*SYNTH, "--jobs", 1)
    assert (broken.status, "refused systolic_1x2" in broken.err, len(records())) == (3, True, 1)
    only("systolic_1x2")
    assert counted(cli(*SYNTH))[:3] == [1, 2, None]
    only("nothing")
    for path in records():
        os.utime(path, (1, 1))
    assert counted(cli(*SYNTH, "--html", "page.html", "--csv", "curve.csv"))[:3] == [1, 2, None]
    assert [path.stat().st_mtime > 1 for path in records()] == [True, True]
    assert "Counted by Yosys" in Path("page.html").read_text()
    assert "measured_dsp" in Path("curve.csv").read_text()


def test_a_local_dask_cluster_does_the_synthesis(cli, records):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        outcome = cli(*SYNTH, "--scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count == 3, outcome.err
    assert counted(outcome)[:3] == [1, 2, None]
    assert len(records()) == 2


def test_workers_end_however_soon_they_are_stopped():
    script = """
from hwgen.estimator.confirm import _processes
for _ in range(50):
    with _processes(4) as workers:
        print(sum(workers(abs, [-1, 2, 3])))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], timeout=120).split() == [b"6"] * 50
    )
