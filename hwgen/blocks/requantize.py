"""The hardware of `hwgen.numerics.requantize.Requantizer`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwgen.blocks import shifter
from hwgen.blocks.multiply import MultiplyAdd, is_constant, operand, operand_port
from hwgen.blocks.registers import delay_cost, delayed, line_cost, named, resized, shape_of
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.record import ABSENT, Record
from hwgen.numerics import IntFormat, Span, ceil_div
from hwgen.numerics.requantize import Requantizer
from hwgen.parts import Fabric, Resources


def port_values(requantizer: Requantizer) -> dict[str, np.ndarray]:
    """Each channel's value for each scale port of `Requantize.of(requantizer, ...)`."""
    values = {
        "multiplier": requantizer.multiplier,
        "extra_shift": requantizer.shift - requantizer.shift.min(),
        "offset": requantizer.offset,
        "negative_offset": requantizer.offset - requantizer.nudge,
    }
    if not requantizer.nudge.any():
        del values["negative_offset"]
    return {name: column for name, column in values.items() if np.ptp(column)}


@dataclass(frozen=True)
class Requantize(Block):
    """Multiplies, adds, shifts and clamps a value in every cycle. It never stalls.

    The parameters arrive with `x`, and `o` follows `latency` cycles later. A constant parameter
    has no port.
    """

    x: Span
    multiplier: Span
    shift: Span
    offset: Span
    #: The offset where x < 0, which is `offset - nudge`; None if it is always the same.
    negative_offset: Span | None
    output: Span
    fabric: Fabric
    zero_point: int = 0
    ties_to_even: bool = False
    may_use_dsp: bool = True

    @classmethod
    def of(cls, scale: Requantizer, x: Span, fabric: Fabric, *, may_use_dsp: bool = True) -> Self:
        """The smallest block that serves every channel of `scale`."""
        spans = map(Span.of, (scale.multiplier, scale.shift, scale.offset))
        negative = Span.of(scale.offset - scale.nudge) if scale.nudge.any() else None
        rest = scale.zero_point, scale.ties_to_even, may_use_dsp
        return cls(x, *spans, negative, Span(scale.low, scale.high), fabric, *rest)  # type: ignore[call-arg, arg-type]

    @property
    def _extra(self) -> Span:
        return Span(0, self.shift.high - self.shift.low)

    @cached_property
    def product(self) -> MultiplyAdd:
        other = self.negative_offset or self.offset
        addend = Span(min(self.offset.low, other.low), max(self.offset.high, other.high))
        return MultiplyAdd(self.x, self.multiplier, addend, self.fabric, self.may_use_dsp)

    @property
    def chooses_offset(self) -> bool:
        return bool(self.negative_offset) and self.x.low < 0

    @property
    def _whole_quotient(self) -> Span:
        near, far = self.product.result >> self.shift.low, self.product.result >> self.shift.high
        return Span(min(near.low, far.low) - self.ties_to_even, max(near.high, far.high))

    @property
    def _kept_bits(self) -> int:
        """The signed bits that hold any quotient within the limits."""
        return Span(min(self._limits.low, -1), max(self._limits.high, 0)).format.bits

    @property
    def _narrows(self) -> bool:
        """Whether the shifter has several stages, which drop bits that could only overflow."""
        is_wide = self._whole_quotient.format.bits > self._kept_bits + 2
        return is_wide and len(shifter.steps(self._extra.format.bits)) > 1

    @property
    def _quotient(self) -> Span:
        whole, most = self._whole_quotient, IntFormat(self._kept_bits + 2).span
        return (
            Span(max(whole.low, most.low), min(whole.high, most.high)) if self._narrows else whole
        )

    @property
    def _limits(self) -> Span:
        return Span(self.output.low - self.zero_point, self.output.high - self.zero_point)

    @property
    def _clamps(self) -> int:
        return (self._quotient.high > self._limits.high) + (self._quotient.low < self._limits.low)

    @property
    def _shifts(self) -> bool:
        return self.ties_to_even or not is_constant(self.shift)

    @property
    def latency(self) -> int:
        return self.product.latency + self._shifts + 2

    class Ports(Record):
        x: Signal
        multiplier: Signal = ABSENT
        #: The shift minus `shift.low`.
        extra_shift: Signal = ABSENT
        offset: Signal = ABSENT
        negative_offset: Signal = ABSENT
        o: Signal

    def ports(self) -> Ports:
        return self.Ports(
            x=In(shape_of(self.x.format)),
            multiplier=operand_port(self.multiplier),
            extra_shift=operand_port(self._extra),
            offset=operand_port(self.offset),
            negative_offset=operand_port(self.negative_offset or Span(0, 0)),
            o=Out(shape_of(self.output.format)),
        )

    def submodules(self) -> Submodules:
        return {"product": self.product}

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        product = inner.one("product", MultiplyAdd.Ports)
        m.d.comb += product.x.eq(io.x)
        if not is_constant(self.multiplier):
            m.d.comb += product.factor.eq(io.multiplier)
        if not is_constant(self.product.addend):
            offset = operand(io, "offset", self.offset)
            if self.negative_offset and self.chooses_offset:
                offset = Mux(io.x[-1], operand(io, "negative_offset", self.negative_offset), offset)
            m.d.comb += product.addend.eq(delayed(m, offset, "addend"))
        quotient = self._shifted(m, io, product.o)
        limits, bits = self._limits, self.output.format.bits
        value = delayed(m, resized(quotient + self.zero_point, bits), "value")
        if self._quotient.high > limits.high:
            value = Mux(delayed(m, quotient > limits.high, "over"), self.output.high, value)
        if self._quotient.low < limits.low:
            value = Mux(delayed(m, quotient < limits.low, "under"), self.output.low, value)
        is_plain = self.fabric.deep and not self._clamps
        m.d.comb += io.o.eq(delayed(m, resized(value, bits), "clamped", ends_in_flop=is_plain))

    def _shifted(self, m: Module, io: Ports, product: Value) -> Value:
        least, extra = self.shift.low, self._extra.high
        whole = resized(product, max(len(product), self.shift.high + 2))
        whole = named(m, whole.as_signed() if product.shape().signed else whole, "whole")
        value, exact = whole.shift_right(least), whole[:least] == 0
        if extra:
            wait = self.product.latency
            amount = delayed(m, io.extra_shift, "amount", wait, ends_in_flop=self.fabric.deep)
            value, loses_nothing = self._shifted_by(m, value, amount)
            exact &= loses_nothing
        quotient = Signal(shape_of(self._quotient.format), reset_less=True)
        even = Cat(exact if self.ties_to_even else Const(0, 1), Const(0, len(quotient) - 1))
        value = resized(value, len(quotient))
        domain = m.d.sync if self._shifts else m.d.comb
        domain += quotient.eq(value & ~even if self.ties_to_even else value)
        return quotient

    def _shifted_by(self, m: Module, value: Value, amount: Value) -> tuple[Value, Value]:
        """The quotient, and whether only zeros were shifted out."""
        if not self._narrows:
            lost = Cat(value[bit] & (amount > bit) for bit in range(self._extra.high))
            return value >> amount, lost == 0
        value = resized(value, len(value) + (not value.shape().signed)).as_signed()
        low_bits, fits, is_exact = shifter.shift_right(m, value, amount, self._kept_bits)
        # Where those do not hold it, two more bits put the quotient beyond the limits.
        sign = value[-1]
        return Cat(low_bits, sign ^ ~fits, sign).as_signed(), is_exact

    def own_cost(self) -> Resources:
        quotient, bits, extra = self._quotient, self.output.format.bits, self._extra
        wide, clamps = quotient.format.bits, self._clamps
        # One clamp uses a register's set or reset. With none, the value is only delayed.
        cost = Resources(lut=clamps * (wide / 8 + 0.5) + bits * (clamps > 1), ff=2 * bits + clamps)
        if not (clamps or self.zero_point or self.fabric.deep):
            cost = line_cost(min(bits, wide), 2, self.fabric)
        # Duplicate columns of a table share a register, which a DSP then cannot absorb.
        cost += Resources(ff=6) * (
            2 - is_constant(self.multiplier) - is_constant(self.product.addend)
        )
        if self.chooses_offset:
            # The multiplexer between the two offsets, in the bits that vary.
            addend = self.product.addend
            cost += Resources(lut=(addend.high - addend.low).bit_length())
        cost += Resources(lut=bool(self.zero_point) * 2, ff=wide * self._shifts)
        cost += Resources(lut=self.ties_to_even * ceil_div(self.shift.low, 5))
        return cost + self._shifter_cost() if extra.high else cost

    def _shifter_cost(self) -> Resources:
        wide, extra = self._whole_quotient.format.bits, self._extra
        cost = delay_cost(extra.format.bits, self.product.latency, self.fabric)
        if not self._narrows:
            luts = wide * ceil_div(extra.format.bits, 2) + self.ties_to_even * extra.high
            return cost + Resources(lut=luts)
        cost += shifter.shift_cost(wide, extra.format.bits, self._kept_bits, self.fabric)
        return cost + Resources(lut=self.ties_to_even * ceil_div(extra.high, 4))
