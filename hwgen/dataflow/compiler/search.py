"""The choice of every layer's folding, against all of a part's resources together.

At a given rate `candidates` lists each layer's options with their costs, and `allocation` picks.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import isqrt
from typing import cast

import numpy as np

from hwgen.dataflow.chain.plan import ChainPlan, PartChain, make_chain_plan
from hwgen.dataflow.compiler.allocation import pick
from hwgen.dataflow.compiler.candidates import Candidates, as_vector
from hwgen.dataflow.compiler.foldings import Folding, check_pin
from hwgen.dataflow.compiler.fusion import BuildContext, NodeGroup, fuse, spans_of, window_of
from hwgen.dataflow.compiler.pins import Pin, parse_pins
from hwgen.dataflow.compiler.plan import PipelinePlan, loops_keep, make_plan
from hwgen.model import graph as g
from hwgen.parts import KINDS, ROUTABLE_SHARE, Fabric, Part, Resources
from hwgen.util.errors import InputError

#: The share of the part that stands for an option which must not be chosen.
_UNUSABLE = 1e9
#: The search for the fastest design stops when its bounds are this close.
_CLOSE = 1.03
#: More than the cycles that a beat usually takes through a layer and its width converters.
_LAYER_LATENCY = 64
#: The cycles that are tried for a loop's layers. Every search shares them, and so their options.
_LOOP_RATES = sorted({int(1.25**n) for n in range(125)})
#: Weighted means of the shares of LUTs and DSPs, and of LUTs and block RAM, which can replace each
#: other. In a design that fits, none exceeds 1.
_TRADE_OFFS = np.array(
    [
        [share if kind == "lut" else (1 - share) * (kind == other) for kind in KINDS]
        for other in ("dsp", "bram36")
        for share in (0.1, 0.3, 0.5, 0.7, 0.9)
    ]
)


def _budget(room: Resources) -> np.ndarray:
    """What a design may use of `room` and still be routed. It is never zero, so it can divide."""
    return np.maximum(as_vector(room) * as_vector(ROUTABLE_SHARE), 1e-6)


def _slr_budget(part: Part) -> np.ndarray:
    """The most that one layer may use, as it cannot span SLRs."""
    return np.max([_budget(room) for room in part.regions], axis=0)


class Compiler:
    """Plans pipelines for one graph on parts of one fabric."""

    def __init__(
        self, graph: g.Graph, fabric: Fabric, pins: Sequence[str] = (), *, reloadable: bool = False
    ) -> None:
        self.context = BuildContext(fabric, reloadable, spans_of(graph, reloadable=reloadable))
        self.groups = fuse(graph, self.context.spans)
        self.pins = parse_pins(pins, self.groups)
        for group, pin in self.pins.items():
            check_pin(group, self.context, pin)
        self._searched = [x for x in self.groups if x.sources or self.pins[x].inputs]
        self._candidates = Candidates(self.context, self.pins)
        looped = {node for loop in graph.loops for node in loop.nodes}
        self._looped = [
            group for group in self.groups if group.output in looped or group.node in looped
        ]
        self._plans: dict[tuple[Part, tuple[Folding, ...]], PipelinePlan] = {}
        self._fastest: dict[tuple[Part, int], PipelinePlan | None] = {}

    @cached_property
    def _bottleneck(self) -> tuple[int, NodeGroup]:
        """The least possible interval, and the layer that sets it."""
        least, slowest = 0, self.groups[0]
        for group in self.groups:
            keeps_up = (
                least and self.pins[group] == Pin() and self._candidates.foldings(group, least)
            )
            if not keeps_up and (cycles := self._candidates.least_cycles(group)) > least:
                least, slowest = cycles, group
        return least, slowest

    @property
    def least_cycles(self) -> int:
        """The interval that no amount of hardware improves on."""
        return self._bottleneck[0]

    @cached_property
    def most_cycles(self) -> int:
        """An interval at which every layer can be fully sequential."""
        sizes = [self.least_cycles]
        for group in self.groups:
            node = group.node
            sizes += [node.shape.size * window_of(node).taps, getattr(node, "macs", 1)]
        # A loop takes the time of all its layers, and a few cycles for each in every step.
        steps = max((getattr(group.node, "steps", 1) for group in self._looped), default=0)
        return max(sizes) * max(len(self._looped), 1) + _LAYER_LATENCY * steps * len(self._looped)

    def least_interval(self, part: Part) -> int:
        """`least_cycles`, or more if a loop takes longer."""
        return self._choose(self.least_cycles, part)[2] if self._looped else self.least_cycles

    def check_rate(self, cycles: int, part: Part) -> None:
        if cycles >= (least := self.least_interval(part)):
            return
        group, cause = self._bottleneck[1], "a layer reads or writes at most one pixel a cycle"
        if least > self.least_cycles:
            group, cause = self._looped[0], "each step of a loop must wait for the one before"
        elif self._candidates.least_cycles(group, Pin()) < least:
            cause = "its pins allow no more"
        elif all(n.shape.height * n.shape.width < least for n in (group.output, *group.sources)):
            cause = "its beats can be no wider"
        raise InputError(
            f"{cycles:,} cycles a frame is out of reach on any part: {group.name} needs {least:,}, "
            f"as {cause}. Ask for --cycles {least} or more, or for no rate: the fastest that fits."
        )

    def check_layers_fit(self, cycles: int, part: Part) -> None:
        """Refuse a rate at which some layer alone overfills every SLR, however it is folded."""
        for group in self._searched:
            _, costs = self._candidates.costed(group, min(cycles, self.most_cycles))
            if not (costs <= _slr_budget(part)).all(1).any():
                raise InputError(f"no chain helps: one {part.id} cannot hold {group.name}")

    def _is_hopeless(self, cycles: int, budget: np.ndarray) -> bool:
        """Whether some layers alone overfill the part, which saves costing the rest."""
        least = np.zeros(len(_TRADE_OFFS))
        for group in sorted(self._searched, key=lambda group: -getattr(group.node, "macs", 0)):
            least += (self._candidates.costed(group, cycles)[1] / budget @ _TRADE_OFFS.T).min(0)
            if least.max() > 1.001:
                return True
        return False

    def _choose(
        self, cycles: int, part: Part, reserve: np.ndarray | float = 0
    ) -> tuple[dict[NodeGroup, Folding], np.ndarray, int]:
        """The cheapest foldings that fit, or the nearest to it; their cost; and their interval.

        The layers of a loop take turns, so they are made faster until the loop keeps the rate.
        """
        if not self._looped:
            return self._allocate(dict.fromkeys(self._searched, cycles), part, reserve)

        def allocated(faster: int) -> tuple[dict[NodeGroup, Folding], np.ndarray, int]:
            budgets = {x: faster if x in self._looped else cycles for x in self._searched}
            return self._allocate(budgets, part, reserve)

        def is_too_slow(faster: int) -> bool:
            return not loops_keep(self.groups, allocated(faster)[0], self.context, cycles)

        rates = [*(rate for rate in _LOOP_RATES if rate < cycles), cycles]
        # Links between SLRs can still slow a loop, so each choice is checked on a whole plan.
        for faster in reversed(rates[: bisect_left(rates, True, 1, key=is_too_slow)]):
            chosen, cost, _ = allocated(faster)
            if (interval := self.plan(chosen, part).layers_interval) <= cycles:
                break
        return chosen, cost, interval

    def _allocate(
        self, cycles: dict[NodeGroup, int], part: Part, reserve: np.ndarray | float
    ) -> tuple[dict[NodeGroup, Folding], np.ndarray, int]:
        listed, budget = (
            [self._candidates.costed(*each) for each in cycles.items()],
            _budget(part.available),
        )
        region = _slr_budget(part)
        tables = [costs / budget for _, costs in listed]
        if len(part.regions) > 1:
            # Drop the options that fit in no SLR, unless no other is left.
            for table, (_, costs) in zip(tables, listed, strict=True):
                if (is_held := (costs <= region).all(1)).any():
                    table[~is_held] = _UNUSABLE
        best = pick(tables, reserve / budget)
        used = sum((table[k] for table, k in zip(tables, best, strict=True)), np.zeros(len(KINDS)))
        taken = [options[k] for (options, _), k in zip(listed, best, strict=True)]
        chosen = {group: folding for group, (folding, _) in zip(cycles, taken, strict=True)}
        return chosen, used * budget, max((n for _, n in taken), default=1)

    def estimate(self, cycles: int, part: Part) -> Resources:
        """The estimated cost at this rate, before the schedule has sized the buffers."""
        return Resources(*self._choose(min(cycles, self.most_cycles), part)[1].tolist())

    def plan(self, chosen: dict[NodeGroup, Folding], part: Part) -> PipelinePlan:
        key = part, tuple(chosen.values())
        if key not in self._plans:
            self._plans[key] = (
                make_chain_plan(self.groups, chosen, self.context, part)
                if isinstance(part, PartChain)
                else make_plan(self.groups, chosen, self.context, part)
            )
        return self._plans[key]

    def _refolded(self, plan: ChainPlan, cycles: int, chain: PartChain) -> ChainPlan:
        """The plan, with new foldings on each device that its layers overfill.

        That can happen although the layers fit the chain's totals.
        """
        tried = [plan]
        while len(tried) < 4 and not plan.fits(chain):
            chosen = {group: plan.foldings[group] for group in self._searched}
            for device, run in enumerate(plan.partition.runs):
                if plan.device_fits(device, chain.device):
                    continue
                free = [group for group in run if group in chosen and group not in self._looped]
                reserve = sum((as_vector(plan.costs[group]) for group in run), np.zeros(len(KINDS)))
                for group in free:
                    options, costs = self._candidates.costed(group, cycles)
                    reserve -= costs[[folding for folding, _ in options].index(chosen[group])]
                rates = dict.fromkeys(free, cycles)
                chosen |= self._allocate(rates, chain.device, np.maximum(reserve, 0))[0]
            tried.append(plan := cast(ChainPlan, self.plan(chosen, chain)))
        return min(tried, key=lambda each: (not each.fits(chain), each.pressure(chain.device)))

    def _attempt(self, cycles: int, part: Part) -> tuple[PipelinePlan, np.ndarray]:
        """The plan for a rate, and how much more it costs than its estimate."""
        budget, reserve = _budget(part.available), np.zeros(len(KINDS))
        tried: list[tuple[PipelinePlan, np.ndarray]] = []
        for _ in range(3):
            chosen, expected, _ = self._choose(cycles, part, reserve)
            if tried and ((expected + reserve) > budget).any():
                break
            plan = self.plan(chosen, part)
            if isinstance(plan, ChainPlan) and isinstance(part, PartChain):
                plan = self._refolded(plan, cycles, part)
            cost = plan.pipeline.cost()
            tried.append((plan, excess := as_vector(cost) - expected))
            if part.fits(cost):
                return tried[-1]
            reserve = np.maximum(reserve, excess)
        return min(tried, key=lambda attempt: part.pressure(attempt[0].pipeline.cost())[0])

    def at_rate(self, cycles: int, part: Part) -> PipelinePlan:
        """The cheapest plan that fits and takes at most `cycles`, or the nearest to fitting."""
        self.check_rate(cycles, part)
        return self._attempt(min(cycles, self.most_cycles), part)[0]

    def _fitting_interval(self, cycles: int, part: Part) -> int | None:
        budget = _budget(part.available)
        if self._is_hopeless(cycles, budget):
            return None
        _, cost, interval = self._choose(cycles, part)
        return interval if (cost <= budget).all() else None

    def _intervals(self, part: Part) -> Iterator[int]:
        """The least interval whose estimate fits, then ever longer ones, up to `most_cycles`."""
        middle = least = self.least_interval(part)
        low, high = least - 1, self.most_cycles
        while high > max(low * _CLOSE, low + 1):
            if interval := self._fitting_interval(middle, part):
                high = max(min(interval, middle), least)
            else:
                low = middle
            # Most models fit at a high rate or not at all, so the bisection favours the fast end.
            middle = max(min(isqrt(low * high), 8 * low), low + 1)
        step = _CLOSE
        while high < self.most_cycles:
            yield high
            high, step = max(int(high * step), high + 1), step**1.5
        yield self.most_cycles

    def _first_fit(self, part: Part, failed: int) -> PipelinePlan | None:
        """The fastest plan that fits. Planning is slow, so rates that must fail are skipped.

        Estimates leave out the buffers, which cost much the same at any rate. Each plan that does
        not fit measures that excess, and later estimates must leave room for it. The more such
        plans there are, the closer this reserve comes to the least excess seen.
        """
        budget, excesses = _budget(part.available), list[np.ndarray]()
        intervals = list(self._intervals(part))
        if failed >= intervals[0]:
            excesses.append(self._attempt(min(failed, self.most_cycles), part)[1])
        for cycles in intervals:
            # Before any plan, an estimate may be too high by as much as the part holds.
            reserve = -budget
            if excesses:
                least = np.min(excesses, axis=0)
                reserve = least - np.abs(least) / 4 ** len(excesses)
            if (self._choose(cycles, part, np.maximum(reserve, 0))[1] + reserve <= budget).all():
                plan, excess = self._attempt(cycles, part)
                if plan.fits(part):
                    return plan
                excesses.append(excess)
        return None

    def fastest_fitting(self, part: Part, failed: int = 0) -> PipelinePlan | None:
        """The fastest plan that fits, if any does. `failed` is an interval known not to fit."""
        if (part, failed) not in self._fastest:
            self._fastest[part, failed] = self._first_fit(part, failed)
        return self._fastest[part, failed]

    def fastest(self, part: Part) -> PipelinePlan:
        """The fastest plan that fits, or else the smallest."""
        return self.fastest_fitting(part) or self.at_rate(self.most_cycles, part)
