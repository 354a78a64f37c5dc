"""Corpus models on chains of devices: results, cycles, and what the links cost."""

from collections.abc import Iterator

import numpy as np

import hwgen
from benchmarks.common import CORPUS, Figure, generated, main
from hwgen.design.chains import devices_of

#: The file, the part, the most cycles a frame, the devices, and the frames to simulate.
CHAINS = [
    ("resnet8_int8.tflite", "xc7a35t", 25_000, 2, 4),
    ("resnet8_int8.tflite", "xc7a35t", 20_000, 3, 4),
    ("kws_w3a3.onnx", "xc7a50t", 130, 2, 100),
]


def _chain(file: str, part: str, cycles: int, devices: int, count: int) -> Iterator[Figure]:
    """`hwgen.run` fails unless the Verilog equals the golden model."""
    model = CORPUS / "cnn" / file
    design = hwgen.Cnn(model=model, part=part, cycles=cycles, devices=devices)
    data, name = np.load(model.with_suffix(".npz")), f"{model.stem} on {devices} x {part}"
    with generated(design) as bundle:
        result = hwgen.run(bundle, data["x"][:count])
    facts, one = result.report.facts, design.replace(devices=1, part="xc7a200t").plan
    agrees = np.isclose(result.output, data["y"][:count], 1e-4, 1e-4).reshape(count, -1).all(1)
    links = design.describe().facts["links"]
    yield Figure(
        f"{name}: devices that fit", sum(x.fits for x in devices_of(design)), None, devices
    )
    yield Figure(f"{name}: most streams on a link", max(len(link["streams"]) for link in links))
    yield Figure(f"{name}: frames of {count} equal to y", agrees.sum(), at_least=0.98 * count)
    yield Figure(f"{name}: cycles a frame", facts["interval"], at_most=cycles)
    yield Figure(f"{name}: estimated", design.plan.interval)
    yield Figure(f"{name}: on one xc7a200t", one.interval)
    yield Figure(f"{name}: latency", facts["latency"], at_most=design.plan.busy_latency)
    yield Figure(f"{name}: estimated", design.plan.latency)


def cycles() -> Iterator[Figure]:
    for row in CHAINS:
        yield from _chain(*row)


def size() -> Iterator[Figure]:
    """Yosys on each device of a small chain, most of which is its links."""
    model = CORPUS / "cnn" / "tfc_w1a1.onnx"
    with generated(hwgen.Cnn(model=model, cycles=4000, devices=3)) as bundle:
        devices = hwgen.synth(bundle, tool="yosys").report.facts["devices"]
    for index, device in enumerate(devices):
        yield Figure(f"device {index}: logic_ns", device["logic_ns"], at_most=5)
        for kind, limit in {"lut": 15, "ff": 15, "bram36": 0}.items():
            estimated, measured = device["estimated"][kind], device["measured"][kind]
            error = 100 * abs(estimated - measured) / max(measured, 1)
            yield Figure(f"device {index}: {kind}", measured)
            yield Figure(f"device {index}: error of the {kind} estimate, %", error, at_most=limit)


if __name__ == "__main__":
    main(cycles, size)
