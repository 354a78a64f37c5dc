"""What pretrained transformers lose in the golden integer model, with 8-bit and 4-bit weights.

The text is Python's language reference, as `pydoc` has it, and the photographs come with
scikit-image and scikit-learn. No test frame is used for calibration. HWGEN_WEIGHT_BITS picks one
width. The graphs are left in the cache folder for `benchmarks.transformer_speed`.
"""

import importlib.util
import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download
from scipy.special import log_softmax

from benchmarks.common import Figure, main
from benchmarks.quantize import CALIBRATION_PHOTOGRAPHS, HELD_OUT_PHOTOGRAPHS
from benchmarks.transformer_speed import stored_model
from hwgen.model import graph as g
from hwgen.model import host, storage
from hwgen.model.graph.decoders import resized
from hwgen.model.language.text import Tokenizer, read_tokenizer
from hwgen.model.quantize.validation import decibels
from hwgen.model.transformer import evaluate, ops
from hwgen.model.transformer.huggingface import read_config, read_folder
from hwgen.model.transformer.lowering import lower
from hwgen.model.transformer.onnx import read_file
from hwgen.model.transformer.quantizer import quantize, quantize_decoder, sampling
from hwgen.numerics.lanes import planes_for
from hwgen.util.files import cache_folder, staged

WEIGHT_BITS = [int(bits) for bits in os.environ.get("HWGEN_WEIGHT_BITS", "8,4").split(",")]
CONTEXT, PASSAGES = 512, 4
PARAGRAPHS = list(dict.fromkeys(x for name in sorted(topics) for x in topics[name].split("\n\n")))

Frames = Mapping[str, np.ndarray]


def _graphs(
    name: str, quantizer: Callable[..., ops.Model]
) -> Iterator[tuple[str, bool, g.Graph, Figure]]:
    """For each width: a label, whether the targets apply, the graph, and the time it took."""
    for bits in WEIGHT_BITS:
        label, began = f"{name}, {bits}-bit weights", time.process_time()
        graph = lower(quantizer(weight_bits=bits))
        seconds = Figure(f"{label}: CPU seconds to quantize", time.process_time() - began)
        with staged(stored_model(name, bits)) as scratch:
            scratch.write_bytes(storage.dumps(graph))
        yield label, bits == 8, graph, seconds


def _golden(graph: g.Graph, x: Frames) -> np.ndarray:
    return host.infer_named(graph, x)[graph.outputs[0].name]


def _each(x: Frames) -> Iterator[Frames]:
    for values in zip(*x.values(), strict=True):
        yield {name: frame[None] for name, frame in zip(x, values, strict=True)}


def _onnxruntime(path: str | Path, x: Frames) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, frame)[0] for frame in _each(x)])


def _second_bytes(label: str, graph: g.Graph) -> Figure:
    products = [node for node in graph.nodes if isinstance(node, g.Project | g.MatMul)]
    planes = [planes_for(node.source.span) for node in products]
    mean = np.average(planes, weights=[node.macs for node in products])
    return Figure(f"{label}: MACs added by wide operands, %", 100 * (mean - 1))


def minilm() -> Iterator[Figure]:
    """Paragraphs, padded or cut to 128 tokens. The embedding is the mean of the unpadded ones."""
    files = ["onnx/model.onnx", "tokenizer.json"]
    folder = Path(snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files))
    path, tokenizer = folder / files[0], Tokenizer(read_tokenizer(folder))

    def padded(text: str) -> list[int]:
        *words, separator = tokenizer.encode(text)
        return [*words[:127], separator, *[0] * 128][:128]

    def frames(texts: list[str], count: int) -> Frames:
        ids = np.array([padded(text) for text in texts[:: len(texts) // count][:count]])
        return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}

    def embeddings(tokens: np.ndarray) -> np.ndarray:
        sums = (tokens * x["attention_mask"][..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    half = len(PARAGRAPHS) // 2
    calibration, x = frames(PARAGRAPHS[:half], 64), frames(PARAGRAPHS[half:], 100)
    expected = embeddings(_onnxruntime(path, x))
    quantizer = partial(quantize, read_file(path, calibration), calibration)
    for label, has_target, graph, seconds in _graphs("MiniLM", quantizer):
        cosines = np.vecdot(expected, embeddings(_golden(graph, x)))
        yield Figure(
            f"{label}: mean cosine, %", 100 * cosines.mean(), at_least=99 if has_target else None
        )
        yield Figure(f"{label}: least cosine, %", 100 * cosines.min())
        yield from (_second_bytes(label, graph), seconds)


def vit() -> Iterator[Figure]:
    """On crops of a few photographs. They have no labels, so this is not ImageNet accuracy."""
    path = cache_folder() / "vit-base-patch16-224.onnx"
    needs = ["skimage", "sklearn", *([] if path.exists() else ["torch", "transformers"])]
    if not all(map(importlib.util.find_spec, needs)):
        print("vit: not run. pip install torch onnxscript transformers scikit-image scikit-learn")
        return
    from examples.npu.photographs import random_crops

    if not path.exists():
        _export_vit(path)
    calibration, x = (
        {"pixel_values": _from_imagenet_scale(random_crops(names, each))}
        for names, each in ((CALIBRATION_PHOTOGRAPHS, 4), (HELD_OUT_PHOTOGRAPHS, 20))
    )
    expected = _onnxruntime(path, x)
    quantizer = partial(quantize, read_file(path, calibration), calibration)
    for label, has_target, graph, seconds in _graphs("ViT-B16", quantizer):
        scores = _golden(graph, x)
        same = 100 * np.mean(scores.argmax(1) == expected.argmax(1))
        yield Figure(f"{label}: same class, %", same, at_least=95 if has_target else None)
        yield Figure(f"{label}: signal to noise, dB", decibels(expected, scores))
        yield from (_second_bytes(label, graph), seconds)


def _from_imagenet_scale(crops: np.ndarray) -> np.ndarray:
    """ViT takes pixels from -1 to 1."""
    from examples.npu.photographs import DEVIATION, MEAN

    return 2 * (crops * DEVIATION[:, None, None] + MEAN[:, None, None]) - 1


def _export_vit(path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
    with staged(path) as scratch:
        names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
        torch.onnx.export(
            model, (torch.zeros(1, 3, 224, 224),), scratch, **names, external_data=False
        )


def _decoder(name: str, repository: str) -> Iterator[Figure]:
    """Evenly spaced passages that fill the context. Both models are given the true text."""
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(snapshot_download(repository, allow_patterns=files))
    tokenizer = Tokenizer(read_tokenizer(folder))
    starts = range(0, len(PARAGRAPHS), len(PARAGRAPHS) // PASSAGES)[:PASSAGES]
    ids = np.array([tokenizer.encode("\n\n".join(PARAGRAPHS[at:]))[:CONTEXT] for at in starts])
    x = {"tokens": ids, "positions": np.tile(np.arange(CONTEXT), (PASSAGES, 1))}

    def predictions(run: Callable[[Frames], np.ndarray]) -> tuple[np.ndarray, float]:
        """The likeliest token after each, and the perplexity."""
        best, losses = [], []
        for frame in _each(x):
            (logits,), (following,) = run(frame), frame["tokens"][:, 1:]
            best.append(logits.argmax(1))
            losses.append(-log_softmax(logits, 1)[np.arange(CONTEXT - 1), following])
        return np.array(best), float(np.exp(np.mean(losses)))

    model = read_folder(folder, CONTEXT)
    whole = sampling.resized(model, CONTEXT, CONTEXT)
    expected, reference = predictions(lambda frame: evaluate.infer(whole, frame)["logits"])
    yield Figure(f"{name}, float: perplexity", reference)
    quantizer = partial(quantize_decoder, model, first_token=read_config(folder).first_token)
    for label, has_target, graph, seconds in _graphs(name, quantizer):
        best, perplexity = predictions(partial(_golden, resized(graph, CONTEXT, CONTEXT)))
        same, change = 100 * np.mean(best == expected), 100 * (perplexity / reference - 1)
        yield Figure(f"{label}: same next token, %", same, at_least=90 if has_target else None)
        yield Figure(f"{label}: change of perplexity, %", change, *(3, -3) if has_target else ())
        yield seconds


def distilgpt2() -> Iterator[Figure]:
    return _decoder("distilgpt2", "distilbert/distilgpt2")


def gpt2() -> Iterator[Figure]:
    return _decoder("GPT-2", "openai-community/gpt2")


def smollm2() -> Iterator[Figure]:
    return _decoder("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")


if __name__ == "__main__":
    main(minilm, vit, distilgpt2, gpt2, smollm2)
