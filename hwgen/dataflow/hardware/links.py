"""Layers that only carry frames: register slices and width converters."""

from dataclasses import dataclass, replace
from math import lcm
from typing import Self

import numpy as np
from amaranth.hdl import Cat, Module, Mux, Signal

from hwgen.blocks.fifo import Fifo
from hwgen.blocks.registers import named, resized
from hwgen.blocks.select import choice_cost, choose
from hwgen.blocks.streams import SkidBuffer
from hwgen.dataflow.hardware.layer import Layer, fifo_timing, input_fifo
from hwgen.dataflow.hardware.signals import count_cost, counter, pieces
from hwgen.dataflow.layer_timing import InputTiming, Timing
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.hdl.block import Instances, Submodules
from hwgen.hdl.stream import connect
from hwgen.numerics import ceil_div
from hwgen.parts import Fabric, Resources


@dataclass(frozen=True)
class Carrier(Layer):
    """A layer that changes no values."""

    source: StreamFormat
    sink: StreamFormat

    @property
    def in_formats(self) -> tuple[StreamFormat, ...]:
        return (self.source,)

    @property
    def out_format(self) -> StreamFormat:
        return self.sink


class RegisterSlice(Carrier):
    """A skid buffer. Its two ends may have different shapes, so it also does a reshape."""

    def timing(self) -> Timing:
        beats = np.arange(self.source.beats)
        return Timing(len(beats), (InputTiming(beats),), beats, SkidBuffer.LATENCY)

    def submodules(self) -> Submodules:
        return {"skid": SkidBuffer(self.source.width)}

    def build(self, m: Module, io: Layer.Ports, inner: Instances) -> None:
        skid = inner.one("skid", SkidBuffer.Ports)
        connect(m, io.i, skid.i)
        connect(m, skid.o, io.o)


def _last_narrow_beats(narrow: StreamFormat, wide: StreamFormat) -> np.ndarray:
    """For each wide beat of a frame, the last narrow beat that is part of it."""
    ratio = ceil_div(wide.lanes, narrow.lanes)
    within = np.minimum(np.arange(1, wide.folds + 1) * ratio, narrow.folds) - 1
    return np.add.outer(np.arange(narrow.pixels) * narrow.folds, within).ravel()


class Upsizer(Carrier):
    """A width converter that packs several beats into one."""

    @property
    def _ratio(self) -> int:
        return ceil_div(self.sink.lanes, self.source.lanes)

    @property
    def _is_even(self) -> bool:
        """Whether a pixel's narrow beats fill a whole number of wide ones."""
        return self.source.folds % self._ratio == 0

    def timing(self) -> Timing:
        beats = np.arange(self.source.beats)
        return Timing(
            len(beats), (InputTiming(beats),), _last_narrow_beats(self.source, self.sink), 1
        )

    def build(self, m: Module, io: Layer.Ports, inner: Instances) -> None:
        width = self.source.width
        held = Signal(self._ratio * width, reset_less=True)
        m.d.comb += [io.i.ready.eq(io.o.ready | ~io.o.valid), io.o.payload.eq(held)]
        i_transfer = named(m, io.i.valid & io.i.ready, "i_transfer")
        if self._is_even:
            _, fills = counter(m, self._ratio, i_transfer, "slot")
            with m.If(i_transfer):
                m.d.sync += held.eq(Cat(held[width:], io.i.payload))
        else:
            slots = Signal(self._ratio, init=1)
            fills = named(
                m, slots[-1] | counter(m, self.source.folds, i_transfer, "fold")[1], "fills"
            )
            with m.If(i_transfer):
                m.d.sync += slots.eq(Mux(fills, 1, slots << 1))
            for slot, piece in zip(slots, pieces(held, width), strict=True):
                with m.If(slot & io.i.ready):
                    m.d.sync += piece.eq(io.i.payload)
        with m.If(io.i.ready):
            m.d.sync += io.o.valid.eq(io.i.valid & fills)

    def own_cost(self) -> Resources:
        slots = Resources(lut=self._ratio + 2, ff=self._ratio) + count_cost(self.source.folds)
        control = count_cost(self._ratio) if self._is_even else slots
        return control + Resources(lut=3, ff=self._ratio * self.source.width + 1)


@dataclass(frozen=True)
class Downsizer(Carrier):
    """A width converter that queues wide beats in a FIFO, and cuts them into narrower ones."""

    fabric: Fabric
    depth: int = 4

    @property
    def _ratio(self) -> int:
        return ceil_div(self.source.lanes, self.sink.lanes)

    @property
    def _fifo(self) -> Fifo:
        return input_fifo(self.source, self.depth, self.fabric)

    @property
    def capacities(self) -> tuple[int, ...]:
        return (self._fifo.depth,)

    def with_depths(self, depths: tuple[int, ...]) -> Self:
        return replace(self, depth=depths[0])

    def timing(self) -> Timing:
        ends = _last_narrow_beats(self.sink, self.source)
        timing = fifo_timing(self._fifo, np.append(0, ends[:-1] + 1), ends)
        return Timing(self.sink.beats, (timing,), np.arange(self.sink.beats), 0)

    def submodules(self) -> Submodules:
        return {"fifo": self._fifo}

    def build(self, m: Module, io: Layer.Ports, inner: Instances) -> None:
        fifo = inner.one("fifo", Fifo.Ports)
        wide, width = fifo.o, self.sink.width
        slot = Signal(range(self._ratio))
        connect(m, io.i, fifo.i)
        o_transfer = named(m, io.o.valid & io.o.ready, "o_transfer")
        empties = slot == self._ratio - 1
        if self.sink.folds % self._ratio:
            empties |= counter(m, self.sink.folds, o_transfer, "fold")[1]
        with m.If(o_transfer):
            m.d.sync += slot.eq(Mux(wide.ready, 0, slot + 1))
        options = [resized(piece, width) for piece in pieces(wide.payload, width)]
        m.d.comb += [io.o.payload.eq(choose(slot, options)), io.o.valid.eq(wide.valid)]
        m.d.comb += wide.ready.eq(io.o.ready & empties)

    def own_cost(self) -> Resources:
        cost = count_cost(self._ratio) + choice_cost(self.sink.width, self._ratio, self.fabric)
        return cost + count_cost(self.sink.folds) * bool(self.sink.folds % self._ratio)


def width_converters(name: str, source: StreamFormat, lanes: int, fabric: Fabric) -> list[Layer]:
    """The layers, if any, that bring `source` to beats of `lanes` channels."""
    wide = source.with_lanes(min(lcm(source.lanes, lanes), source.channels))
    layers: list[Layer] = []
    if wide.lanes > source.lanes:
        layers.append(Upsizer(f"{name}_upsizer", source, wide))
    if wide.lanes > lanes:
        layers.append(Downsizer(f"{name}_downsizer", wide, source.with_lanes(lanes), fabric))
    return layers
