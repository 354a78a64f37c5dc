"""The base class of a pipeline's layers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from amaranth.hdl import Signal
from amaranth.lib.wiring import In, Out

from hwgen.blocks.fifo import Fifo
from hwgen.blocks.memory import LUT_RAM_DEPTH
from hwgen.dataflow.hardware.constants import Loadable, LoadPort, cheapest_storage
from hwgen.dataflow.layer_timing import InputTiming, Timing
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.hdl.record import ABSENT, Record
from hwgen.hdl.stream import Stream, stream
from hwgen.parts import Fabric


@dataclass(frozen=True)
class Layer(Loadable):
    """A stage of the pipeline, with one or more input streams and one output stream."""

    name: str

    class Ports(Record):
        i: Stream[Signal]
        #: An add's or a concatenation's further input streams, `i1`, `i2`, ..., of any widths.
        more: Record = ABSENT
        o: Stream[Signal]
        load: LoadPort = ABSENT

    @property
    def kind(self) -> str:
        return self.name

    @property
    def in_formats(self) -> tuple[StreamFormat, ...]:
        raise NotImplementedError

    @property
    def out_format(self) -> StreamFormat:
        raise NotImplementedError

    @property
    def cycles(self) -> int:
        """The initiation interval: the least number of cycles from one frame to the next."""
        return max(fmt.beats for fmt in (*self.in_formats, self.out_format))

    def timing(self) -> Timing:
        raise NotImplementedError

    def with_depths(self, depths: tuple[int, ...]) -> Self:
        """This layer with buffers of at least these depths, in beats, at its inputs."""
        return self

    @property
    def capacities(self) -> tuple[int, ...]:
        """How many beats the buffer at each input really holds."""
        return (0,) * len(self.in_formats)

    def ports(self) -> Ports:
        first, *others = (In(stream(fmt.width)) for fmt in self.in_formats)
        more = Record().extended({f"i{k}": port for k, port in enumerate(others, 1)})
        return self.Ports(
            i=first,
            more=Out(more.signature) if others else ABSENT,
            o=Out(stream(self.out_format.width)),
            load=self.load_port(),
        )

    def input_streams(self, io: Ports) -> list[Stream[Signal]]:
        """The input ports, in the order of `in_formats`."""
        return [io.i, *(getattr(io.more, f"i{k}") for k in range(1, len(self.in_formats)))]


def input_fifo(fmt: StreamFormat, depth: int, fabric: Fabric) -> Fifo:
    """A FIFO for `depth` beats, and for more where that costs nothing."""
    rounded = 1 << max(depth - 1, 1).bit_length()
    depth = rounded if rounded <= 16 * LUT_RAM_DEPTH else depth
    # The schedule needs the latency before the depth is known, so the storage cannot affect it.
    return Fifo(fmt.width, depth, fabric, cheapest_storage(fmt.width, depth, fabric), fabric.deep)


def fifo_timing(fifo: Fifo, first_use: np.ndarray, popped: np.ndarray | None = None) -> InputTiming:
    """The timing of an input FIFO whose beats are needed at `first_use` and read at `popped`."""
    return InputTiming(
        first_use,
        fifo.latency,
        first_use if popped is None else popped,
        np.arange(len(first_use)) + 1,
        1,
    )
