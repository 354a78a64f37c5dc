"""Jobs: the register accesses and stream transfers that run inputs on the hardware."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from hwgen.interface import Arrays, Job, JobStep, Reply
from hwgen.spiking import beats
from hwgen.spiking.golden.network import simulate
from hwgen.spiking.golden.programmable import run_core
from hwgen.spiking.network import INPUT, Network
from hwgen.spiking.plan import ChipPlan
from hwgen.spiking.programmable import ProgrammablePlan
from hwgen.spiking.timing import Timing


def joined(
    network: Network, outputs: Mapping[str, np.ndarray], scales: Mapping[str, np.ndarray] | None
) -> np.ndarray:
    """The outputs, concatenated. With `scales`, readouts are in the float network's units."""
    parts = [
        outputs[name]
        if network[name].fires or scales is None
        else (outputs[name] / scales[name]).astype(np.float32)
        for name in network.outputs
    ]
    return np.concatenate(parts, axis=2)


def network_job(
    plan: ChipPlan, scales: Mapping[str, np.ndarray] | None, x: np.ndarray, timeout: int
) -> Job:
    network = plan.network

    def decode(replies: Sequence[Reply]) -> Arrays:
        outputs = beats.decode(network, replies[0].beats[beats.OUTPUT_STREAM], x.shape[1])
        return {"y": joined(network, outputs, scales)}

    return Job([beats.transfer(network, plan.encoded(x), plan.activation)], decode, timeout)


def most_cycles(timing: Timing, inputs: Arrays) -> int:
    """A bound on a job's cycles, from the spikes of the golden model."""
    plan, network = timing.plan, timing.plan.network
    x = plan.encoded(inputs["x"])
    if isinstance(plan, ProgrammablePlan):
        record, _ = run_core(network, inputs, plan.weight, plan.state)
    else:
        record = simulate(network, x, plan.state, network.names[1:])
    counts = record.spikes | {INPUT: x != 0 if plan.quantizer else x}
    return timing.most_cycles(counts, inputs.get("learn", np.zeros(len(x), int)))


def read_back(plan: ProgrammablePlan, inputs: Arrays) -> tuple[str, ...]:
    """The windows that a job reads after its last step."""
    return plan.states + ("weight",) * bool(plan.learns and inputs["learn"].any())


def programmable_job(plan: ProgrammablePlan, inputs: Arrays, timeout: int) -> Job:
    x, windows = inputs["x"], read_back(plan, inputs)
    # The weights of an axon that never fires can only matter to learning.
    axons = np.flatnonzero(x.any(axis=(0, 1)) | ("weight" in windows))
    steps: list[JobStep] = [*plan.load(inputs, axons)]
    switches, transfers = inputs.get("learn", np.zeros(len(x))), []
    for learn, samples in groupby(range(len(x)), switches.__getitem__):
        steps += [plan.set("learn", np.array(learn))] if plan.learns else []
        transfers.append(len(steps))
        steps.append(beats.transfer(plan.network, x[list(samples)], plan.activation))
    reads = {}
    for window in windows:
        first = len(steps)
        steps += plan.fetch(window)
        reads[window] = slice(first, len(steps))

    def decode(replies: Sequence[Reply]) -> Arrays:
        streams = (replies[index].beats[beats.OUTPUT_STREAM] for index in transfers)
        spikes = [
            beats.decode(plan.network, each, x.shape[1])[plan.population.name] for each in streams
        ]
        return {"y": np.concatenate(spikes)} | {
            window: plan.fetched(window, np.concatenate([reply.values for reply in replies[at]]))
            for window, at in reads.items()
        }

    return Job(steps, decode, timeout)
