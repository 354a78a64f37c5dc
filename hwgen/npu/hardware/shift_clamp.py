"""The shifter and the clamp of a vector lane."""

from dataclasses import dataclass

from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib.wiring import In, Out

from hwgen.blocks.registers import delayed, named
from hwgen.blocks.shifter import shift_stage, steps
from hwgen.hdl.block import Block, Instances
from hwgen.hdl.record import Record
from hwgen.npu.machine import VALUE_BITS
from hwgen.npu.parameters import SHIFT_BITS
from hwgen.parts import Resources

VALUE = signed(VALUE_BITS)


@dataclass(frozen=True)
class ShiftClamp(Block):
    """Shifts a product right, and clamps it. Each stage of the shift drops the bits it can."""

    width: int

    LATENCY = SHIFT_BITS // 2 + 2

    class Ports(Record):
        i: Signal
        shift: Signal
        ties_to_even: Signal
        low: Signal
        high: Signal
        o: Signal

    def ports(self) -> Ports:
        return self.Ports(
            i=In(signed(self.width)),
            shift=In(SHIFT_BITS),
            ties_to_even=In(1),
            low=In(VALUE),
            high=In(VALUE),
            o=Out(VALUE),
        )

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        value, shift = io.i, io.shift
        fits, is_exact = Const(1), io.ties_to_even
        for step in steps(SHIFT_BITS):
            stage = shift_stage(value, shift[-2:], step, VALUE_BITS)
            value = delayed(m, stage.value, f"by{step}")
            fits = delayed(m, fits & stage.fits, f"by{step}_fits")
            is_exact = delayed(m, is_exact & stage.is_exact, f"by{step}_is_exact")
            shift = delayed(m, shift[:-2], "shift_left")
        is_negative = delayed(m, io.i[-1], "is_negative", SHIFT_BITS // 2)
        rounded = named(m, Cat(value[0] & ~is_exact, value[1:]).as_signed(), "rounded")
        is_below = delayed(m, Mux(fits, rounded < io.low, is_negative), "is_below")
        is_above = delayed(m, Mux(fits, rounded > io.high, ~is_negative), "is_above")
        clamped = Mux(is_above, io.high, Mux(is_below, io.low, delayed(m, rounded, "unclamped")))
        m.d.comb += io.o.eq(delayed(m, clamped, "clamped"))

    def own_cost(self) -> Resources:
        return Resources(lut=275, ff=208)
