"""Reading models: agreement with their own runtimes, time, and what quantizing loses."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import CORPUS, Figure, corpus_cnn, main
from hwgen.model import host
from hwgen.model.quantize import quantize
from hwgen.model.reader import read_model
from testing.models import FORMATS, MOTIFS, random_case

EXAMPLE = Path(__file__).parent.parent / "examples" / "cnn"
RANDOM_MODELS = 10 * len(MOTIFS)


def corpus() -> Iterator[Figure]:
    for expected in sorted((CORPUS / "cnn").glob("*.npz")):
        path = corpus_cnn(expected.stem)
        data, start = np.load(expected), time.process_time()
        graph = read_model(path)
        yield Figure(f"{path.stem}: CPU seconds to read", time.process_time() - start)
        equal = np.isclose(host.infer(graph, data["x"]), data["y"], rtol=0, atol=1e-4)
        frames = equal.reshape(len(equal), -1).all(1)
        needed = 990 if path.stem == "kws_w3a3" else len(frames)
        yield Figure(f"{path.stem}: frames equal, of {len(frames)}", frames.sum(), at_least=needed)


def random_models() -> Iterator[Figure]:
    """onnxruntime's float32 averages break ties by chance, so such models are counted apart."""
    for format in *FORMATS, "tflite_int16":
        counts: dict[str, np.ndarray] = {}
        for seed in range(RANDOM_MODELS):
            case = random_case(seed, format)
            with tempfile.TemporaryDirectory() as scratch:
                y = host.infer(read_model(case.save(Path(scratch))), case.x)
            is_apart = format in ("qdq", "qlinear") and b"AveragePool" in case.content
            label = f"{format}{' with average pools' * is_apart}"
            wrong = ~np.isclose(y, case.y, rtol=0, atol=1e-6)
            counts[label] = counts.get(label, 0) + np.array([wrong.sum(), wrong.size])
        for label, (wrong, total) in counts.items():
            limit = 0 if format.startswith(("qonnx", "tflite")) else None
            yield Figure(f"{label}: outputs that differ, of {total:,}", wrong, at_most=limit)


def example() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        files = EXAMPLE / "fashion_float.onnx", EXAMPLE / "calibration.npy", Path(scratch, "q.onnx")
        accuracy = quantize(*files, EXAMPLE / "samples.npz").report.facts["accuracy"]
    yield Figure("example CNN at 8 bits: points of top-1 lost", accuracy["drop"], at_most=0.99)


if __name__ == "__main__":
    main(corpus, random_models, example)
