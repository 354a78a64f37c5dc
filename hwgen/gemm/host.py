"""What a host does to run an operation: store the operands, queue the jobs, fetch the result."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from hwgen.blocks.register_map import Register
from hwgen.gemm.operation import Operation
from hwgen.gemm.placement import Descriptor, Matrix, Placement
from hwgen.gemm.plan import EnginePlan
from hwgen.gemm.registers import ERRORS, PRODUCT, WINDOWS, register_map
from hwgen.gemm.timing import job_usage
from hwgen.interface import (
    MEMORY_BYTES,
    Arrays,
    Deadline,
    ExpectedRead,
    Fetch,
    Job,
    JobStep,
    Poll,
    Read,
    Reply,
    SelfTest,
    Store,
    Write,
)
from hwgen.interface.memory import PROMPT_LATENCY, MemorySpeed
from hwgen.numerics import IntFormat, pack_bits
from hwgen.systolic.sparsity import POSITION_BITS, compress
from hwgen.util.errors import CheckError, InputError

#: Guard bytes of this value surround the operands and the result, to expose stray accesses.
_FILLER = 0xFF
_GUARD_BYTES = 128
#: The cycles by which a job may exceed its estimate. The most that was measured is 4.
_MODEL_ERROR = 10


def placement_of(plan: EnginePlan, operation: Operation) -> Placement:
    return Placement(plan, operation.layer, operation.mode, operation.gap)


def register_words(plan: EnginePlan, job: Descriptor, written: Sequence[Register]) -> list[int]:
    registers = register_map(plan)
    return [registers.word(**{f.name: job.get(f.name, 0) for f in r.fields}) for r in written]


def submit(plan: EnginePlan, job: Descriptor) -> list[JobStep]:
    """The steps that put one job into the queue."""
    registers = register_map(plan)
    words = register_words(plan, job, PRODUCT + WINDOWS * bool(job.get("windows")))
    control = registers.address("control")
    return [
        Poll(control, registers.mask("ready")),
        Write(registers.address("a"), words),
        Write(control, [registers.mask("start")]),
    ]


def _octets(codes: np.ndarray, size: int) -> np.ndarray:
    return np.ascontiguousarray(codes.astype(f"<u{size}")).view(np.uint8)


def stored_weights(plan: EnginePlan, b: np.ndarray) -> np.ndarray:
    """The rows of bytes that hold a K x N matrix."""
    if not plan.is_sparse:
        return _octets(plan.weight.encode(b), plan.b_size)
    values, indices = compress(np.pad(b, ((0, 0), (0, -b.shape[1] % plan.cols))))
    tiles = _octets(plan.weight.encode(values).reshape(-1, plan.cols), plan.b_size)
    return np.hstack([tiles, pack_bits(indices.reshape(-1, plan.cols), POSITION_BITS)]).reshape(
        len(values), -1
    )


def _store(matrix: Matrix, octets: np.ndarray) -> Store:
    rows = np.full((matrix.rows, matrix.stride), _FILLER, np.uint8)
    rows[:, : matrix.row_bytes] = octets.reshape(matrix.rows, -1)
    guarded = np.pad(rows.reshape(-1), _GUARD_BYTES, constant_values=_FILLER)
    return Store(matrix.address - _GUARD_BYTES, guarded)


def operand_steps(placement: Placement, operation: Operation) -> list[JobStep]:
    """The steps that fill memory and the table, and clear the status and the counters."""
    plan, c = placement.plan, placement.c
    if c.end + _GUARD_BYTES > MEMORY_BYTES:
        raise InputError(
            f"operands and result take over {MEMORY_BYTES >> 30} GiB, the size of the simulated "
            "memory. Split the rows of a over several runs, or use --engine golden."
        )
    registers = register_map(plan)
    sets = np.split(operation.b, operation.layer.weight_sets, axis=1)
    steps: list[JobStep] = [
        _store(placement.a, _octets(plan.activation.encode(operation.a), plan.a_size)),
        _store(placement.b, np.vstack([stored_weights(plan, b) for b in sets])),
        _store(placement.channels, operation.records(plan.accumulator).view(np.uint8)),
        _store(c, np.full(c.rows * c.row_bytes, _FILLER, np.uint8)),
        Write(registers.address("status"), [-1]),
        Write(registers.address("clear"), [1]),
    ]
    if operation.scaling and (table := operation.scaling.table) is not None:
        steps.append(Write(registers.address("table"), np.roll(table, plan.activation.code.min)))
    return steps


def result_steps(placement: Placement) -> list[JobStep]:
    """The steps that wait for the queue to empty, then read the counters, status and result."""
    registers, c = register_map(placement.plan), placement.c
    return [
        Poll(registers.address("control"), registers.mask("idle")),
        Read(registers.address("busy_cycles"), 3),
        Read(registers.address("status")),
        Fetch(c.address - _GUARD_BYTES, c.end - c.address + 2 * _GUARD_BYTES),
    ]


def result(placement: Placement, octets: np.ndarray) -> np.ndarray:
    """The matrix in the bytes that `result_steps` fetched."""
    plan, c = placement.plan, placement.c
    rows = octets[_GUARD_BYTES:-_GUARD_BYTES].reshape(c.rows, c.stride)
    around = octets[:_GUARD_BYTES], octets[-_GUARD_BYTES:], rows[:, c.row_bytes :]
    if any((part != _FILLER).any() for part in around):
        raise CheckError("the engine wrote to memory outside the result")
    number = plan.activation if placement.mode.get("requantize") else plan.accumulator
    codes = IntFormat(8 * placement.result_size, number.code.signed).dtype.newbyteorder("<")
    return number.decode(np.ascontiguousarray(rows[:, : c.row_bytes]).view(codes))


def timeout(plan: EnginePlan, k: int) -> int:
    """The most cycles without a memory access in correct hardware: padding, then queued steps."""
    return plan.max_panel_rows * k * plan.a_size + 16 * plan.words + 4 * plan.array.latency


def cycle_figures(
    plan: EnginePlan, operation: Operation, busy: int, stalled: int
) -> dict[str, float]:
    peak = busy * plan.k_step * plan.cols
    return {"cycles": busy, "stall_cycles": stalled, "utilization": operation.layer.macs / peak}


def engine_job(plan: EnginePlan, operation: Operation) -> Job:
    placement, registers = placement_of(plan, operation), register_map(plan)
    jobs = [placement.job(index) for index in range(operation.layer.count)]
    queueing = [step for job in jobs for step in submit(plan, job)]

    def decode(replies: Sequence[Reply]) -> Arrays:
        for name, meaning in ERRORS.items():
            if replies[-2].values[0] & registers.mask(name):
                raise CheckError(f"status has {name} set: {meaning}")
        return {"c": result(placement, replies[-1].values).reshape(operation.shape)}

    def figures(replies: Sequence[Reply]) -> dict[str, float]:
        busy, stalled, _ = replies[-3].values.tolist()
        return cycle_figures(plan, operation, busy, stalled)

    def most_cycles() -> int:
        usages = (job_usage(plan, job, MemorySpeed(PROMPT_LATENCY)) for job in jobs)
        return ceil(sum(usage.cycles + _MODEL_ERROR for usage in usages))

    steps = [*operand_steps(placement, operation), *queueing, *result_steps(placement)]
    deadline = Deadline(most_cycles, lambda replies: int(replies[-3].values[0]))
    return Job(steps, decode, timeout(plan, operation.layer.k), figures, deadline=deadline)


def self_test(plan: EnginePlan, operation: Operation, c: np.ndarray) -> SelfTest:
    """For a plain product, whose result is `c`."""
    job, octets = engine_job(plan, operation), _octets(plan.accumulator.encode(c), plan.c_size)
    fetch = Fetch(placement_of(plan, operation).c.address, octets.size)
    return SelfTest([*job.steps, ExpectedRead(fetch, "c", octets.ravel())], job.timeout)
