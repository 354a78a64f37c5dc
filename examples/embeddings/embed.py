"""Embeds sentences with MiniLM on an NPU, and says how alike they are."""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import hwgen

MODEL, TOKENS = "Xenova/all-MiniLM-L6-v2", 32
SENTENCES = "A dog runs across the lawn.", "A puppy is playing outside.", "Taxes are due in April."


def frames(sentences: list[str]) -> dict[str, np.ndarray]:
    """The model's three inputs, with each sentence padded or cut to `TOKENS`."""
    settings = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())
    settings["padding"]["strategy"]["Fixed"] = settings["truncation"]["max_length"] = TOKENS
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    if hasattr(tokenizer, "compile"):  # Since tokenizers 1.0
        tokenizer = tokenizer.compile()
    encoded = [tokenizer.encode(sentence) for sentence in sentences]
    return {
        "input_ids": np.array([each.ids for each in encoded]),
        "attention_mask": np.array([each.attention_mask for each in encoded]),
        "token_type_ids": np.array([each.type_ids for each in encoded]),
    }


def generate(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    calibration = frames(Path(__file__).with_name("calibration.txt").read_text().splitlines())
    model = folder / "minilm_int8.onnx"
    hwgen.quantize(hf_hub_download(MODEL, "onnx/model.onnx"), calibration, model)
    hwgen.generate(hwgen.Npu(model=model, rows=32, cols=32, part="xck26"), folder / "npu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--folder", type=Path, default=Path("rtl_out/embeddings"))
    parser.add_argument("--golden", action="store_true", help="skip the Verilog simulation")
    options = parser.parse_args()
    inputs = frames(options.sentences)
    try:
        if not (options.folder / "npu/manifest.json").exists():
            generate(options.folder)
        engine = "golden" if options.golden else "rtl"
        result = hwgen.run(options.folder / "npu", inputs, engine=engine)
    except hwgen.HwgenError as error:
        parser.exit(error.status, f"{error}\n")

    # This export ends with a vector for each token. A sentence's is their sum, at length 1.
    sums = (result.output * inputs["attention_mask"][..., None]).sum(1)
    embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    for cosines, sentence in zip(embeddings @ embeddings.T, options.sentences, strict=True):
        print(*(f"{cosine:5.2f}" for cosine in cosines), "", sentence)
    if not options.golden:
        latency = result.report.facts["latency"]
        print(f"The Verilog equals the golden model, in {latency:,} cycles a sentence.")


if __name__ == "__main__":
    main()
