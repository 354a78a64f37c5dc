"""The generated PYNQ driver, on the Verilog of the packaged core and in its block design."""

import runpy
import subprocess
import sys
from contextlib import ExitStack
from itertools import chain, repeat
from unittest import mock

import numpy as np
import pytest

import hwgen
from hwgen.design import results_of
from hwgen.platforms.known import find_board
from hwgen.platforms.zynq.driver.accelerator import Driver
from hwgen.platforms.zynq.system import System
from testing.designs.small import SMALL
from testing.pynq import Board
from testing.pynq.hardware import Verilated

STREAMED = {
    "an array": ("pynq-z2", SMALL["systolic"]),
    "a pumped array, packed, with a bus clock": (
        "kv260",
        lambda: hwgen.Systolic(rows=2, cols=4, double_pump=True, stream_width=64, bus_clock=170),
    ),
    "a reloadable pipeline": ("zcu104", lambda: SMALL["cnn"]().replace(reloadable=True)),
    "a spiking core": ("pynq-z2", SMALL["snn"]),
    "a spiking core, packed": ("kv260", lambda: SMALL["snn"]().replace(stream_width=128)),
}


@pytest.fixture
def install(tmp_path, stand_in, monkeypatch):
    """Builds a design for a board. Gives the driver's file, and the simulated board."""
    with ExitStack() as running:

        def install(design, name):
            bundle = hwgen.generate(design, tmp_path / "my bundle")
            folder = hwgen.board(bundle, name).folder
            ports = System(design.interface(), find_board(name), 100, 100).ports
            board = Board(running.enter_context(Verilated(folder, ports)))
            monkeypatch.setitem(sys.modules, "pynq", board.module())
            monkeypatch.syspath_prepend(folder)
            running.callback(sys.modules.pop, f"{design.top}_host", None)
            return str(folder / f"{design.top}_pynq.py"), board

        yield install


@pytest.fixture
def two_outputs(tmp_path, monkeypatch):
    """The driver's class for a model with two outputs, in a folder with a whole and a bad input."""
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", x=np.array([7], "<i8"))
    (tmp_path / "damaged.npz").write_bytes(
        (tmp_path / "x.npz").read_bytes().replace(b"\n\7\0", b"\n\6\0")
    )

    class Accelerator(Driver):
        host_code = mock.Mock(**{"Accelerator.model.outputs": ["file", "y"]})
        layout = mock.Mock(has_model=True)

    return Accelerator


def accelerator_of(driver, **options):
    return runpy.run_path(driver)["Accelerator"](**options)


def check(result, design, inputs):
    expected = results_of(design, design.golden(design.accept(inputs)))
    named = result if isinstance(result, dict) else dict.fromkeys(expected, result)
    assert named.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(named[name], array, strict=True)


def interrupt(accelerator, inputs):
    """Press Ctrl-C while the hardware works."""
    presses = chain([KeyboardInterrupt], repeat(None))
    with mock.patch("time.sleep", side_effect=presses), pytest.raises(KeyboardInterrupt):
        accelerator.infer(inputs)


def test_the_driver_needs_only_numpy_and_explains_a_missing_bitstream(tmp_path):
    bundle = hwgen.generate(hwgen.Systolic(rows=1, cols=1, name="tile"), tmp_path / "my array")
    driver = hwgen.board(bundle, "kv260", build=False).folder / "tile_pynq.py"
    command = [sys.executable, "-X", "importtime", driver, "--benchmark", "1"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    *imports, message = finished.stderr.splitlines()
    assert not [line for line in imports if " hwgen" in line]
    assert message.endswith("tile_board.bit is missing. Vivado writes it: see README.md.")


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("x.npz", "x.npz", "would replace the input"),
        ("x.npz", "y.npy", "2 outputs"),
        ("x.npz", "y.txt", "must name a .npy or .npz"),
        ("x.npz", "none/y.npz", "none is not a folder"),
        ("damaged.npz", "y.npz", "no whole .npy or .npz"),
    ],
)
def test_bad_files_are_refused_before_the_board_is_touched(
    two_outputs, monkeypatch, source, output, message
):
    monkeypatch.setattr(sys, "argv", ["driver", "--input", source, "--output", output])
    with pytest.raises(SystemExit, match=message):
        two_outputs.main()


def test_an_output_may_have_the_name_of_an_argument_of_savez(two_outputs, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["driver", "--input", "x.npz", "--output", "y.npz"])
    monkeypatch.setattr(two_outputs, "__init__", lambda self: None)
    monkeypatch.setattr(two_outputs, "infer", lambda _, x: {"file": x["x"], "y": -x["x"]})
    two_outputs.main()
    assert {name: y.tolist() for name, y in np.load("y.npz").items()} == {"file": [7], "y": [-7]}


@pytest.mark.long
@pytest.mark.parametrize("kind", STREAMED)
def test_streams_give_the_golden_results(install, kind):
    name, design = STREAMED[kind][0], STREAMED[kind][1]()
    accelerator = accelerator_of(install(design, name)[0])
    for inputs in design.cases(np.random.default_rng(0)).values():
        check(accelerator.infer(inputs), design, inputs)
    accelerator.reset()
    check(accelerator.infer(**inputs), design, inputs)
    assert accelerator.benchmark(repeats=2).throughput > 0


@pytest.mark.long
def test_a_spiking_core_keeps_its_settings_through_a_reset(install):
    design = SMALL["snn"]()
    accelerator = accelerator_of(install(design, "pynq-z2")[0])
    inputs = {"x": np.ones((1, 9, 5), int), "weight": np.ones((6, 5), int)}
    inputs |= {"threshold": np.array(3), "refractory": np.array(2)}
    check(accelerator.infer(inputs), design, inputs)
    accelerator.reset()
    check(accelerator.infer(inputs["x"]), design, inputs)


@pytest.mark.long
def test_bad_input_a_fault_and_another_overlay(install):
    design = SMALL["systolic"]()
    driver, _ = install(design, "pynq-z2")
    accelerator, inputs = accelerator_of(driver), design.cases(np.random.default_rng(0))["random"]
    with pytest.raises(ValueError, match="needs a, b"):
        accelerator.infer(a=inputs["a"])

    job = accelerator.host.pack(**inputs)
    job.send["s_axis_b"][0] = job.send["s_axis_b"][0][:4]
    with (
        mock.patch.object(accelerator.host, "pack", return_value=job),
        pytest.raises(RuntimeError, match="raised `error`"),
    ):
        accelerator.infer(inputs)
    check(accelerator.infer(inputs), design, inputs)

    accelerator_of(driver)
    with pytest.raises(RuntimeError, match="another overlay"):
        accelerator.infer(inputs)


@pytest.mark.long
def test_an_engine(install):
    design, rng = hwgen.Gemm(rows=2, cols=2), np.random.default_rng(0)
    accelerator = accelerator_of(install(design, "pynq-z2")[0])
    interrupt(accelerator, design.random_operands(rng, 50, 50, 50))
    grouped = {"a": rng.integers(-128, 128, (2, 6, 5, 4)), "b": rng.integers(-9, 9, (3, 2, 2, 6))}
    grouped |= {"padding": np.array(1), "a_zero_point": np.array(-3), "stride": np.array([2, 1])}
    scaled = grouped | {"scale": rng.uniform(0.01, 0.05, 6), "table": rng.permutation(256) - 128}
    for inputs in (*design.cases(rng).values(), grouped, scaled):
        check(accelerator.infer(inputs), design, inputs)


@pytest.mark.long
@pytest.mark.parametrize(
    "family",
    [
        lambda model: hwgen.Cnn(model=model, part="kv260", cycles=20_000, stream_width=128),
        lambda model: hwgen.Npu(
            model=model, part="kv260", rows=4, cols=4, scratchpad=16, name="npu"
        ),
    ],
    ids=["cnn", "npu"],
)
def test_a_detector_from_the_command_line(install, corpus, tmp_path, monkeypatch, family):
    design = family(corpus / "exports" / "detector_two_heads.onnx")
    frames = corpus / "exports" / "detector_two_heads.in.npz"
    inputs = {name: x[:2] for name, x in np.load(frames).items()}
    np.savez(tmp_path / "in.npz", **inputs)
    driver, _ = install(design, "kv260")
    files = "--input", str(tmp_path / "in.npz"), "--output", str(tmp_path / "out.npz")
    monkeypatch.setattr(sys, "argv", [driver, *files])
    runpy.run_path(driver, run_name="__main__")
    check(dict(np.load(tmp_path / "out.npz")), design, inputs)

    accelerator = accelerator_of(driver)
    interrupt(accelerator, inputs)
    check(accelerator.infer(inputs), design, inputs)
