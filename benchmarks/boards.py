"""Routed clock rates on an ECP5, real designs through the serial link, and the cards' movers."""

import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

import hwgen
from benchmarks.common import Figure, generated, main
from hwgen.hdl.verilog import verilog_files
from hwgen.parts.fabrics import SERIES7
from hwgen.platforms.vitis.movers import ReadMover, WriteMover
from hwgen.tools import yosys
from testing import serial_rig

ROOT = Path(__file__).parent.parent
#: The slowest speed grade of the 85F.
BOARD, PART = "ulx3s-85f", "LFE5U-85F"


def _array() -> hwgen.Design:
    return hwgen.Systolic(rows=8, cols=8, part=PART)


def _cnn() -> hwgen.Design:
    return hwgen.load(ROOT / "boards" / BOARD)


def _core() -> hwgen.Design:
    return hwgen.Snn(neurons=256, axons=256, weight="int4", state="int16", part=PART)


def _routed(name: str, design: hwgen.Design) -> Iterator[Figure]:
    with generated(design) as bundle:
        facts = hwgen.board(bundle, BOARD).report.facts
    yield Figure(f"{name} on the {BOARD}: routed MHz", facts["fmax_mhz"], at_least=100)
    yield Figure(f"{name} on the {BOARD}: clock MHz", facts["clock_mhz"], at_least=100)
    yield Figure(f"{name} on the {BOARD}: LUT4s with the link", facts["resources"]["lut"])


def array_rate() -> Iterator[Figure]:
    yield from _routed("8x8 int8 array", _array())


def cnn_rate() -> Iterator[Figure]:
    yield from _routed("example CNN", _cnn())


def core_rate() -> Iterator[Figure]:
    yield from _routed("256-neuron core", _core())


def through_the_link() -> Iterator[Figure]:
    """`run` raises unless the board's outputs equal the golden model's."""
    designs = {
        "8x8 int8 array": _array(),
        "reloadable example CNN": _cnn().replace(reloadable=True),
        "256-neuron core": _core(),
    }
    for name, design in designs.items():
        inputs = next(iter(design.cases(np.random.default_rng(0)).values()))
        with (
            generated(design) as bundle,
            serial_rig.running_board(*serial_rig.compile_board(bundle)) as cable,
            hwgen.Runtime(bundle, port=cable.port, baud=serial_rig.BAUD, timeout=5) as runtime,
        ):
            cable.to_board = cable.to_host = lambda number, octet: [octet ^ (number == 150)]
            runtime.run(inputs)
            yield Figure(f"{name}: requests repeated for two flipped bits", runtime.retries, 2, 1)
            yield Figure(f"{name}: bytes on the line", cable.sent + cable.received)


def movers() -> Iterator[Figure]:
    for (size, has_keep), kind in product([(4, False), (64, True)], [ReadMover, WriteMover]):
        files = verilog_files(kind(size, has_keep, SERIES7), "mover")
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            used = yosys.synthesize_files(Path(folder), list(files), "mover", SERIES7).resources
        for resource in "lut", "ff", "bram36":
            yield Figure(f"{kind.__name__}, {8 * size}-bit beats: {resource}", used[resource])


if __name__ == "__main__":
    main(array_rate, cnn_rate, core_rate, through_the_link, movers)
