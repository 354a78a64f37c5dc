"""Logic as a graph of single bits, which keeps what decides their delay and not their values."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

#: A net is the index of the node that drives it. The first two are the constants.
Net = int
ZERO, ONE = 0, 1
#: A gate takes in the gates before it while it has at most this many inputs.
_MOST_INPUTS = 6
#: The places in one block of a carry chain.
_BLOCK = 4


class Kind(IntEnum):
    CONSTANT = auto()
    INPUT = auto()
    #: Where paths start. The detail is the name in the Verilog.
    REGISTER = auto()
    SHIFT_REGISTER = auto()
    PRODUCT_REGISTER = auto()
    LUT_RAM = auto()
    BLOCK_RAM = auto()
    ULTRA_RAM = auto()
    #: Any function of a few inputs.
    GATE = auto()
    #: A table with an entry for every value of its inputs.
    TABLE = auto()
    #: The LUT in front of one place of a carry chain.
    OPERANDS = auto()
    #: The carry out of a block of places, and the sum at one. Each reads the carry into the block,
    #: and the operands from the block's first place to its own.
    CARRY = auto()
    SUM = auto()
    #: The inputs of a DSP's multiplier, or of the adder behind it; then either one's result.
    MULTIPLIER = auto()
    ADDEND = auto()
    PRODUCT = auto()
    PRODUCT_SUM = auto()
    #: Some outputs of a submodule as a function of its inputs, and those outputs.
    CALL = auto()
    RESULT = auto()


class Node(NamedTuple):
    kind: Kind
    inputs: tuple[Net, ...] = ()
    detail: Any = None
    #: How many nets it drives. They follow each other, and each has this node as its own.
    width: int = 1


class Circuit:
    """Builds nodes, and folds constants. Inverters are free, as they merge into any LUT."""

    def __init__(self) -> None:
        self.nodes = [Node(Kind.CONSTANT)] * 2
        #: For each net, the first that its node drives. Most passes visit only those.
        self.firsts = [ZERO, ONE]
        self._gates: dict[Net, frozenset[Net]] = {}

    def add(self, kind: Kind, inputs: Iterable[Net] = (), detail: Any = None) -> Net:
        self.firsts.append(net := len(self.nodes))
        self.nodes.append(Node(kind, tuple(inputs), detail))
        return net

    def add_word(
        self, width: int, kind: Kind, inputs: Iterable[Net] = (), detail: Any = None
    ) -> list[Net]:
        first = len(self.nodes)
        self.firsts += [first] * width
        self.nodes += [Node(kind, tuple(inputs), detail, width)] * width
        return list(range(first, first + width))

    def reached(self, roots: Iterable[Net], pins: Mapping[Net, Iterable[Net]]) -> set[Net]:
        """The nets that `roots` depend on in any cycle. `pins` has each flip-flop's inputs."""
        nodes, found = self.nodes, set(roots)
        front = found
        while front:
            front = {source for net in front for source in pins.get(net) or nodes[net].inputs}
            found |= (front := front - found)
        return found

    def gate(self, *inputs: Net) -> Net:
        """A function of `inputs`, of which one at least must not be constant."""
        own = frozenset(net for net in inputs if net > ONE)
        if len(own) == 1:
            return max(own)
        # A net that reaches a LUT in two ways takes only one of its inputs.
        merged = frozenset().union(*(self._gates.get(net) or (net,) for net in own))
        leaves = merged if len(merged) <= max(_MOST_INPUTS, len(own)) else own
        self._gates[net := self.add(Kind.GATE, leaves)] = leaves
        return net

    def inverse(self, net: Net) -> Net:
        return net if net > ONE else ONE - net

    def all(self, *inputs: Net) -> Net:
        if ZERO in inputs:
            return ZERO
        return self.gate(*inputs) if max(inputs, default=ONE) > ONE else ONE

    def any(self, *inputs: Net) -> Net:
        if ONE in inputs:
            return ONE
        return self.gate(*inputs) if max(inputs, default=ZERO) > ONE else ZERO

    def parity(self, *inputs: Net) -> Net:
        return self.gate(*inputs) if max(inputs, default=ZERO) > ONE else sum(inputs) & 1

    def mux(self, select: Net, if_one: Net, if_zero: Net) -> Net:
        if select <= ONE:
            return if_one if select else if_zero
        return if_one if if_one == if_zero <= ONE else self.gate(select, if_one, if_zero)

    def table(self, index: Sequence[Net]) -> Net:
        varying = [net for net in index if net > ONE]
        if len(varying) > _MOST_INPUTS:
            return self.add(Kind.TABLE, varying)
        return self.gate(*varying) if varying else ZERO

    def chain(self, columns: Iterable[Sequence[Net]], carry: Net = ZERO) -> list[Net]:
        """The sum at each place of a carry chain, given the bits that are added there."""
        sums, block = [], list[Net]()
        for column in columns:
            varying, is_known = {net for net in column if net > ONE}, carry <= ONE and not block
            if is_known and not varying:
                carry, bit = divmod(carry + sum(column), 2)
                sums.append(bit)
                carry = min(carry, ONE)
            elif is_known and len(varying) == 1 and sorted(column)[:-1] == [carry]:
                # The chain starts at the first place that can change the carry.
                sums.append(max(varying))
            else:
                block.append(self.add(Kind.OPERANDS, varying) if varying else ZERO)
                sums.append(self.add(Kind.SUM, (carry, *block)))
                if not varying and len(set(column)) == 1:
                    carry, block = column[0], []
                elif len(block) == _BLOCK:
                    carry, block = self.add(Kind.CARRY, (carry, *block)), []
        return sums

    def carry_out(self, places: Sequence[Net]) -> Net:
        """The last carry of a chain with one net at each place. It leaves as a further sum."""
        return self.chain([*((net, net) for net in places), (ZERO,)])[-1]
