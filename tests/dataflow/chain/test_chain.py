"""Chains of devices: their cuts, their estimates, their bundles, and the commands on them."""

import json

import numpy as np
import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib.crc.catalog import CRC32_ISCSI
from amaranth.sim import Simulator

import hwgen
from hwgen import Cnn, InputError
from hwgen.dataflow.chain import crc
from hwgen.dataflow.chain.cuts import crossings, in_order
from hwgen.dataflow.chain.link import Link, Traffic
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.numerics import IntFormat
from hwgen.parts import Resources
from testing.designs import recurrent
from testing.graphs import Grower, folded_at_random
from testing.vivado import run_vivado
from tests.dataflow.chain.models import frames_for, residual
from tests.dataflow.chain.rig import Rig

SMALL_PART = {"id": "small", "fabric": "7-series", "total": {"lut": 5500, "dsp": 0, "bram36": 20}}


def reference_crc(bits, words, initial=crc.INITIAL):
    """Amaranth's own software CRC, with CRC-32C's polynomial and the highest bit first."""
    plain = {"reflect_input": False, "reflect_output": False, "xor_output": 0}
    kind = type(CRC32_ISCSI)(
        crc_width=32, polynomial=CRC32_ISCSI.polynomial, initial_crc=initial, **plain
    )
    return kind(bits).compute(words)


@pytest.mark.parametrize("bits", [24, 56, 248])
def test_the_crc_is_castagnolis(bits):
    m, state, data, result = Module(), Signal(32, init=crc.INITIAL), Signal(bits), Signal(32)
    m.d.comb += result.eq(crc.advanced(m, state, data, "mixed"))
    word = int.from_bytes(np.random.default_rng(bits).bytes(bits // 8))

    async def bench(ctx):
        ctx.set(data, word)
        assert ctx.get(result) == reference_crc(bits, [word])

    simulator = Simulator(m)
    simulator.add_testbench(bench)
    simulator.run()


@pytest.mark.parametrize("bits", [24, 56, 120])
def test_the_checks_after_a_word_show_every_difference_of_the_crc(bits):
    """They are linear in the difference, so those of its 32 bits must be independent."""
    basis, count = [], crc.words_to_detect(bits)
    for bit in range(32):
        checks = [reference_crc(bits, [0] * n, 1 << bit) >> 24 for n in range(1, count + 1)]
        vector = int.from_bytes(bytes(checks))
        for other in basis:
            vector = min(vector, vector ^ other)
        basis.append(vector)
    assert all(basis)


def test_streams_share_a_link_by_their_needs():
    formats = tuple(StreamFormat(IntFormat(8), pixels, 4, 4) for pixels in (9000, 1000))
    traffic = Traffic(Link(64, 1, 64), formats)
    assert [traffic.slots.count(stream) for stream in (0, 1)] == [9, 1]
    assert traffic.interval == pytest.approx(10_000 * 33 / 32, rel=0.002)


def test_the_estimate_plans_the_chain_that_is_built():
    one = Cnn(model=residual(shape=(4, 4, 16), sizes=[3] * 6), part=SMALL_PART, cycles=192)
    planned = hwgen.estimate(one)
    assert not planned.fits
    assert "in a chain: --devices 2 --cycles 192." in planned.conclusion
    facts = hwgen.estimate(one.replace(devices=2)).report.facts
    assert facts["fits"]
    assert [device["fits"] for device in facts["devices"]] == [True, True]
    for key in "pieces", "cuts":
        assert facts[key] == planned.report.facts[key]
    assert [x["resources"] for x in facts["pieces"]] == [x["resources"] for x in facts["devices"]]
    assert facts["cycles"]["interval"] == one.plan.interval
    assert not facts["link_limited"]


def test_no_chain_is_planned_around_a_layer_that_no_device_holds():
    one = Cnn(model=residual(shape=(4, 4, 48), sizes=[3] * 2), part=SMALL_PART, cycles=48)
    with pytest.raises(InputError, match="one small cannot hold"):
        one.over(4)
    assert "No partitioning helps" in hwgen.estimate(one).conclusion


def test_the_estimate_says_when_a_link_is_too_slow():
    design = Cnn(model=residual(), devices=4, cycles=9, link_width=32, link_clock=50)
    fit = hwgen.estimate(design)
    assert fit.report.facts["link_limited"]
    assert design.plan.interval > 9
    assert "lacks the bandwidth" in fit.faults[0]
    assert not design.replace(link_width=128, link_clock=250).bottleneck()


@pytest.mark.long
def test_the_estimate_says_when_a_link_clock_is_out_of_reach():
    design = Cnn(model=residual(), devices=2, cycles=36)
    assert not hwgen.estimate(design).faults
    assert "link clock of 900 MHz" in hwgen.estimate(design.replace(link_clock=900)).faults[0]


@pytest.mark.long
def test_a_loop_is_never_cut():
    design = recurrent.random_design(0)
    groups = in_order(design.plan)
    design = design.replace(devices=min(len(crossings(groups)) + 1, 16))
    for loop in design.graph.loops:
        assert (
            len({design.plan.device(x) for x in design.plan.foldings if x.node in loop.nodes}) == 1
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 5}, "layers for only 4"),
        ({"devices": 17}, "at most 16"),
        ({"devices": 2, "reloadable": True}, "reloadable needs one device"),
        ({"devices": 2, "latency": 9}, "on one device"),
        ({"devices": 2, "link_width": 72}, "multiple of 16"),
    ],
)
def test_what_cannot_be_a_chain_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Cnn(model=residual(), **options).hardware  # noqa: B018


@pytest.mark.parametrize("change", [{"link_delay": 400}, {"link_clock": 40}])
def test_devices_that_were_generated_for_other_links_do_not_greet_each_other(change):
    """Their credits count to another limit, or their words hold other lanes."""
    design = Cnn(model=residual(shape=(8, 8, 4)), devices=2, cycles=256)
    ours, theirs = (
        x.device_designs()[0].block.downstream for x in (design, design.replace(**change))
    )
    assert ours.channels != theirs.channels
    assert ours.identity != theirs.identity


def test_one_device_is_no_chain():
    assert type(Cnn(model=residual(), devices="1")) is Cnn
    assert type(Cnn(model=residual(), devices=2).replace(devices=1)) is Cnn


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    design = Cnn(model=residual(), name="net", devices=3, cycles=36, link_delay=4)
    return hwgen.generate(design, tmp_path_factory.mktemp("chain") / "a bundle")


def test_each_device_has_its_own_sources_and_script(bundle, tmp_path):
    manifest = json.loads((bundle / "manifest.json").read_text())
    tops = [device["top"] for device in manifest["devices"]]
    assert tops == ["net_device0", "net_device1", "net_device2"]
    assert not (bundle / "net.tcl").exists()
    middle = manifest["devices"][1]
    assert (bundle / "net_device1.f").read_text().split() == middle["sources"]
    ports = {port["name"] for port in middle["ports"]}
    assert {"link0_rx_tvalid", "link1_tx_tready"} <= ports
    assert "link0_rx_tready" not in ports
    for name in "utilization.rpt", "timing.rpt":
        (tmp_path / name).touch()
    session = run_vivado(tmp_path, bundle / "net_device1.tcl", "synthesis", reports=tmp_path)
    assert session.called("synth_design")[0].options["top"] == "net_device1"
    assert "link1_clk -period 6.400" in (bundle / "net_device1.xdc").read_text()


def test_commands_for_one_device_refuse_a_chain(bundle, cli):
    for words, message in [
        (("board", bundle, "--board", "arty-a7-100"), "no board's top has transceivers"),
        (("synth", bundle, "--report", "x.rpt"), "Add --device, from 0 to 2"),
        (("synth", bundle, "--device", 3), "has devices 0 to 2"),
        (("compare", bundle), "Leave out --devices"),
    ]:
        outcome = cli(*words)
        assert outcome.status == 2
        assert message in outcome.err


@pytest.mark.long
@pytest.mark.parametrize("power_up", [False, True])
def test_the_bench_passes_and_damages_words(bundle, power_up):
    result = hwgen.sim(bundle, simulator="icarus", seed=2, random_power_up=power_up)
    assert result.failure is None
    assert "a lost word on link 1" in result.faults


@pytest.mark.long
def test_the_netlist_passes_all_but_the_checks_that_need_the_link_models(bundle, tmp_path):
    folder = hwgen.generate(hwgen.load(bundle).replace(devices=2), tmp_path)
    result = hwgen.sim(folder, simulator="icarus", seed=1, netlist=True)
    assert result.failure is None
    assert "random frames" in result.faults
    assert "a lost word on link 0" not in result.faults


@pytest.mark.long
def test_the_first_and_last_device_pack_their_streams(bundle, tmp_path):
    design = hwgen.load(bundle).replace(devices=2, stream_width=32, pipelining="deep")
    assert (
        sum(design.breakdown().values(), Resources()).as_dict() == design.hardware.cost().as_dict()
    )
    result = hwgen.sim(hwgen.generate(design, tmp_path), simulator="icarus", seed=3)
    assert result.failure is None
    assert result.reads.checked


@pytest.mark.long
def test_the_bench_finds_a_device_that_ignores_the_crc(bundle, tmp_path):
    folder = hwgen.generate(hwgen.load(bundle).replace(devices=2), tmp_path / "broken")
    for source in folder.glob("net_device?_blocks.v"):
        head, _, tail = source.read_text().partition("assign agrees = ")
        source.write_text(f"{head}assign agrees = 1'b1;{tail.partition(';')[2]}")
    faults = hwgen.sim(folder, simulator="icarus", seed=2).faults
    assert "error did not rise" in faults["a lost word on link 0"]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_a_cut_after_every_layer_never_deadlocks(tmp_path, seed):
    grower = Grower(seed)
    kinds = grower.residual, grower.concat, grower.product
    graph = hwgen.dataflow.graph.Graph(kinds[seed % 3](grower.input))
    one = folded_at_random(graph, seed, (1, 2, 5), ("xc7a100t",))
    design = one.replace(devices=len(one.plan.foldings), link_delay=6)
    rig = Rig(design, frames_for(graph, 6), tmp_path)
    outcome = rig.run(40_000)
    assert outcome.frames == 6
    assert outcome.interval <= design.plan.interval + 5
    assert outcome.latency <= design.plan.busy_latency
    assert rig.run(200_000, stalls=70, device1_period=170, down0_pauses=2).frames == 6
