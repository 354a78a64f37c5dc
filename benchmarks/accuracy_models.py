"""The estimate against Yosys, on pipelines and NPUs for real models.

Designs run one at a time, since Yosys takes gigabytes for the large ones. `HWGEN_MOST_LUTS` leaves
out those whose estimate is larger.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import hwgen
from benchmarks.cnn import EXAMPLE
from benchmarks.common import CORPUS, Figure, main
from benchmarks.samples import synthesized

MOST_LUTS = float(os.environ.get("HWGEN_MOST_LUTS", "inf"))
#: The target for each design's LUTs, in percent.
LUT_ERROR = 8
#: The largest 7-series part. Yosys's LUTs compare only on that family.
LARGE = "xc7k325t"


@dataclass
class Case:
    family: type[hwgen.Cnn | hwgen.Npu]
    model: str
    options: dict[str, object]

    def __str__(self) -> str:
        options = (f"{key}={value}" for key, value in self.options.items())
        return " ".join([self.family.__name__.lower(), self.model, *options])

    @property
    def file(self) -> Path:
        files = EXAMPLE, *CORPUS.glob("*/*.onnx"), *CORPUS.glob("*/*.tflite")
        return {path.stem: path for path in files}[self.model]

    @cached_property
    def design(self) -> hwgen.Design:
        return self.family(model=self.file, **self.options)


def _cnn(model: str, cycles: int, **options: object) -> Case:
    return Case(hwgen.Cnn, model, {"cycles": cycles, **options})


def _npu(rows: int, cols: int, **options: object) -> Case:
    """With its size given, an NPU's hardware is the same for any model."""
    return Case(hwgen.Npu, "dscnn_int8", {"rows": rows, "cols": cols, **options})


#: Study these, and fit to them.
DEVELOPMENT = [
    _cnn("fashion", 2000),
    _cnn("dscnn_int8", 30_000),
    _cnn("dscnn_int8", 30_000, pipelining="deep"),
    _cnn("cnv_w1a1_random", 32_768),
    _cnn("resnet8_int8", 50_000),
    _cnn("resnet8_int8", 50_000, pipelining="deep"),
    _cnn("tfc_w1a1", 8),
    _cnn("tfc_w2a2", 64, pipelining="deep"),
    _cnn("kws_w3a3", 2000),
    _cnn("kws_w3a3", 130),
    _cnn("resnet8_int8", 8192, part=LARGE),
    _cnn("resnet8_pow2", 32_768, reloadable=True),
    _npu(8, 8, scratchpad=16, pipelining="deep"),
    _npu(16, 16, bus_width=128),
    _npu(32, 64, bus_width=256, mac="packed", part=LARGE),
]
#: Other models and sizes. One that leads to a change in a cost model moves to `DEVELOPMENT`.
HELD_OUT = [
    _cnn("autoencoder_int8", 1000),
    _cnn("tfc_w2a2", 16),
    _cnn("detector_two_heads", 2048),
    _cnn("squeeze_excite", 1024, pipelining="deep"),
    _cnn("unet_bilinear", 1024),
    _cnn("dscnn_int8", 60_000, reloadable=True),
    _cnn("tfc_w2a2", 128, pipelining="deep"),
    _cnn("resnet8_pow2", 8192, part=LARGE, pipelining="deep"),
    _cnn("ssd_int8", 500_000, part=LARGE, host_fallback=True),
    _cnn("cnv_w1a1_random", 2048, part=LARGE, pipelining="deep"),
    _npu(4, 4, scratchpad=16),
    _npu(8, 16, scratchpad=64, double_pump=True),
    _npu(16, 32, scratchpad=128, weight_bits=4, part=LARGE, pipelining="deep"),
    _npu(32, 32, scratchpad=256, mac="lut", part=LARGE),
]


def _compare(label: str, cases: list[Case]) -> Iterator[Figure]:
    errors = []
    for case in cases:
        estimated = case.design.hardware.cost().as_dict()
        if estimated["lut"] > MOST_LUTS:
            print(f"{case}: left out, at {estimated['lut']:,} LUTs", flush=True)
            continue
        measured = synthesized(case).as_dict()
        counts = ", ".join(f"{kind} {estimated[kind]}/{n}" for kind, n in measured.items())
        print(f"{case}: {counts}", flush=True)
        lut, ff = (100 * (estimated[kind] / measured[kind] - 1) for kind in ("lut", "ff"))
        yield Figure("  lut error, %", lut, at_least=-LUT_ERROR, at_most=LUT_ERROR)
        yield Figure("  ff error, %", ff)
        for kind in ("dsp", "bram36"):
            yield Figure(f"  {kind} error", estimated[kind] - measured[kind], 0, 0)
        errors.append(lut)
    yield Figure(f"{label}: designs measured, of {len(cases)}", len(errors), at_least=len(cases))
    if errors:
        yield Figure(f"{label}: median lut error, %", median(errors))
        yield Figure(f"{label}: worst lut error, %", max(errors, key=abs))


def development() -> Iterator[Figure]:
    yield from _compare("development", DEVELOPMENT)


def held_out() -> Iterator[Figure]:
    yield from _compare("held out", HELD_OUT)


if __name__ == "__main__":
    main(development, held_out)
