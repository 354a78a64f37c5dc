"""Tiling matrices into an array's input beats, and assembling its output beats into a matrix."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hwgen.interface import Arrays, Beats, Deadline, Expect, Job, Reply, Transfer
from hwgen.numerics import ceil_div, pack_bits, unpack_bits
from hwgen.systolic.array import Array
from hwgen.systolic.driver import padded
from hwgen.systolic.output_stationary import OsArray
from hwgen.systolic.sparsity import compress
from hwgen.systolic.weight_stationary import WsArray
from hwgen.util.errors import CheckError, InputError
from hwgen.util.files import MAX_ARRAY_BYTES


@dataclass(frozen=True)
class _RowPanel:
    """The beats of some rows of `a`. They are sent again for each column panel of `b`."""

    beats: Beats
    result_rows: int


def _column_packets(matrix: np.ndarray, width: int, bits: int) -> Beats:
    """A packet for each `width` columns, with a beat for each row."""
    panels = padded(matrix, 1, width).reshape(len(matrix), -1, width).swapaxes(0, 1)
    return Beats.framed(pack_bits(panels.reshape(-1, width), bits), [len(matrix)] * len(panels))


def _row_panels(array: Array, a: np.ndarray) -> list[_RowPanel]:
    rows, bits = array.geometry.rows, array.geometry.activation.bits
    if isinstance(array, WsArray):
        # Panels of nearly equal height: a short last one would not hide the weight loads.
        lanes = array.geometry.row_lanes
        vectors = ceil_div(len(a), lanes)
        count = ceil_div(vectors, array.depth // lanes)
        panels = np.split(a, [vectors * index // count * lanes for index in range(1, count)])
        return [
            _RowPanel(_column_packets(panel, array.a_count, bits), len(panel)) for panel in panels
        ]
    step = array.a_count // rows
    blocks = padded(a, rows, step).reshape(-1, rows, ceil_div(a.shape[1], step), step)
    beats = blocks.swapaxes(1, 2).reshape(len(blocks), -1, array.a_count)
    return [_RowPanel(_column_packets(panel, array.a_count, bits), rows) for panel in beats]


def _weights(array: Array, b: np.ndarray) -> np.ndarray:
    """The elements of the `b` port, a row for each beat."""
    weight = array.geometry.weight
    if array.geometry.sparse:
        values, positions = compress(b)
        codes = weight.encode(values).astype(np.int32) & ((1 << weight.bits) - 1)
        codes |= positions.astype(np.int32) << weight.bits
    else:
        codes = weight.encode(b)
    return padded(codes, array.geometry.rows if isinstance(array, WsArray) else 1, 1)


def _joined(runs: list[Beats]) -> Beats:
    return Beats(np.concatenate([r.data for r in runs]), np.concatenate([r.last for r in runs]))


def _cycles(array: Array, send: dict[str, Beats]) -> int:
    """An upper bound on a job's cycles: all passes or tiles, plus the pipeline's latency."""

    def total(port: str, cycles: Callable[[int], int]) -> int:
        lengths = Counter(np.diff(np.flatnonzero(send[port].last), prepend=-1).tolist())
        return sum(cycles(length) * count for length, count in lengths.items())

    fill = array.geometry.rows + array.geometry.row_lanes + array.latency
    if isinstance(array, WsArray):
        return fill + total("a", array.pass_cycles)
    assert isinstance(array, OsArray)
    return fill + total("b", array.tile_cycles)


def _with_equal_panels(array: Array, a: np.ndarray) -> np.ndarray:
    """`a` with so many more rows of zeros that all its panels have one height."""
    if not isinstance(array, WsArray) or len(a) <= array.depth:
        return a
    return padded(a, ceil_div(len(a), array.depth) * array.geometry.row_lanes, 1)


def matmul_job(array: Array, a: np.ndarray, b: np.ndarray, *, equal_tiles: bool = False) -> Job:
    """The job for `a @ b`. Each row panel of `a` and column panel of `b` make one tile of C."""
    geometry, (m, _), (_, n) = array.geometry, a.shape, b.shape
    a = _with_equal_panels(array, a) if equal_tiles else a
    row_panels = _row_panels(array, geometry.activation.encode(a))
    tiles_across = ceil_div(n, geometry.cols)
    b_beats = _column_packets(_weights(array, b), geometry.cols, array.b_element.bits)
    size = sum(
        panel.beats.data.size * tiles_across + b_beats.data.size + 8 * n * panel.result_rows
        for panel in row_panels
    )
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"the job's beats take {size >> 30} GiB, over the limit of {MAX_ARRAY_BYTES >> 30}. "
            "Split the rows of a over several runs, or use --engine golden."
        )
    lengths = np.repeat([panel.result_rows for panel in row_panels], tiles_across)

    def decode(replies: Sequence[Reply]) -> Arrays:
        beats = replies[0].beats["c"]
        if not np.array_equal(np.flatnonzero(beats.last) + 1, lengths.cumsum()):
            raise CheckError("m_axis_c has tlast on the wrong beats")
        sums = unpack_bits(beats.data, geometry.cols, geometry.accumulator.code)
        tiles = np.split(sums, lengths.cumsum()[:-1])
        grid = [tiles[first : first + tiles_across] for first in range(0, len(tiles), tiles_across)]
        return {"c": geometry.accumulator.decode(np.block(grid)[:m, :n])}

    send = {
        "a": _joined([panel.beats for panel in row_panels for _ in range(tiles_across)]),
        "b": _joined([b_beats] * len(row_panels)),
    }
    receive = {"c": Expect(len(lengths), int(lengths.sum()))}
    # A late beat waits for the turn of its row in a shared cell, or of its partial sum.
    turns = geometry.row_lanes if isinstance(array, WsArray) else geometry.arithmetic.slots
    deadline = Deadline(partial(_cycles, array, send), delay_factor=turns)
    return Job([Transfer(send, receive)], decode, 2 * array.latency, deadline=deadline)
