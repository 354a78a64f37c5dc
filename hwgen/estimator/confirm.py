"""Synthesis of many designs, here or on a Dask cluster. Each result is cached as it arrives."""

import hashlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from multiprocessing import get_context
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from hwgen.bundle.bundle import Bundle, bundle_files
from hwgen.design import Design
from hwgen.estimator.synthesis import choose_tool
from hwgen.parts import Fabric, Resources
from hwgen.tools import cache, vivado, yosys
from hwgen.tools.locate import YOSYS, require
from hwgen.util.errors import InputError, ToolError
from hwgen.util.files import cache_folder, replace_files, staged
from hwgen.util.progress import progress
from hwgen.util.scratch import scratch_folder
from hwgen.util.signals import on_stop

CONNECT_SECONDS = 10
_READ_BY_SYNTHESIS = (".v", ".mem", ".tcl", ".xdc")

#: Applies a function to each item on some worker, and yields the results as they come.
Workers = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class _Task:
    """One synthesis. It carries the whole bundle, so that workers need no shared folder."""

    key: str
    tool: str
    fabric: Fabric
    files: Mapping[str, bytes]


def _identify(request: tuple[str | None, Fabric]) -> tuple[str, str]:
    """The tool that a worker would use, and a cache key for its version and settings."""
    tool = choose_tool(*request)
    if tool == "vivado":
        return tool, os.path.realpath(vivado.require())
    return tool, f"{yosys.synthesis_command(request[1], 'NAME')} {require(YOSYS).version}"


def _task(design: Design, tool: str, identity: str) -> _Task:
    files, digest = bundle_files(design), hashlib.sha256(identity.encode())
    for name in sorted(name for name in files if name.endswith(_READ_BY_SYNTHESIS)):
        digest.update(name.encode() + hashlib.sha256(files[name]).digest())
    return _Task(digest.hexdigest()[:32], tool, design.target.fabric, files)


def _synthesize(task: _Task) -> tuple[str, Resources | None]:
    # Exiting by an exception stops the synthesizer too, and removes its files.
    with on_stop(lambda _: sys.exit()), scratch_folder() as scratch:
        replace_files(folder := scratch / "bundle", task.files, set())
        if task.tool == "vivado":
            return task.key, vivado.synthesize(Bundle.open(folder)).resources
        return task.key, yosys.synthesize(Bundle.open(folder), task.fabric).resources


def _cache_file(key: str) -> Path:
    return cache_folder() / "synthesis" / f"{key}.json"


def _cached(key: str) -> Resources | None:
    try:
        counted = Resources(**json.loads(_cache_file(key).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    # The cache drops what was used longest ago.
    with suppress(OSError):
        os.utime(_cache_file(key))
    return counted


def _start_worker() -> None:
    """The parent handles Ctrl-C and draws the progress."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A Python handler can miss a signal that comes just as an idle worker starts to wait.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115 (it lasts as long as the process)


@contextmanager
def _processes(jobs: int) -> Iterator[Workers]:
    # Spawning would run the caller's script again. Windows has no fork, but threads do there,
    # since the synthesizers are processes of their own.
    forks = sys.platform != "win32"
    with get_context("fork").Pool(jobs, _start_worker) if forks else ThreadPool(jobs) as pool:
        yield pool.imap_unordered


@contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ToolError("a cluster needs Dask. Run: pip install distributed") from None

    def spread(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        try:
            for future in as_completed(client.map(function, items, pure=False), loop=client.loop):
                yield future.result()
        except (KilledWorker, ImportError) as error:
            raise ToolError(f"a Dask worker failed: {error!s:.200}. Each needs hwgen.") from None

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ToolError(f"no Dask scheduler at {address}: {error}. Check the address.") from None
    with client:
        yield spread


def confirm(
    designs: Sequence[Design], tool: str | None, *, jobs: int | None, scheduler: str | None
) -> tuple[str, list[Resources]]:
    """The tool that was used, and its count for each design."""
    if jobs is not None and not 1 <= jobs <= 1024:
        raise InputError(f"jobs is {jobs}, but it must be at least 1 and at most 1024.")
    jobs = min(jobs or max((os.cpu_count() or 1) // 2, 1), len(designs))
    with _cluster(scheduler) if scheduler else _processes(jobs) as workers:
        ((tool, identity),) = workers(_identify, [(tool, designs[0].target.fabric)])
        tasks = []
        with progress("Generating", len(designs)) as show:
            for design in designs:
                tasks.append(_task(design, tool, identity))
                show(len(tasks))
        counts = {task.key: found for task in tasks if (found := _cached(task.key))}
        waiting = list({task.key: task for task in tasks if task.key not in counts}.values())
        with progress("Synthesizing", len(counts) + len(waiting)) as show:
            show(len(counts))
            for key, counted in workers(_synthesize, waiting):
                counts[key] = counted
                with staged(_cache_file(key)) as scratch:
                    scratch.write_bytes(json.dumps(asdict(counted)).encode())
                show(len(counts))
    cache.trim()
    return tool, [counts[task.key] for task in tasks]
