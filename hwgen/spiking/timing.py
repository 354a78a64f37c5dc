"""The cycle model: the cycles of a step, from each neuron's firing rate."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hwgen.spiking.hardware.chip import Chip
from hwgen.spiking.hardware.core import Core
from hwgen.spiking.layout import indices
from hwgen.spiking.network import INPUT
from hwgen.spiking.plan import ChipPlan

#: Cycles for a barrier to pass the queue and the router, from one update's end to the next's start.
_ROUND_TRIP = 11
#: The same for the barrier that ends a step, and the next step's first.
_STEP_END = 4
#: Fast cores can run a few events ahead of a slow one, so only about this share of the wait counts.
_WAITING = 0.4
#: The most events that can be in flight between the input port and the lanes.
_IN_FLIGHT = 9
#: The cycles that a learner adds to a step while it is off.
_LEARNER_OFF = 1
#: Added to a job's bound, which is otherwise exact for one core.
_MARGIN = 4


@dataclass(frozen=True)
class Timing:
    """A chip's cycle counts. `rates` has, by population, each neuron's mean spikes per step.

    Neurons are in the model's order.
    """

    plan: ChipPlan
    chip: Chip

    @cached_property
    def _work(self) -> dict[str, np.ndarray]:
        """Cores x neurons: the cycles that a spike takes."""
        network, cores = self.plan.network, self.plan.layout.cores
        work = {name: np.zeros((cores, network.size(name))) for name in network.names}
        for core, parts in enumerate(self.plan.stored):
            for part in parts:
                work[part.source][core] += part.cycles
        return {name: cycles[:, indices(network, name)] for name, cycles in work.items()}

    def per_spike(self, name: str) -> np.ndarray:
        """Cycles for a spike of each neuron: those of the slowest core, and at least one."""
        return np.maximum(self._work[name].max(axis=0), 1)

    def _updates(self, name: str) -> np.ndarray:
        """For each core, the cycles from one barrier to the next, if the population is silent."""
        index, cores = self.plan.network.number(name) - 1, self.chip.cores
        updates = [
            core.slots[index] + core.neurons.latency + core.update_lag + core.queue.lag
            for core in cores
        ]
        return np.add(updates, np.arange(len(cores), 0, -1)) + _ROUND_TRIP

    @property
    def _step_end(self) -> int:
        return _STEP_END + max(core.end_lag for core in self.chip.cores)

    def update(self, name: str) -> int:
        """The cycles that a population takes in a step without spikes."""
        return self._step_end if name == INPUT else int(self._updates(name).max())

    @property
    def clear(self) -> int:
        def cycles(core: Core) -> int:
            update = (sum(core.slots) << core.fanout.delay_bits) + core.neurons.latency + 5
            return update + core.update_lag + round(self._learning(core, 0, np.ones(1)))

        return max(map(cycles, self.chip.cores))

    def _learning(self, core: Core, axons_firing: float, quiet_rows: np.ndarray) -> float:
        if not (learner := core.learner):
            return 0
        visits = (1 - quiet_rows).sum() + quiet_rows.prod()
        words = axons_firing * learner.rows + (learner.axons - axons_firing) * visits
        return learner.latency + learner.rows * learner.lanes + words

    def learning(self, rates: Mapping[str, np.ndarray]) -> float:
        """The extra cycles of a step while STDP is on."""
        layout, cycles = self.plan.layout, []
        axons, neurons = (np.minimum(rates[name], 1) for name in self.plan.network.names[:2])
        for number, core in enumerate(self.chip.cores):
            quiet = 1 - neurons[layout.on_core(self.plan.network.names[1], number)]
            quiet = np.append(quiet, np.ones(-len(quiet) % layout.lanes)).reshape(-1, layout.lanes)
            cycles.append(self._learning(core, axons.sum(), quiet.prod(axis=1)))
        return max(cycles)

    def _delivery(self, name: str, rate: np.ndarray) -> np.ndarray:
        """For each core, the cycles that a population's spikes take in a step."""
        network, first = self.plan.network, self.chip.cores[0]
        events = rate.sum() if name == INPUT or network[name].fires else rate.size
        if name != INPUT and first.queue.sends_early:
            # The first core's spikes leave during its update, one for each slot at most.
            early = rate[self.plan.layout.locate(indices(network, name))[0] == 0].sum()
            events -= min(early, first.slots[network.number(name) - 1])
        work = np.maximum(self._work[name] @ rate, events)
        in_lockstep = self._work[name].max(axis=0) @ rate
        return work + _WAITING * max(in_lockstep - work.max(), 0)

    def phases(self, rates: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Each population's cycles in a step: its update, and the spike delivery before it."""
        names = self.plan.network.names
        deliveries = [self._delivery(name, rates[name]) for name in names]
        deliveries[0] += deliveries.pop() + self._step_end
        pairs = zip(names[1:], deliveries, strict=True)
        return {name: float((self._updates(name) + before).max()) for name, before in pairs}

    def rates(self, counts: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Rates from spikes in a step, each given for a whole population or for each neuron."""
        network, rates = self.plan.network, {}
        for name in network.names:
            count = np.asarray(counts.get(name, 0), np.float64).ravel()
            size = network.size(name)
            rates[name] = count if count.size == size else np.full(size, count.item() / size)
        return rates

    def step(self, rates: Mapping[str, np.ndarray]) -> float:
        return sum(self.phases(rates).values())

    def most_cycles(self, counts: Mapping[str, np.ndarray], learns: np.ndarray) -> int:
        """A bound on a job with these spikes, as samples x steps x neurons, after a reset.

        The cores are taken to move in lockstep. `learns` has a flag for each sample.
        """
        network, (samples, steps, _) = self.plan.network, counts[INPUT].shape
        # A reset acts as a clear. A host that writes registers first has waited for that.
        clears = samples + (not self.plan.registers)
        cycles = clears * self.clear + samples * steps * sum(map(self.update, network.names))
        for name in network.names:
            is_readout = name != INPUT and not network[name].fires
            sent = np.ones_like(counts[name]) if is_readout else counts[name]
            cycles += sent.sum(axis=(0, 1), dtype=np.int64) @ self.per_spike(name)
        for at in np.ndindex(samples, steps) if self.chip.cores[0].learner else ():
            rates = {name: x[at] for name, x in counts.items()}
            cycles += self.learning(rates) if learns[at[0]] else _LEARNER_OFF
        return int(cycles) + _MARGIN

    @property
    def timeout(self) -> int:
        """A bound on the cycles between beats: a full input queue, then every neuron firing."""
        network = self.plan.network
        rates = self.rates({name: network.size(name) for name in network.names[1:]})
        repeats = 1 if self.plan.quantizer else self.plan.activation.max
        queued = (
            (_IN_FLIGHT + max(core.fanout.lag for core in self.chip.cores))
            * repeats
            * self.per_spike(INPUT).max()
        )
        return int(2 * (self.step(rates) + self.learning(rates) + self.clear) + queued)
