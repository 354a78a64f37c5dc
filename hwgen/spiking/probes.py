"""What `hwgen sim` checks inside a network's cores: the tables, and every neuron's values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hwgen.hdl.block import Block
from hwgen.interface import Arrays, Contents, Probe, Probes, Samples, Sweep, sample_bytes
from hwgen.numerics import IntFormat, pack_bits, unpack_bits
from hwgen.spiking.golden.network import simulate
from hwgen.spiking.hardware.chip import Chip
from hwgen.spiking.hardware.memories import ram_latency
from hwgen.spiking.hardware.neurons import ParameterRam
from hwgen.spiking.hardware.table import Table
from hwgen.spiking.layout import indices
from hwgen.spiking.network import INPUT, Network
from hwgen.spiking.plan import ChipPlan
from hwgen.spiking.timing import Timing

#: The submodules of a core that hold tables, and whether every step reads all their rows.
#: Instance and port names in this file must also match the Verilog of stored bundles.
_HOLDERS = {"fanout": False, "synapses": False, "neurons": True}
#: A sweep spreads its spikes over this many steps, and stops at about this many cycles.
_SWEEP_STEPS, _SWEEP_CYCLES = 8, 250_000
_SUM, _THRESHOLD = "the input of {} sums to", "the threshold of {} is"
_VOLTAGE = "the voltage of {} is"


def _tables(holder: Block, path: tuple[str, ...], is_swept: bool) -> Iterator[Contents]:
    for name, part in holder.instances().items():
        if isinstance(part, Table) and part.width:
            yield Contents((*path, name, "rom"), part.contents, is_swept, latency=part.rom_latency)
        elif isinstance(part, ParameterRam) and part.default:
            defaults = (part.default % (1 << part.number.bits),) * part.slots
            latency = ram_latency(part.slots, part.fabric)
            for unit in part.instances():
                yield Contents((*path, name, unit), defaults, is_initial=True, latency=latency)


def _arriving(network: Network, spikes: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    """The summed weights that reach a population: samples x steps x neurons."""
    samples, steps, _ = spikes[name].shape
    sums = np.zeros(spikes[name].shape, np.int64)
    for connection in network.into(name):
        sent = spikes[connection.source].reshape(samples * steps, -1) @ connection.weight.T.astype(
            np.int64
        )
        sums[:, connection.delay :] += sent.reshape(sums.shape)[
            :, : max(steps - connection.delay, 0)
        ]
    return sums


def _by_population(
    plan: ChipPlan, core: int, samples: Sequence[int], number: IntFormat, count: int
) -> list[np.ndarray]:
    """For each population, steps x slots x values: the low `count` values of a core's samples."""
    slots, bits = plan.layout.slots(core), count * number.bits
    whole = [x % (1 << bits) for x in samples[: len(samples) // sum(slots) * sum(slots)]]
    values = unpack_bits(sample_bytes(whole, bits), count, number)
    return np.split(values.reshape(-1, sum(slots), count), np.cumsum(slots)[:-1], axis=1)


def _neurons_on(plan: ChipPlan, name: str, core: int) -> np.ndarray:
    """A population's neurons on one core, in the order in which it updates them."""
    return np.argsort(indices(plan.network, name))[plan.layout.on_core(name, core)]


class _Watched(NamedTuple):
    """A value that a probe shows for each slot of a core, from these `units` of the slot."""

    #: A phrase such as "the voltage of {} is".
    wording: str
    probe: Probe
    core: int
    number: IntFormat
    units: range

    def faults(
        self, plan: ChipPlan, expected: Mapping[str, np.ndarray], samples: Samples
    ) -> Iterator[tuple[int, int, str]]:
        """Each population's first wrong value, after its step and the population's number."""
        given = samples.get(self.probe.label, ())
        seen = _by_population(plan, self.core, given, self.number, len(self.units))
        for name in expected:
            neurons, order = _neurons_on(plan, name, self.core), plan.network.number(name)
            neurons = neurons[np.isin(np.arange(len(neurons)) % plan.layout.units, self.units)]
            wanted = expected[name].reshape(-1, plan.network.size(name))[:, neurons]
            steps, slots, units = seen[order - 1].shape
            got = seen[order - 1].reshape(steps, slots * units)[: len(wanted), : len(neurons)]
            for row, place in np.argwhere(got != wanted[: len(got)])[:1]:
                sample, step = divmod(row, expected[name].shape[1])
                start = self.wording.format(f"{name!r} neuron {neurons[place]}")
                values = f"{got[row, place]} for {wanted[row, place]}"
                yield row, order, f"{start} {values} at sample {sample}, step {step}"


def _watched(plan: ChipPlan, chip: Chip) -> Iterator[_Watched]:
    """A core's values in the order in which they are computed."""
    for index, core in enumerate(chip.cores):
        neurons, units = core.neurons, range(plan.layout.units)
        probe = partial(Probe, path=(f"core{index}", "neurons"), low=("wiping",), kind=neurons.kind)
        early = partial(probe, high=("valid",))
        sums = early(f"sums of core{index}", data="sums", lag=neurons.sums_at)
        yield _Watched(_SUM, sums, index, plan.total, units)
        if "threshold" in dict(neurons.stores):
            lag = neurons.used_at("threshold")
            levels = early(f"thresholds of core{index}", data="threshold_store_value", lag=lag)
            number = neurons.neuron.spans["threshold"].format
            yield _Watched(_THRESHOLD, levels, index, number, units)
        for unit in units if "voltage" in dict(neurons.neuron.layout) else ():
            label = f"voltages of core{index}, unit {unit}"
            states = probe(label, data=f"unit{unit}_after", high=("writing",))
            yield _Watched(_VOLTAGE, states, index, plan.state, units[unit : unit + 1])


def _first_wrong(
    plan: ChipPlan, chip: Chip, expected: Mapping[str, Arrays], samples: Samples
) -> str | None:
    """`expected` has samples x steps x neurons, by wording and population."""
    faults = (
        fault
        for each in _watched(plan, chip)
        for fault in each.faults(plan, expected.get(each.wording, {}), samples)
    )
    return min(faults, key=lambda fault: fault[:2], default=(None,))[-1]


def _sums(network: Network, spikes: Mapping[str, np.ndarray]) -> dict[str, Arrays]:
    return {_SUM: {name: _arriving(network, spikes, name) for name in network.names[1:]}}


def _locate(plan: ChipPlan, chip: Chip, inputs: Arrays, samples: Samples) -> str | None:
    network, x = plan.network, plan.encoded(inputs["x"])
    record = simulate(network, x, plan.state, network.names[1:], network.names[1:])
    thresholds = {
        each.name: np.broadcast_to(each.threshold.astype(np.int64), record.spikes[each.name].shape)
        for each in network.populations
        if each.fires
    }
    expected = {_THRESHOLD: thresholds, _VOLTAGE: record.voltages}
    return _first_wrong(plan, chip, expected | _sums(network, record.spikes | {INPUT: x}), samples)


def _fired(chip: Chip, core: int) -> Probe:
    """A probe on the register that holds a slot's spike mask."""
    path, kind = (f"core{core}", "neurons"), chip.cores[core].neurons.kind
    return Probe(f"spikes of core{core}", path, "o_fired", ("o_valid",), kind=kind)


def _masks(plan: ChipPlan, core: int, spikes: Mapping[str, np.ndarray]) -> list[int]:
    """The sequence of spike masks that produces one sample's `spikes` on a core."""
    units, columns = plan.layout.units, []
    for name, slots in zip(plan.network.names[1:], plan.layout.slots(core), strict=True):
        local = spikes[name][0][:, _neurons_on(plan, name, core)]
        columns.append(np.pad(local, ((0, 0), (0, slots * units - local.shape[1]))))
    rows = pack_bits(np.hstack(columns).reshape(-1, units), 1)
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def sweeps(timing: Timing, rng: np.random.Generator) -> dict[str, Sweep]:
    """A job in which every input and neuron fires once, so every weight enters a checked sum.

    The bench forces the spikes, since trained networks have neurons that no input can make fire.
    """
    plan, network = timing.plan, timing.plan.network
    if plan.registers:
        return {}
    sources = {connection.source for connection in network.connections}
    steps = _SWEEP_STEPS + max((connection.delay for connection in network.connections), default=0)
    fraction = _SWEEP_CYCLES / max(sum(timing.per_spike(name).sum() for name in sources), 1)
    spikes = {name: np.zeros((1, steps, network.size(name)), np.uint8) for name in network.names}
    for name in (name for name in network.names if name in sources):
        order = rng.permutation(network.size(name))[: math.ceil(fraction * network.size(name))]
        spikes[name][0, np.arange(len(order)) % _SWEEP_STEPS, order] = 1
    forced = {_fired(timing.chip, c): _masks(plan, c, spikes) for c in range(plan.layout.cores)}
    x: np.ndarray = spikes[INPUT]
    if plan.quantizer:
        # Not a random value, which might round to zero and hide its weights.
        x = x * max(plan.quantizer.low, plan.quantizer.high, key=abs)
    sent = spikes | {INPUT: plan.encoded(x)}

    def locate(samples: Samples) -> str | None:
        return _first_wrong(plan, timing.chip, _sums(network, sent), samples)

    sweep = Sweep({"x": x}, forced, locate)
    return {"every source of spikes": sweep}


def probes(plan: ChipPlan, chip: Chip) -> Probes:
    memories = list[Contents]()
    for index, core in enumerate(chip.cores):
        for holder, is_swept in _HOLDERS.items():
            memories += _tables(core.instances()[holder], (f"core{index}", holder), is_swept)
    if plan.registers:
        # The host writes a programmable core's weights, and reads its voltages back.
        return Probes((), memories)
    forceable = [_fired(chip, core) for core in range(len(chip.cores))]
    signals = [each.probe for each in _watched(plan, chip)]
    return Probes(signals, memories, partial(_locate, plan, chip), forceable)
