"""Both languages' host code against hwgen's own jobs, which `sim` checks on the Verilog."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import hwgen
from hwgen.design import results_of
from hwgen.interface import Reply, Transfer
from hwgen.model import graph as g
from hwgen.model import host
from hwgen.model.graph.operations import run
from hwgen.spiking.beats import TAG_LOW
from testing.designs import cnn, latency, ports, recurrent, snn, systolic
from testing.designs.small import SMALL
from testing.host_steps import CLOSE, EXACT
from testing.hosts import CHost, CHostError, beats_of, python_host
from testing.models.detectors import TfliteDetector
from testing.npu_runtime import step

KINDS = {
    kind.__name__.rpartition(".")[2]: kind
    for kind in (systolic, cnn, snn, ports, latency, recurrent)
}


def hosts(design, folder):
    for name, text in design.host_code().items():
        (folder / name).write_text(text)
    return python_host(folder, design.top).Accelerator(), CHost(folder, design.top, folder)


def same_packets(first, second):
    assert first.keys() == second.keys()
    for name, packets in first.items():
        assert [each.tobytes() for each in packets] == [each.tobytes() for each in second[name]]


def random_events(accelerator, steps, rng):
    rows, lengths, width = [], [], accelerator.streams["spikes"].row
    for _ in range(steps):
        events = [
            [each.number << TAG_LOW | index, rng.integers(1 << 32)][:width]
            for each in {each.number: each for each in accelerator.outputs}.values()
            for index in range(each.size)
            if not each.fires or rng.random() < 0.3
        ]
        rows += [*events, [0xFFFFFFFF] * width]
        lengths.append(len(events) + 1)
    return np.array(rows, np.uint32), lengths


def random_answer(design, accelerator, inputs, rng):
    """Packets that the hardware could send."""
    received, (*_, transfer) = (
        {},
        (x for x in design.core_job(inputs).steps if isinstance(x, Transfer)),
    )
    for member, expect in transfer.receive.items():
        stream, layout = accelerator.streams[member], design.stream_layouts()[member]
        if layout.framing == "marker":
            rows, lengths = random_events(accelerator, expect.packets, rng)
        else:
            rows = layout.element.random(rng, (expect.beats // layout.folds, layout.row))
            lengths = [len(rows) // expect.packets] * expect.packets
        packets = stream.pack(rows, lengths)
        has_header = stream.framing == "header"
        received[stream.name] = [packets[0][stream.beat_bytes :]] if has_header else packets
    return received


def check(design, inputs, folder, rng):
    accelerator, c = hosts(design, folder)
    accepted, buses = design.accept(inputs), design.interface().streams
    own = design.job(accepted)
    given = {"x": inputs["x"]} if design.family == "snn" else inputs
    job, (send, receive) = accelerator.pack(**given), c.pack(given)
    assert receive == job.receive
    (place,) = (index for index, step in enumerate(own.steps) if isinstance(step, Transfer))
    if design.family == "systolic" and design.sparsity:
        # The position beside a zero weight is free.
        assert [*map(len, send["s_axis_b"])] == [*map(len, job.send["s_axis_b"])]
        del send["s_axis_b"]
    same_packets(send, {name: job.send[name] for name in send})
    if design.stream_width or design.family == "cnn":
        beats = own.steps[place].send
        same_packets(
            job.send, {x.name: beats[x.member].packet_bytes() for x in buses if x.is_input}
        )

    received = random_answer(design, accelerator, accepted, rng)
    reply = Reply(beats={x.member: beats_of(received[x.name], x) for x in buses if not x.is_input})
    expected = results_of(design, own.decode([reply] * len(own.steps)))
    python = job.unpack(received)
    python = python.values() if isinstance(python, dict) else [python]
    for wanted, ours, theirs in zip(
        expected.values(), python, c.unpack(received).values(), strict=True
    ):
        np.testing.assert_array_equal(ours, wanted, strict=True)
        assert (theirs.shape, theirs.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(theirs, wanted, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 16))]
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_random_design(kind, seed, tmp_path):
    rng, width = np.random.default_rng(seed), [64, None, 128][seed % 3]
    design = KINDS[kind].random_design(seed)
    # test_verilog.py has the designs whose jobs read registers.
    while design.family == "npu" or (design.family == "snn" and design.network is None):
        design = KINDS[kind].random_design(seed := seed + 101)
    design = design.replace(stream_width=width)
    cases = design.cases(rng)
    inputs = cases.get("short sums" if width else "two rows") or next(iter(cases.values()))
    check(design, inputs, tmp_path, rng)


@pytest.mark.parametrize("width", [None, 32])
def test_a_tall_product_has_tiles_of_one_height(width, tmp_path):
    design, rng = hwgen.Systolic(rows=2, cols=3, stream_width=width), np.random.default_rng(0)
    # Without packing hwgen's own tiles differ in height, unless the rows divide evenly.
    height = 2 * design.array.depth + bool(width)
    check(design, design.random_operands(rng, height, 3, 4), tmp_path, rng)


def passing_on(x, **ports):
    """A design whose hardware is of no interest."""
    y = g.conv(x, np.eye(x.shape.channels, dtype=int)[:, None, None])
    outputs = [g.GraphOutput(name, y, tuple(tail)) for name, tail in ports.pop("tails").items()]
    return hwgen.Cnn(model=g.Graph(outputs=outputs, **ports), cycles=1000, stream_width=32)


@pytest.mark.parametrize("precision", ["float32", pytest.param("float64", marks=pytest.mark.long)])
def test_every_host_operation_equals_numpy(precision, tmp_path):
    start = step("cast", precision), step("divide", 4.0)
    tails = {name: (*start, *steps) for name, steps in (EXACT | CLOSE).items()}
    accelerator, c = hosts(passing_on(g.frames((5, 12, 3), "int8"), tails=tails), tmp_path)
    codes = np.random.default_rng(0).integers(-20, 21, (2, 5, 12, 3))
    (stream,) = (x for x in accelerator.streams.values() if x.name.startswith("m_"))
    received = {stream.name: stream.pack(codes.reshape(-1, 3), [60, 60])}
    c.pack({"x": codes})
    ours, theirs = accelerator.pack(codes).unpack(received), c.unpack(received)
    for name, tail in tails.items():
        wanted, tolerance = run(tail, codes), 2e-6 * (name in CLOSE)
        np.testing.assert_array_equal(ours[name], wanted, name, strict=True)
        np.testing.assert_allclose(theirs[name], wanted, tolerance, tolerance / 10, err_msg=name)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["cnn/tfc_w1a1.onnx", "cnn/dscnn_int8.tflite", "exports/detector_joined_heads.onnx"]
)
def test_a_real_model(corpus, name, tmp_path):
    design, rng = (
        hwgen.Cnn(model=corpus / name, cycles=10**6, stream_width=64),
        np.random.default_rng(0),
    )
    check(design, {"x": host.random_frames(design.graph, rng, 3)}, tmp_path, rng)


@pytest.mark.long
def test_where_c_cannot_run_a_step_it_gives_the_hardwares_integers(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "ssd.tflite").write_bytes(TfliteDetector(rng).ssd())
    design = hwgen.Cnn(model=tmp_path / "ssd.tflite", cycles=10**5)
    accelerator, c = hosts(design, tmp_path)
    inputs = {"x": host.random_frames(design.graph, rng, 2)}
    received, _ = random_answer(design, accelerator, inputs, rng), c.pack(inputs)
    heads = {name.removeprefix("integers of "): x for name, x in c.unpack(received).items()}
    assert heads.keys() == design.graph.hardware_outputs.keys()
    expected = host.finish_named(design.graph, heads)
    for name, y in accelerator.pack(**inputs).unpack(received).items():
        np.testing.assert_array_equal(y, expected[name], strict=True)


def test_a_models_names_stay_text(tmp_path):
    name, x = '"*/ ??/ \\ \'\'\' """ größe\n', g.frames((1, 1, 2), "int4")
    design = passing_on(x, inputs=[g.GraphInput(name, x)], tails={name: (), name * 2: ()})
    accelerator, c = hosts(design, tmp_path)
    assert [each[0] for each in c.inputs + c.outputs] == [name, name, name * 2]
    assert [*accelerator.model.inputs, *accelerator.model.outputs] == [name, name, name * 2]


def test_bad_inputs_and_packets_are_refused(tmp_path):
    design = hwgen.Systolic(rows=2, cols=2, activation="int4", sparsity="2:4", stream_width=32)
    accelerator, c = hosts(design, tmp_path)
    a, b = np.ones((3, 4), int), np.eye(4, dtype=int)
    for inputs, python, in_c in (
        ({"a": 8 * a, "b": b}, r"a\[0, 0\] is 8", "cannot hold"),
        ({"a": a, "b": b + 1}, "third non-zero", "third non-zero"),
        ({"a": a[:0], "b": b}, "Give M x K", "a size is zero"),
        ({"a": a}, "needs a, b", "missing"),
    ):
        with pytest.raises(ValueError, match=python):
            accelerator.pack(**inputs)
        with pytest.raises(CHostError, match=in_c):
            c.pack(inputs)
    job, _ = accelerator.pack(a=a, b=b), c.pack({"a": a, "b": b})
    short = {"m_axis_c": [np.zeros(job.receive["m_axis_c"][1] - 4, np.uint8)]}
    with pytest.raises(RuntimeError, match="not what the job gives"):
        job.unpack(short)
    with pytest.raises(CHostError, match="not those that the job gives"):
        c.unpack(short)


def only_python(design, folder):
    for name, content in design.attachments().items():
        (folder / name).write_bytes(content)
    (folder / f"{design.top}_host.py").write_text(design.host_code()[f"{design.top}_host.py"])
    return python_host(folder, design.top).Accelerator


def test_after_a_soft_reset_a_spiking_core_gets_its_registers_again(tmp_path):
    kind = only_python(SMALL["snn"]().replace(soft_reset=True), tmp_path)
    accelerator = kind(device := mock.Mock(**{"transfer.side_effect": TimeoutError}))
    with pytest.raises(TimeoutError):
        accelerator.infer(**accelerator.example(), refractory=3)
    device.write.reset_mock()
    accelerator.reset()
    first, *others = (call.args for call in device.write.call_args_list)
    assert first == (kind.reset_address, 1)
    assert (kind.settings["refractory"].address, 3) in others


def test_a_frame_on_an_npu_does_not_touch_the_buffer_of_its_image(tmp_path):
    """PYNQ 3.1 flushes a buffer whole, however little of it has changed."""
    model = g.Graph(g.dense(g.frames((2,), "int8"), [[1, 2]]))
    kind = only_python(hwgen.Npu(model=model, rows=4, cols=4, scratchpad=4), tmp_path)
    words = {"signature": kind.signature, "control": kind.fields["idle"]}
    words = {kind.registers[name]: word for name, word in words.items()}
    buffers = [mock.Mock(address=0) for _ in range(4)]
    for buffer in buffers:
        buffer.read.side_effect = lambda _, size: np.zeros(size, np.uint8)
    device = mock.Mock(**{"allocate.side_effect": buffers})
    device.read.side_effect = lambda address: words.get(address, kind.fields["ended"])
    accelerator = kind(device)
    (image,) = (buffer for buffer in buffers if buffer.write.called)
    accelerator.infer(np.ones((3, 2)))
    assert (image.write.call_count, image.read.call_count) == (1, 0)


@pytest.mark.parametrize("family", SMALL)
def test_python_needs_numpy_alone_and_the_headers_compile_as_cxx(family, tmp_path):
    design = SMALL[family]()
    files = design.host_code() | {
        k: x.decode() for k, x in design.attachments().items() if k[-2:] == ".h"
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    script = (
        f"import sys, numpy; before = set(sys.modules); import {design.top}_host as host\n"
        "host.Accelerator().example()\n"
        "new = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "print(*(x for x in new - sys.stdlib_module_names if x[0] != '_' and 'cython' not in x))"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert set(imported.split()) - {"numpy"} == {f"{design.top}_host"}
    source = "".join(f'#include "{name}"\n' for name in files if name.endswith(".h"))
    command = ["c++", "-xc++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-I.", "-"]
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
