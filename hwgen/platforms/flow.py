"""Writes the folder of any board that takes a bitstream, and builds that if the tools are there."""

from collections.abc import Mapping
from contextlib import suppress

from hwgen.parts import Resources
from hwgen.platforms.bitstream import build_bitstream, can_build
from hwgen.platforms.board_top import Buildable
from hwgen.platforms.folder import BoardFolder, EarlierBuild
from hwgen.platforms.request import BoardResult, Request
from hwgen.util.errors import InputError


def _as_last_built(request: Request, top: Buildable) -> Buildable:
    """`top` with the last build's lowered clock, if that build is otherwise up to date."""
    folder = BoardFolder(request.folder)
    record = folder.record()
    mhz = record.get("clock_mhz")
    if record.get("lowered_from_mhz") != top.mhz or not isinstance(mhz, int | float):
        return top
    with suppress(InputError):
        lowered = top.at(mhz)
        if folder.has_sources(request.files(lowered.files())):
            return lowered
    return top


def write_and_build(
    request: Request,
    top: Buildable,
    amounts: dict[str, Resources],
    remarks: list[str],
    *,
    may_slow: bool,
    build: bool,
) -> BoardResult:
    """`amounts` are the estimates of the design and of what surrounds it."""
    folder, settings, first_mhz = request.folder, top.settings, top.mhz

    def write(top: Buildable, products: Mapping[str, bytes]) -> EarlierBuild:
        lowered = {} if top.mhz == first_mhz else {"lowered_from_mhz": first_mhz}
        if lowered:
            remarks.append(f"The design missed {first_mhz:g} MHz, so its clock was lowered.")
        return request.write(top.files(), products, clock_mhz=top.mhz, **lowered)

    if not (build and can_build(top)):
        top = _as_last_built(request, top) if may_slow else top
        earlier = write(top, {})
        cause = "Vivado is not on PATH, so no" if build else "No"
        rates = [f"{top.mhz:g} MHz", *(f"{value} {unit}" for unit, value in settings.items())]
        lines = [
            f"Wrote {folder}, for {' and '.join(rates)}.",
            f"{cause} bitstream was built. README.md there has the commands.",
        ]
        return request.result(lines + remarks, amounts, earlier, clock_mhz=top.mhz, **settings)

    built = build_bitstream(top, request.hardware, may_slow=may_slow)
    top, routed, bitstream = built.top, built.routed, folder / f"{top.name}.bit"
    earlier = write(top, built.products)
    lines = [f"Wrote {bitstream}. It runs at {top.mhz:g} MHz and routes at {routed.fmax_mhz:.1f}."]
    if routed.slowest_path:
        lines.append(f"Slowest path: {' to '.join(routed.slowest_path)}.")
    lines += [*remarks, *top.usage(bitstream)]
    return request.result(
        lines,
        amounts | {"both, routed": routed.resources},
        earlier,
        bitstream=bitstream,
        fmax_mhz=round(routed.fmax_mhz, 2),
        clock_mhz=top.mhz,
        **settings,
        resources=routed.resources.as_dict(),
    )
