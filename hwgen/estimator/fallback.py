"""The NPU that can take the place of a pipeline that is too large for its part."""

from pathlib import Path

from hwgen import catalog
from hwgen.design import Design, Pipelined, Programmable
from hwgen.estimator.commands import generate_command
from hwgen.parts import all_parts
from hwgen.util.errors import InputError


def npu_command(design: Design) -> str | None:
    """The command that generates it. None if the pipeline fits at some rate, or no NPU does."""
    if not isinstance(design, Pipelined) or design.fits_at_some_rate():
        return None
    from hwgen.design.model import ModelDesign

    if not isinstance(design, ModelDesign):
        return None
    part = design.target
    try:
        npu = catalog.family("npu")(model=design.graph, part=part)
        if not (isinstance(npu, Programmable) and npu.fits):
            return None
        npu.compile()
    except InputError:
        return None
    options = {
        name: getattr(design, name) for name in ("input_format", "host_fallback", "stateful")
    }
    options |= {size: npu.options()[size] for size in ("rows", "cols")}
    options["part"] = part.id if part in all_parts() else "PART.toml"
    model = design.model if isinstance(design.model, Path) else "MODEL"
    return generate_command("npu", model, options)
