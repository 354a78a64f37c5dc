"""A copy of a bundle's Verilog with code for the bench in its modules, such as assertions."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hwgen.bundle.bundle import Bundle

#: An instance in the top module. The bench writes its `seed`, and reads and clears its `late`.
HOOKS = "hwgen_hooks"
#: The latency of the slowest FIFO. Any FIFO or skid buffer must offer a beat that is this old.
MOST_BUFFER_CYCLES = 3

_HOOKS_SOURCE = f"""module {HOOKS};
  reg [31:0] seed /*verilator public_flat_rw*/ = 0;
  reg [1023:0] late /*verilator public_flat_rw*/ = 0;
endmodule
"""
_MODULE = re.compile(r"^module (\S+?)[ (].*?(?=^endmodule)", re.MULTILINE | re.DOTALL)
_BUFFER = re.compile(r"((?<!_async)_fifo_\d+x\d+|_skid_buffer)(_\d+)?$")
_BUFFER_PORTS = "clk", "rst", "i_valid", "i_ready", "o_valid", "o_ready"
_BUFFER_RATE = f"""reg [{MOST_BUFFER_CYCLES - 2}:0] hwgen_taken = 0;
integer hwgen_due = 0;
always @(posedge clk) begin
  hwgen_taken <= rst ? 0 : {{hwgen_taken, i_valid & i_ready}};
  hwgen_due <= rst ? 0 : hwgen_due + hwgen_taken[{MOST_BUFFER_CYCLES - 2}] - (o_valid & o_ready);
  if (hwgen_due > 0 && !o_valid && !rst) $sformat({HOOKS}.late, "%m");
end"""

#: The lines to add to a module, given its name and its text.
Instrument = Callable[[str, str], list[str]]


def buffer_rate(name: str, text: str) -> list[str]:
    """A slow buffer often costs too few cycles for a deadline to show it."""
    has_ports = (re.search(rf"(in|out)put +(wire|reg) +{port}\b", text) for port in _BUFFER_PORTS)
    return _BUFFER_RATE.splitlines() if _BUFFER.search(name) and all(has_ports) else []


def instrumented(bundle: Bundle, folder: Path, *instruments: Instrument) -> Bundle:
    """The bundle's Verilog alone, in the new `folder`. Simulate it where the images are."""

    def extended(module: re.Match[str]) -> str:
        lines = [f"{HOOKS} {HOOKS} ();"] * (module[1] == bundle.top)
        lines += [line for instrument in instruments for line in instrument(module[1], module[0])]
        return module[0] + "".join(f"  {line}\n" for line in lines)

    folder.mkdir()
    for path in bundle.source_paths():
        text = _MODULE.sub(extended, path.read_text("utf-8", "replace"))
        (folder / path.name).write_text(text, "utf-8")
    (folder / f"{HOOKS}.v").write_text(_HOOKS_SOURCE)
    copy = replace(bundle, folder=folder, sources=(*bundle.sources, f"{HOOKS}.v"), files=())
    vars(copy)["design"] = bundle.design
    return copy
