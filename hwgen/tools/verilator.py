"""Verilator builds, cached by content."""

import hashlib
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from hwgen.tools import cache
from hwgen.tools.locate import VERILATOR, Program, require
from hwgen.tools.process import execute, verilog_tool_error
from hwgen.util.errors import ToolError
from hwgen.util.files import cache_folder, locked, staged
from hwgen.util.progress import progress
from hwgen.util.scratch import scratch_folder

#: The model is the class `Vtop` in "Vtop.h", whatever the top module's name.
_MODEL = "Vtop"
_FLAGS = ("--cc", "--exe", "--prefix", _MODEL, "-Wno-fatal", "-Wno-lint", "-Wno-style")
#: A model in several files precompiles its own headers twice, which only a large one repays.
_SPLIT = ("--output-split", "100000", "--output-split-cfuncs", "20000")
#: Starts the name of each Verilog file in a build, so that none clashes with a harness file.
_SOURCE = "source_"
#: Make rules that precompile verilated.h, which takes most of a small design's build time. For a
#: large design, whose files are compiled separately, Verilator does that itself.
_PRELUDE_RULES = f"""
prelude.h.gch:
\t$(CXX) $(OPT_FAST) $(CXXFLAGS) $(CPPFLAGS) -x c++-header prelude.h -o $@
{_MODEL}__ALL.o $(VK_USER_OBJS): private CPPFLAGS += -include prelude.h
{_MODEL}__ALL.o $(VK_USER_OBJS): | prelude.h.gch
"""


def _digest(*items: object) -> str:
    return hashlib.sha256(repr(items).encode()).hexdigest()[:32]


def build(
    sources: Sequence[Path],
    top: str,
    harness: Mapping[str, str],
    *,
    shared: Mapping[str, str] | None = None,
    flags: Sequence[str] = (),
    libraries: Path | None = None,
    optimise: bool = True,
) -> Path:
    """Build a program from Verilog `sources` and `harness`, which has C++ and .vlt texts by name.

    Files in `shared` do not include the model's header, so one compilation serves all designs.
    `libraries` is a folder that the linker searches.
    """
    verilator, shared = require(VERILATOR), shared or {}
    texts = {name: text.encode() for name, text in {**harness, **shared}.items()}
    texts |= {f"{_SOURCE}{path.name}": path.read_bytes() for path in sources}
    runtime = _digest(verilator.path, verilator.version, flags, shared, optimise)
    hashes = {name: hashlib.sha256(text).hexdigest() for name, text in texts.items()}
    program = cache_folder() / "builds" / _digest(runtime, top, hashes)
    with locked(program):
        if program.exists():
            program.touch()
            return program
        with progress(f"Compiling {top}"), scratch_folder() as folder:
            # Verilator's makefiles cannot take spaces in a path, so the build is not done in place.
            for name, text in texts.items():
                (folder / name).write_bytes(text)
            if libraries:
                _link(libraries, folder / "libraries")
                flags = [*flags, "-LDFLAGS", _search_flags()]
            inputs = [name for name in texts if not name.endswith(".h")]
            _verilate(verilator, folder, ["--top-module", top, *flags, *inputs])
            reusable = ["*.h.gch", "verilated*.o", *(f"{Path(name).stem}.o" for name in shared)]
            _compile(verilator, folder, cache_folder() / "runtime" / runtime, reusable, optimise)
            with staged(program) as copy:
                shutil.copy(folder / _MODEL, copy)
    cache.trim()
    return program


def _link(source: Path, link: Path) -> None:
    """Make a symbolic link, or a copy where Windows or the file system does not allow one."""
    try:
        link.symlink_to(source, target_is_directory=source.is_dir())
    except OSError:
        (shutil.copytree if source.is_dir() else shutil.copy)(source, link)


def _search_flags() -> str:
    """Linker flags to find `libraries`. Only ELF linkers need or accept `-rpath-link`."""
    is_elf = sys.platform not in ("darwin", "win32")
    return "-Llibraries" + " -Wl,-rpath-link,libraries" * is_elf


def _verilate(verilator: Program, folder: Path, arguments: list[str]) -> None:
    command: list[str | Path] = [verilator.path, *_FLAGS, *_SPLIT, "-Mdir", ".", *arguments]
    finished = execute(command, cwd=folder, env=verilator.env)
    if finished.status:
        sources = [name.removeprefix(_SOURCE) for name in arguments if name.startswith(_SOURCE)]
        raise verilog_tool_error("Verilator", finished.cause.replace(_SOURCE, "", 1), sources)


def _compile(
    verilator: Program, folder: Path, runtime: Path, reusable: list[str], optimise: bool
) -> None:
    runtime.mkdir(parents=True, exist_ok=True)
    runtime.touch()
    for compiled in runtime.glob("[!.]*.o"):
        shutil.copy(compiled, folder)
    for header in runtime.glob("[!.]*.gch"):
        _link(header, folder / header.name)
    (folder / "prelude.h").write_bytes(b'#include "verilated.h"\n')
    (folder / "prelude.mk").write_bytes(_PRELUDE_RULES.encode())
    command = ["make", f"-j{min(os.cpu_count() or 1, 8)}", "-f", f"{_MODEL}.mk", "-f", "prelude.mk"]
    command.append(f"OPT_FAST=-O{int(optimise)}")
    env = verilator.env | {"MAKEFLAGS": ""}
    finished = execute(command, cwd=folder, env=env, name="the C++ build")
    if finished.status:
        raise ToolError(f"the C++ build failed: {finished.cause}\nSee `hwgen tools`.")
    for pattern in reusable:
        for compiled in folder.glob(pattern):
            if not (runtime / compiled.name).exists():
                with staged(runtime / compiled.name) as copy:
                    shutil.copy(compiled, copy)
