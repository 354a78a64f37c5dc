"""What quantizing loses, without and with equalization, compensation and bias correction.

Every result is from the golden model of the hardware, on frames that calibration did not see.
"""

import importlib.util
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import onnx

from benchmarks.common import Figure, command_usage, main
from examples.cnn import train
from hwgen.model import host
from hwgen.model.quantize.validation import decibels
from hwgen.model.reader import read_model
from testing.models.onnx_references import run_onnxruntime
from testing.models.writers import OnnxWriter

EXAMPLE = Path(train.__file__).parent
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
RESNET18 = "timm/resnet18.a1_in1k"
CALIBRATION_PHOTOGRAPHS = "astronaut", "brick", "camera", "coffee", "china.jpg"
HELD_OUT_PHOTOGRAPHS = "cat", "coins", "rocket", "stereo_motorcycle", "flower.jpg"
METHODS = {"plain": "--no-equalize --no-compensate --no-correct-bias", "default": ""}


def _figures(
    name: str,
    model: onnx.ModelProto,
    calibration: np.ndarray,
    choices: list[str],
    x: np.ndarray,
    labels: np.ndarray | None = None,
) -> Iterator[Figure]:
    """For each choice of options, both methods against the float model on the frames `x`."""
    expected = run_onnxruntime(model, x)
    if labels is not None:
        yield Figure(f"{name}, float: top-1, %", 100 * (expected.argmax(1) == labels).mean())
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, source := Path(scratch, "float.onnx"))
        np.save(frames := Path(scratch, "frames.npy"), calibration)
        for options, (method, flags) in product(choices, METHODS.items()):
            output, label = Path(scratch, "out.onnx"), f"{name} {options}, {method}"
            words = source, "--calibration", frames, "-o", output, *f"{options} {flags}".split()
            usage = command_usage("quantize", *words)
            scores = host.infer(read_model(output), x).reshape(expected.shape)
            if labels is not None:
                yield Figure(f"{label}: top-1, %", 100 * (scores.argmax(1) == labels).mean())
            agreement = 100 * (scores.argmax(1) == expected.argmax(1)).mean()
            yield Figure(f"{label}: same class as float, %", agreement)
            yield Figure(f"{label}: signal to noise, dB", decibels(expected, scores))
            yield Figure(f"{label}: CPU seconds", usage.ru_utime + usage.ru_stime)


def example() -> Iterator[Figure]:
    """On all test images if Debian's dataset-fashion-mnist is installed, or else the samples."""
    if FASHION_MNIST.exists():
        images, labels = train.read(FASHION_MNIST, "t10k")
    else:
        samples = np.load(EXAMPLE / "samples.npz")
        images, labels = samples["x"][:, 0], samples["label"]
    yield Figure("example: test images", len(images))
    model = onnx.load(EXAMPLE / "fashion_float.onnx")
    calibration, x = np.load(EXAMPLE / "calibration.npy"), images[:, None].astype(np.float32)
    choices = ["--bits 8", "--power-of-two", "--bits 4/8", "--bits 4", "--prune 0.5", "--prune 2:4"]
    yield from _figures("example", model, calibration, choices, x, labels)


def resnet18() -> Iterator[Figure]:
    """On crops of a few photographs. They have no labels, so this is not ImageNet accuracy."""
    if not all(
        map(importlib.util.find_spec, ("huggingface_hub", "safetensors", "skimage", "sklearn"))
    ):
        print(
            "resnet18: not run. pip install huggingface_hub safetensors scikit-image scikit-learn"
        )
        return
    from examples.npu.photographs import random_crops

    calibration = random_crops(CALIBRATION_PHOTOGRAPHS, each=20)
    x = random_crops(HELD_OUT_PHOTOGRAPHS, each=20)
    yield from _figures("ResNet-18", _resnet18(), calibration, ["--bits 8", "--bits 4/8"], x)


def _resnet18() -> onnx.ModelProto:
    """timm's pretrained weights, in the graph that an export has. timm would need torchvision."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    w, trained = OnnxWriter(), load_file(hf_hub_download(RESNET18, "model.safetensors"))

    def conv(x: str, name: str, norm: str, stride: int = 1) -> str:
        kernel = trained[f"{name}.weight"]
        x = w.node("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4)
        keys = "weight", "bias", "running_mean", "running_var"
        return w.node("BatchNormalization", x, *(trained[f"{norm}.{key}"] for key in keys))

    x = w.node("Relu", conv("x", "conv1", "bn1", 2))
    x = w.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in trained else 1
        y = w.node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = w.node("Relu", w.node("Add", x, y))
    x = w.node("Flatten", w.node("GlobalAveragePool", x))
    x = w.node("Gemm", x, trained["fc.weight"], trained["fc.bias"], transB=1)
    return w.model((1, 3, 224, 224), x, output_shape=(1, 1000))


if __name__ == "__main__":
    main(example, resnet18)
