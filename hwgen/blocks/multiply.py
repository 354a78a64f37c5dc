"""A pipelined multiply-add of any width."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

from amaranth.hdl import Cat, Const, Module, Signal, Value, signed
from amaranth.lib.wiring import In, Member, Out

from hwgen.blocks import booth
from hwgen.blocks.adders import AdderTree, Term, multiples
from hwgen.blocks.mac import LUTS_PER_DSP
from hwgen.blocks.packing import MIN_DSP_PRODUCT_BITS
from hwgen.blocks.registers import delay_cost, delayed, line_cost, named, resized, shape_of
from hwgen.hdl.block import Block, Instances
from hwgen.hdl.record import ABSENT, Record
from hwgen.numerics import IntFormat, Span, ceil_div
from hwgen.parts import Fabric, Resources

#: Booth digits that are summed between two registers.
_DIGITS = 2
_ZERO = Span(0, 0)


def is_constant(span: Span) -> bool:
    return span.low == span.high


def operand_port(span: Span) -> Member:
    """An input for a value within `span`, or `ABSENT` if it is a constant."""
    return ABSENT if is_constant(span) else In(shape_of(span.format))


def operand_ports(**spans: Span) -> dict[str, Member]:
    """An input for each value that is not a constant."""
    return {name: operand_port(span) for name, span in spans.items() if not is_constant(span)}


def operand(io: Record, name: str, span: Span) -> Value:
    """The input `name` that `operand_port(span)` declared, or the constant in its place."""
    return Value.cast(span.low if is_constant(span) else getattr(io, name))


def hidden_zero(one: Value, other: Value) -> Value:
    """A zero for the low end of a factor, made from any two different one-bit signals.

    Yosys trims known zeros off a product, and then leaves the DSP's adder for a slow carry chain.
    It sees that this is zero only after it has filled the DSPs.
    """
    return one & other & ~one


def _limbs(number: IntFormat, port: int) -> list[range]:
    """The bits of `number`, split into equal slices that each fit a signed multiplier input."""
    count = max(ceil_div(number.bits - number.signed, port - 1), 1)
    edges = [(number.bits - number.signed) * index // count for index in range(count)]
    return [range(low, high) for low, high in pairwise([*edges, number.bits])]


def _limb(value: Value, bits: range) -> Value:
    return value.shift_right(bits.start) if bits.stop >= len(value) else value[bits[0] : bits.stop]


@dataclass(frozen=True)
class MultiplyAdd(Block):
    """A pipeline that computes `o = x * factor + addend` in `latency` cycles.

    A constant operand has no port. A constant factor uses shifts and adders if that is cheaper.
    """

    x: Span
    factor: Span
    addend: Span
    fabric: Fabric
    may_use_dsp: bool = True

    @property
    def result(self) -> Span:
        return self.x * self.factor + self.addend

    @cached_property
    def _tiles(self) -> list[tuple[range, range]]:
        """Each DSP's slices of `x` and `factor`, least significant first; none if in LUTs."""
        if self.fabric.deep:
            # The clock must not move a product between DSPs and LUTs.
            return replace(self, fabric=replace(self.fabric, deep=False))._tiles
        x, factor, dsp = self.x.format, self.factor.format, self.fabric.dsp
        ways = (dsp.wide, dsp.narrow), (dsp.narrow, dsp.wide)
        tiles = min((list(product(_limbs(x, a), _limbs(factor, b))) for a, b in ways), key=len)
        narrow = min(x.bits, factor.bits) < 3 or x.bits + factor.bits <= MIN_DSP_PRODUCT_BITS
        if narrow or not self.may_use_dsp or self._lut_cost().lut < LUTS_PER_DSP / 2 * len(tiles):
            return []
        if is_constant(self.factor):
            # Synthesis turns a power of two into wires, and trailing zeros upset its DSP packing.
            runs = [self.factor.low >> b.start & ((1 << len(b)) - 1) for _, b in tiles]
            if min(run.bit_count() for run in runs) < 2:
                return []
            zeros = [(run & -run).bit_length() - 1 for run in runs]
            tiles = [(a, b[skip:]) for (a, b), skip in zip(tiles, zeros, strict=True)]
        return sorted(tiles, key=lambda tile: tile[0].start + tile[1].start)

    @property
    def _digit_groups(self) -> list[range]:
        digits = booth.digit_count(self.factor.format.bits, self.factor.format.signed)
        return [range(start, min(start + _DIGITS, digits)) for start in range(0, digits, _DIGITS)]

    @cached_property
    def _tree(self) -> AdderTree:
        if is_constant(self.factor):
            terms = multiples(self.x, self.factor.low)
        else:
            reach = [1 << (2 * len(digits) - 1) for digits in self._digit_groups]
            terms = tuple(
                Term(self.x * Span(-most, most), 2 * digits.start)
                for most, digits in zip(reach, self._digit_groups, strict=True)
            )
        addend = (Term(self.addend),) * (self.addend != _ZERO)
        return AdderTree(terms + addend, self.result.format.bits, self.fabric.deep)

    @cached_property
    def _last_sum(self) -> AdderTree | None:
        """At a fast clock, an addend that is too wide for the DSPs is added after them."""
        if not self.fabric.deep or self.addend.format.bits < self.fabric.dsp.accumulator - 1:
            return None
        terms = Term(self.x * self.factor), Term(self.addend)
        return AdderTree(terms, self.result.format.bits, deep=True)

    @property
    def uses_dsp(self) -> bool:
        return bool(self._tiles)

    @property
    def _row_cycles(self) -> int:
        """The cycles before the adder tree. At a fast clock, each Booth digit takes its own."""
        is_staged = self.fabric.deep and not is_constant(self.factor)
        return len(self._digit_groups[0]) if is_staged else 1

    @property
    def _dsp_cycles(self) -> int:
        """At a fast clock, a register follows the last DSP."""
        return 2 + len(self._tiles) + self.fabric.deep

    @property
    def latency(self) -> int:
        if not self._tiles:
            return self._row_cycles + self._tree.latency
        return self._dsp_cycles + (self._last_sum.latency if self._last_sum else 0)

    def idle_dsps(self, factor_bits: int) -> int:
        """The DSPs that synthesis removes if only these bits of `factor` can ever be set."""
        runs = (factor_bits >> bits.start & ((1 << len(bits)) - 1) for _, bits in self._tiles)
        return sum(run.bit_count() < 2 for run in runs)

    def trailing_zeros(self, factor_bits: int) -> set[int]:
        """Where a working DSP's slice of `factor` starts with a bit that is never set."""
        runs = {b.start: factor_bits >> b.start & ((1 << len(b)) - 1) for _, b in self._tiles}
        return {start for start, run in runs.items() if run.bit_count() > 1 and not run & 1}

    def wait_cost(self, cycles: int, counted: int) -> Resources:
        """The `line_cost` of a delay in front of `x`, which extends this block's input register."""
        bits, fabric = self.x.format.bits, self.fabric
        if len(self._tiles) > 1:
            return Resources(ff=bits * cycles)
        if self._tiles:
            return line_cost(bits, cycles - fabric.dsp.absorbs, fabric, counted)
        if fabric.deep:
            return Resources(ff=bits * cycles)
        return line_cost(bits, cycles, fabric, counted + is_constant(self.factor))

    class Ports(Record):
        x: Signal
        factor: Signal = ABSENT
        #: One cycle after `x` and `factor`.
        addend: Signal = ABSENT
        o: Signal

    def ports(self) -> Ports:
        return self.Ports(
            x=In(shape_of(self.x.format)),
            factor=operand_port(self.factor),
            addend=operand_port(self.addend),
            o=Out(shape_of(self.result.format)),
        )

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        factor, addend = operand(io, "factor", self.factor), operand(io, "addend", self.addend)
        if self._tiles:
            m.d.comb += io.o.eq(self._in_dsps(m, io.x, factor, addend))
            return
        if is_constant(self.factor):
            value = delayed(m, io.x, "value", ends_in_flop=self.fabric.deep)
            values = [value] * len(multiples(self.x, self.factor.low))
        elif self._row_cycles > 1:
            xs: list[Value] = [io.x, delayed(m, io.x, "late_x")]
            factors = [factor, delayed(m, factor, "late_factor", ends_in_flop=True)]
            values = [booth.staged_product(m, xs, factors, run) for run in self._digit_groups]
            if not is_constant(self.addend):
                addend = delayed(m, addend, "addend", ends_in_flop=True)
        else:
            rows = (booth.partial_product(m, io.x, factor, run) for run in self._digit_groups)
            values = [delayed(m, row, "row") for row in rows]
        m.d.comb += io.o.eq(self._tree.build(m, [*values, addend]))

    def _in_dsps(self, m: Module, x: Value, factor: Value, addend: Value) -> Value:
        total = self._cascade(m, x, factor, Const(0) if self._last_sum else addend)
        total = delayed(m, total, "result", self.fabric.deep, ends_in_flop=len(self._tiles) > 1)
        if not self._last_sum:
            return total
        if not is_constant(self.addend):
            addend = delayed(m, addend, "addend", self._dsp_cycles - 1, ends_in_flop=True)
        return self._last_sum.build(m, [total, addend])

    def _cascade(self, m: Module, x: Value, factor: Value, addend: Value) -> Value:
        """A DSP cascade. Each adds its product to the upper bits of the previous one's sum."""
        in_dsp, bits = {"use_dsp": "yes"}, self.result.format.bits
        total = addend if isinstance(addend, Const) else delayed(m, addend, "addend")
        low_bits, weight = Cat(), 0
        for index, (left, right) in enumerate(self._tiles):
            a, b = delayed(m, _limb(x, left), "a", index + 1), _limb(factor, right)
            if is_constant(self.factor):
                b = named(m, b, "b")
            else:
                # A reset stops the DSP from taking a RAM's output register as its second one.
                b = delayed(m, b, "b", index + 1, reset=self.fabric.deep and not index)
            partial = Signal((a * b).shape(), reset_less=True, attrs=in_dsp)
            gap, weight = left.start + right.start - weight, left.start + right.start
            if index or gap:
                low_bits = delayed(m, Cat(low_bits, resized(total, gap)), "low_bits")
            exact = total.shift_right(gap) + partial
            width = min(len(exact) + (not exact.shape().signed), bits - weight)
            # Asked for a sum wider than a DSP's adder, Vivado would spend more DSPs on it.
            adder = in_dsp if width <= self.fabric.dsp.accumulator else {"use_dsp": "no"}
            total = Signal(signed(width), name="total", reset_less=True, attrs=adder)
            m.d.sync += [partial.eq(a * b), total.eq(exact)]
        return Cat(low_bits, total).as_signed()

    def _lut_cost(self) -> Resources:
        x, cost = self.x.format, self._tree.cost()
        if is_constant(self.factor):
            return cost + Resources(ff=x.bits)
        for digits in self._digit_groups:
            cost += booth.partial_product_cost(x.bits, x.signed, len(digits), self.fabric)
            cost += Resources(ff=x.bits + 2 * len(digits)) * self._row_cycles
        operands = x.bits + self.factor.format.bits / 2 + self._addend_bits
        return cost + Resources(ff=operands) * (self._row_cycles - 1)

    @property
    def _addend_bits(self) -> int:
        return 0 if is_constant(self.addend) else self.addend.format.bits

    def own_cost(self) -> Resources:
        if not self._tiles:
            return self._lut_cost()
        fabric, cost, weight = self.fabric, Resources(dsp=len(self._tiles)), 0
        addend = _ZERO if self._last_sum else self.addend
        cost += Resources(ff=(self.x * self.factor + addend).format.bits) * fabric.deep
        if self._last_sum:
            wait = delay_cost(self._addend_bits, self._dsp_cycles - 1, fabric, ends_in_flop=True)
            cost += self._last_sum.cost() + wait
        for index, (left, right) in enumerate(self._tiles):
            operands = len(left) + len(right) * (not is_constant(self.factor))
            cost += delay_cost(operands, max(index + 1 - 2 * fabric.dsp.absorbs, 0), fabric)
            gap, weight = left.start + right.start - weight, left.start + right.start
            cost += delay_cost(gap, len(self._tiles) - index, fabric) * 0.5
            width = max(len(left) + len(right), addend.format.bits - weight)
            if not fabric.dsp.absorbs or width >= fabric.dsp.accumulator:
                # A signed product is extended to the adder's whole width.
                is_signed = any(
                    span.low < 0 and bits.stop == span.format.bits
                    for span, bits in ((self.x, left), (self.factor, right))
                )
                cost += Resources(lut=width if is_signed else len(left) + len(right), ff=2 * width)
        return cost
