"""The layers on either side of a link, which give the schedule its timing."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil
from typing import Self

import numpy as np
from amaranth.hdl import Module

from hwgen.blocks.fifo import Fifo
from hwgen.blocks.streams import SkidBuffer
from hwgen.dataflow.hardware.layer import Layer, fifo_timing, input_fifo
from hwgen.dataflow.hardware.links import Carrier, RegisterSlice
from hwgen.dataflow.layer_timing import InputTiming, Timing
from hwgen.hdl.block import Instances, Submodules
from hwgen.hdl.stream import connect
from hwgen.parts import Fabric


@dataclass(frozen=True)
class LinkOutput(Carrier):
    """Holds the beats of a burst until the link takes them."""

    fabric: Fabric
    #: As `Traffic.period`.
    period: Fraction = field(repr=False)
    depth: int = 2

    @property
    def cycles(self) -> int:
        return ceil(self.source.beats * self.period)

    @property
    def _fifo(self) -> Fifo:
        return input_fifo(self.source, self.depth, self.fabric)

    def with_depths(self, depths: tuple[int, ...]) -> Self:
        return replace(self, depth=depths[0])

    def timing(self) -> Timing:
        times = (np.arange(self.source.beats) * float(self.period)).astype(int)
        return Timing(self.cycles, (fifo_timing(self._fifo, times),), times, 0)

    def submodules(self) -> Submodules:
        return {"fifo": self._fifo}

    def build(self, m: Module, io: Layer.Ports, inner: Instances) -> None:
        fifo = inner.one("fifo", Fifo.Ports)
        connect(m, io.i, fifo.i)
        connect(m, fifo.o, io.o)


@dataclass(frozen=True)
class LinkInput(RegisterSlice):
    """A skid buffer for a stream that comes from a link.

    To the schedule, the link before it is a buffer that a beat takes long to cross, and whose place
    is free again only when the credit is back. So that buffer's depth is the credits it needs.
    """

    #: The most cycles from the `LinkOutput` to here, and for a credit to return.
    outward: int = field(repr=False)
    back: int = field(repr=False)
    credits: int = field(default=2, repr=False)

    def with_depths(self, depths: tuple[int, ...]) -> Self:
        return replace(self, credits=depths[0])

    def timing(self) -> Timing:
        beats = np.arange(self.source.beats)
        link = InputTiming(beats, self.outward, beats, beats + 1, self.back)
        return Timing(len(beats), (link,), beats, SkidBuffer.LATENCY)
