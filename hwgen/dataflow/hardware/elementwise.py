"""Elementwise units: pipelines that accept a beat in every cycle and never stall.

The bench finds these units in stored bundles by their module and instance names, so the names of
the classes and of their submodules cannot change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib.data import View
from amaranth.lib.wiring import In, Out

from hwgen.blocks.multiply import MultiplyAdd, hidden_zero, is_constant
from hwgen.blocks.registers import delayed, line_cost, resized
from hwgen.blocks.requantize import Requantize
from hwgen.dataflow.hardware.constants import Constants, Loadable, LoadPort
from hwgen.dataflow.hardware.signals import count_cost, counter, elements, packed, vector
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.hdl.block import Instances, Submodules
from hwgen.hdl.record import ABSENT, Record
from hwgen.numerics import IntFormat
from hwgen.parts import Fabric, Resources


@dataclass(frozen=True, eq=False)
class ElementwiseUnit(Loadable):
    """Maps each lane of a beat in the format `fmt` to a value in the format `result`."""

    fmt: StreamFormat
    result: IntFormat
    fabric: Fabric

    class Ports(Record):
        #: High with each beat. The unit only counts these, to know which channels `i` holds.
        valid: Signal
        i: View
        #: `latency` cycles after `i`.
        o: View
        load: LoadPort = ABSENT

    @property
    def latency(self) -> int:
        raise NotImplementedError

    @property
    def wait(self) -> int:
        """The cycles by which `i` is delayed while its constants are read."""
        return 0

    def wait_cost(self, counted: int) -> Resources:
        """The cost of `wait`, after `counted` plain registers. `own_cost` leaves it out."""
        if self.fabric.deep:
            return Resources(ff=self.fmt.width * self.wait)
        return line_cost(self.fmt.width, self.wait, self.fabric, counted)

    @property
    def constant_lanes(self) -> set[int]:
        """The lanes whose result never depends on their input."""
        return set()

    def ports(self) -> Ports:
        return self.Ports(
            valid=In(1),
            i=In(vector(self.fmt.element, self.fmt.lanes)),
            o=Out(vector(self.result, self.fmt.lanes)),
            load=self.load_port(),
        )


def chain_units(
    m: Module,
    units: Sequence[ElementwiseUnit],
    ports: Sequence[ElementwiseUnit.Ports],
    valid: Value,
    beat: Value,
) -> tuple[Value, Value]:
    """Connects the units in series, and returns `valid` and `beat` as they leave the last."""
    for unit, io in zip(units, ports, strict=True):
        m.d.comb += [io.valid.eq(valid), io.i.eq(beat)]
        valid, beat = delayed(m, valid, "unit_valid", unit.latency, reset=True), Value.cast(io.o)
    return valid, beat


def chain_cost(units: Sequence[ElementwiseUnit], *, from_plain_register: bool = True) -> Resources:
    """The cost of `chain_units`, and each unit's `wait_cost`, which depends on what drives it."""
    waits = (unit.wait_cost(from_plain_register or k > 0) for k, unit in enumerate(units))
    return sum(waits, Resources(ff=sum(unit.latency for unit in units)))


@dataclass(frozen=True, eq=False)
class _WithConstants(ElementwiseUnit):
    """A unit whose constants have a row for each beat of a pixel, or one for all."""

    constants: Constants = field(repr=False)

    @property
    def wait(self) -> int:
        return self.constants.latency

    @property
    def _feeds_dsp(self) -> bool:
        return False

    def _address(self, m: Module, io: ElementwiseUnit.Ports) -> Value:
        return counter(m, self.constants.depth, io.valid, "fold")[0]

    def _aligned(
        self, m: Module, io: ElementwiseUnit.Ports, constants: Constants.Ports
    ) -> list[Value]:
        """Addresses the constants, and returns the lanes of `i`, delayed to arrive with them."""
        m.d.comb += constants.address.eq(self._address(m, io))
        is_urgent = self.fabric.deep and not self._feeds_dsp
        beat = delayed(m, Value.cast(io.i), "beat", self.wait, ends_in_flop=is_urgent)
        return elements(beat, self.fmt.element)

    def submodules(self) -> Submodules:
        return {"constants": self.constants}

    def own_cost(self) -> Resources:
        return count_cost(self.constants.depth) * bool(self.wait)


class Bias(_WithConstants):
    """Adds each channel's bias."""

    @property
    def latency(self) -> int:
        return self.constants.latency + 1

    def build(self, m: Module, io: ElementwiseUnit.Ports, inner: Instances) -> None:
        constants = inner.one("constants", Constants.Ports)
        pairs = zip(self._aligned(m, io, constants), constants.bias, strict=True)
        m.d.comb += io.o.eq(delayed(m, packed((x + bias for x, bias in pairs), self.result), "sum"))

    def own_cost(self) -> Resources:
        bits = self.fmt.lanes * self.result.bits
        return super().own_cost() + Resources(
            lut=bits if self.constants.latency else bits / 2, ff=bits
        )


@dataclass(frozen=True, eq=False)
class Gain(_WithConstants):
    """Multiplies by a factor for each pixel, or one for all."""

    product: MultiplyAdd = field(repr=False)

    @property
    def latency(self) -> int:
        return self.constants.latency + self.product.latency

    @property
    def _feeds_dsp(self) -> bool:
        return self.product.uses_dsp

    def wait_cost(self, counted: int) -> Resources:
        return self.product.wait_cost(self.wait, counted) * self.fmt.lanes

    def submodules(self) -> Submodules:
        return {"constants": self.constants, "lane": [self.product] * self.fmt.lanes}

    def _address(self, m: Module, io: ElementwiseUnit.Ports) -> Value:
        _, ends = counter(m, self.fmt.folds if self.constants.depth > 1 else 1, io.valid, "fold")
        return counter(m, self.constants.depth, io.valid & ends, "pixel")[0]

    def build(self, m: Module, io: ElementwiseUnit.Ports, inner: Instances) -> None:
        constants = inner.one("constants", Constants.Ports)
        lanes = inner.each("lane", MultiplyAdd.Ports)
        for x, lane in zip(self._aligned(m, io, constants), lanes, strict=True):
            m.d.comb += lane.x.eq(x)
            if not is_constant(self.product.factor):
                m.d.comb += lane.factor.eq(constants.factor[0])
        m.d.comb += io.o.eq(packed((lane.o for lane in lanes), self.result))


@dataclass(frozen=True, eq=False)
class Scale(_WithConstants):
    """Requantizes each channel."""

    requantizer: Requantize = field(repr=False)

    @property
    def latency(self) -> int:
        return self.constants.latency + self.requantizer.latency

    @property
    def _feeds_dsp(self) -> bool:
        return self.requantizer.product.uses_dsp

    def wait_cost(self, counted: int) -> Resources:
        return self.requantizer.product.wait_cost(self.wait, counted) * self.fmt.lanes

    @cached_property
    def _multiplier_bits(self) -> list[int]:
        """For each lane, the bits of its multiplier that are ever set."""
        if self.constants.writable or "multiplier" not in self.constants.fields:
            return []
        bits = np.bitwise_or.reduce(self.constants.fields["multiplier"][1])
        return np.resize(bits, self.fmt.lanes).tolist()

    @property
    def constant_lanes(self) -> set[int]:
        return {lane for lane, bits in enumerate(self._multiplier_bits) if not bits}

    def submodules(self) -> Submodules:
        return {"constants": self.constants, "lane": [self.requantizer] * self.fmt.lanes}

    def build(self, m: Module, io: ElementwiseUnit.Ports, inner: Instances) -> None:
        constants = inner.one("constants", Constants.Ports)
        lanes = inner.each("lane", Requantize.Ports)
        names = [n for n in self.constants.fields if n in self.requantizer.signature().members]
        for index, (x, lane) in enumerate(zip(self._aligned(m, io, constants), lanes, strict=True)):
            m.d.comb += lane.x.eq(x)
            for name in names:
                row = getattr(constants, name)
                m.d.comb += getattr(lane, name).eq(row[index % len(row)])
            if (self.fabric.dsp.absorbs or self.fabric.deep) and self._multiplier_bits:
                zero = hidden_zero(io.valid, x[-1])
                places = self.requantizer.product.trailing_zeros(self._multiplier_bits[index])
                m.d.comb += [lane.multiplier[place].eq(zero) for place in sorted(places)]
        m.d.comb += io.o.eq(packed((lane.o for lane in lanes), self.result))

    def own_cost(self) -> Resources:
        idle = sum(map(self.requantizer.product.idle_dsps, self._multiplier_bits))
        return super().own_cost() + Resources(dsp=-idle) + self._offset_cost() * self.fmt.lanes

    def _offset_cost(self) -> Resources:
        """The table's output register and the two that delay a lane's offset make an SRL."""
        scale = self.requantizer
        if self.constants.shares_columns or scale.chooses_offset or not self._feeds_dsp:
            return Resources()
        bits = (scale.offset.high - scale.offset.low).bit_length()
        return line_cost(bits, 2, self.fabric) if self.fabric.shift_depth else Resources()


class Clamp(_WithConstants):
    """Adds a zero point, and keeps the sum between two limits."""

    @property
    def latency(self) -> int:
        return self.constants.latency + 3

    def build(self, m: Module, io: ElementwiseUnit.Ports, inner: Instances) -> None:
        constants, results = inner.one("constants", Constants.Ports), []
        for x in self._aligned(m, io, constants):
            value = delayed(m, x + constants.zero_point[0], "value")
            kept = delayed(m, resized(value, self.result.bits), "kept")
            kept = Mux(delayed(m, value > constants.high[0], "over"), constants.high[0], kept)
            results.append(
                Mux(delayed(m, value < constants.low[0], "under"), constants.low[0], kept)
            )
        m.d.comb += io.o.eq(delayed(m, packed(results, self.result), "clamped"))

    def own_cost(self) -> Resources:
        return super().own_cost() + Resources(lut=3, ff=3) * self.fmt.width
