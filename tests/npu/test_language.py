"""Language models, from a folder to text on the Verilog."""

import json
import shutil
import time

import numpy as np
import pytest

import hwgen
from hwgen import CheckError, InputError, Npu
from hwgen.model.language.golden import GoldenDecoder
from hwgen.model.language.text import Tokenizer
from hwgen.npu.language import estimates
from hwgen.npu.language.programs import Traffic, program_sizes, runs
from hwgen.verify import runner
from hwgen.verify.text import Writer
from testing.decoders import FIXTURES, recorded, saved, with_tokenizer
from tests.npu.conftest import OPTIONS, small_model

HARDWARE = {"name": "npu", **OPTIONS["tall"]}
SEVEN_B = {"model_type": "llama", "max_position_embeddings": 4096}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A bundle whose model's folder is gone."""
    parent = tmp_path_factory.mktemp("language")
    folder = with_tokenizer(saved(parent, "llama_biased"))
    bundle = hwgen.generate(Npu(model=folder, context=16, **HARDWARE), parent / "npu")
    shutil.rmtree(folder)
    return bundle


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original, tmp_path / "npu")


def config_only(parent, settings):
    (parent / "config.json").write_text(json.dumps(settings))
    return parent


def test_a_prompt_is_continued_on_the_verilog_as_the_estimate_says(original, cli, tmp_path):
    facts = cli("run", original, "--prompt", "the cat", "--tokens", "3", "--json").json
    text = facts["prompt_tokens"] + facts["tokens"]
    logits = hwgen.run(original, np.array([text]), engine="golden").output[0]
    assert facts["tokens"] == logits[-4:-1].argmax(1).tolist()
    assert 0 < facts["prompt_cycles"] < 4 * facts["cycles_per_token"]

    shutil.copy(FIXTURES / "llama_biased/config.json", tmp_path)
    for design in original, Npu(model=tmp_path, context=16, **HARDWARE):
        estimate = hwgen.estimate(design).report.facts
        for key in "cycles_per_token", "bytes_per_token":
            assert estimate[key] == pytest.approx(facts[key], rel=0.03)


def test_the_seconds_leave_out_compiling_the_verilog(original, monkeypatch):
    compile_runner, clock = runner.compile_runner, time.perf_counter

    def slowly(bundle):
        monkeypatch.setattr(time, "perf_counter", lambda: clock() + 1e6)
        return compile_runner(bundle)

    monkeypatch.setattr(runner, "compile_runner", slowly)
    with hwgen.Runtime(original) as runtime:
        assert 0 < runtime.generate("a", 1).report.facts["seconds"] < 1e6


def test_token_ids_give_pytorchs_logits_after_each(original):
    tokens, logits = recorded("llama_biased")
    assert np.abs(hwgen.run(original, tokens, engine="golden").output - logits).max() < 0.05
    assert hwgen.run(original, tokens[0, :4].reshape(2, 2)).output.shape == (2, 2, 70)


def test_a_runtime_keeps_its_text_from_call_to_call(original):
    expected = hwgen.run(original, np.array([[9, 8, 7]]), engine="golden").output[0]
    with hwgen.Runtime(original) as runtime:
        with pytest.raises(InputError, match="`prompt` first"):
            runtime.step(1)
        assert (runtime.prompt([9, 8]) == expected[1]).all()
        with pytest.raises(InputError, match="70 is not a token id"):
            runtime.step(70)
        assert (runtime.step(7) == expected[2]).all()
        assert (runtime.prompt([9]) == expected[0]).all()


def test_logits_that_differ_from_the_golden_models_end_the_text(original, monkeypatch):
    assert hwgen.load(original).check_program(np.random.default_rng(0)).fault is None
    right = GoldenDecoder.last_logits
    monkeypatch.setattr(GoldenDecoder, "last_logits", lambda self, x, at: right(self, x, at) + at)
    with hwgen.Runtime(original) as runtime:
        with pytest.raises(CheckError, match="differ after 2 tokens"):
            runtime.generate("a", 3)
        with pytest.raises(InputError, match="`prompt` first"):
            runtime.step(1)


def test_a_prompt_is_neither_padded_nor_cut_as_the_file_asks(tmp_path):
    ends = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<pad>"}
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    with_tokenizer(tmp_path, padding={"strategy": {"Fixed": 9}, **ends}, truncation=cut)
    assert Tokenizer((tmp_path / "tokenizer.json").read_text()).encode("abc") == [3, 4, 5]


def test_text_comes_in_whole_characters_and_stops_at_the_end_token(original, monkeypatch, tmp_path):
    tokenizer = Tokenizer((with_tokenizer(tmp_path) / "tokenizer.json").read_text())
    script, pieces = [*tokenizer.encode(" aé"), 2, 5], []
    logits = iter(np.eye(70)[script])
    monkeypatch.setattr(Writer, "_append", lambda *_, **__: next(logits))
    result = hwgen.Runtime(original, "golden").generate("the", on_text=pieces.append)
    assert (result.tokens, result.text, pieces) == (script[:-1], " aé", [" ", "a", "é"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--prompt", ""], "prompt is empty"),
        (["--prompt", "123"], "knows no part of the prompt"),
        (["--prompt", "a" * 17], "17 tokens, but the context is 16"),
        (["--prompt", "abc", "--tokens", "14"], "context of 16. Give --tokens 13"),
        (["--prompt", "abc", "--tokens", "0"], "at least 1"),
        (["--prompt", "a", "--input", "x.npy"], "either --input"),
        ([], "either --input"),
    ],
)
def test_a_bad_prompt_is_refused(original, cli, words, cause):
    refusal = cli("run", original, *words, "--json").json
    assert refusal["status"] == 2
    assert cause in refusal["error"]


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([1, 2], r"x\[None\]"),
        ([[1.5]], "1.5 is not a token id"),
        ([[-1]], "-1 is not a token id"),
        ([[]], "no tokens"),
        ([[0] * 17], "context is 16"),
    ],
)
def test_bad_ids_are_refused(original, ids, cause):
    with pytest.raises(InputError, match=cause):
        hwgen.run(original, np.array(ids))


def test_reload_goes_between_kinds_of_model(bundle):
    hwgen.reload(bundle, FIXTURES / "gpt2")
    assert hwgen.estimate(bundle).report.facts["context"] == 16
    with pytest.raises(InputError, match=r"no tokenizer.*tokenizer\.json"):
        hwgen.Runtime(bundle).prompt("a")
    with pytest.raises(InputError, match="--context is for a language model"):
        hwgen.reload(bundle, small_model(), context=8)
    hwgen.reload(bundle, small_model())
    with pytest.raises(InputError, match="no language model"):
        hwgen.Runtime(bundle).generate("a")
    assert hwgen.estimate(bundle).report.facts["matches_verilog"]


@pytest.mark.parametrize(
    ("family", "settings", "options", "cause"),
    [
        (Npu, {"model_type": "mamba"}, {}, "model_type 'mamba'"),
        (Npu, SEVEN_B, {"context": 4097}, "4,096 positions"),
        (Npu, SEVEN_B, {"input_format": "uint8"}, "--input-format"),
        (hwgen.Cnn, SEVEN_B, {}, "Give it to an npu"),
    ],
)
def test_a_folder_that_cannot_be_built_is_refused(tmp_path, family, settings, options, cause):
    with pytest.raises(InputError, match=cause):
        family(model=config_only(tmp_path, settings), **options).describe()


def test_programs_cover_every_text_and_read_little_more_than_they_need(tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_attention_heads": 8}
    folder = config_only(tmp_path, SEVEN_B | sizes | {"num_key_value_heads": 2})
    design = Npu(model=folder, context=2048, rows=32, cols=32)
    machine = design.plan.machine
    sample = design._outline.sample(machine)
    programs = program_sizes(sample.graph, machine, sample.scale)
    traffic = Traffic.of(sample.graph, machine, sample.scale)
    assert len(programs) <= 14
    for position in range(2048):
        ((step, _),) = runs(programs, position, 1)
        assert position < step.length
        assert traffic.at(step.length - 1) < 1.025 * traffic.at(position)
    for count in 2, 17, 50, 300, 2048:
        taken = list(runs(programs, 0, count))
        assert [n for _, places in taken for n in places] == list(range(count))
        assert all(places.stop <= x.length and len(places) <= x.rows for x, places in taken)
        assert taken[-1][0].rows == 1


@pytest.mark.long
@pytest.mark.parametrize("weight_bits", [8, 4])
def test_a_sample_takes_as_long_as_the_whole(tmp_path, monkeypatch, weight_bits):
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_attention_heads": 16,
        "vocab_size": 16000,
    }
    folder = config_only(tmp_path, SEVEN_B | sizes | {"num_hidden_layers": 3})
    options = {"model": folder, "rows": 32, "cols": 32, "part": "xck26", "weight_bits": weight_bits}
    sampled = Npu(**options).describe().facts
    monkeypatch.setattr(estimates, "_PASSES", 1 << 30)
    whole = Npu(**options).describe().facts
    for key in "cycles_per_token", "bytes_per_token", "utilization":
        assert sampled[key] == pytest.approx(whole[key], rel=0.02), key
    key = "prompt_tokens_per_second"
    assert sampled[key] == pytest.approx(whole[key], rel=0.05)
    assert sampled["needed_bytes_per_token"] == whole["needed_bytes_per_token"]


def test_a_model_too_large_to_build_still_has_an_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr(estimates, "_PASSES", 200)
    folder = config_only(tmp_path, SEVEN_B | {"intermediate_size": 10240})
    options = {"rows": 32, "cols": 64, "bus_width": 512, "part": "xck26", "clock": 400}
    report = Npu(model=folder, context=2, **options).describe()
    weights = 32 * 4096 * (4 * 4096 + 3 * 10240) + 4096 * 32000
    assert report.facts["needed_bytes_per_token"] == pytest.approx(weights + 2 * 2**18, rel=1e-4)
    # The bus could carry 25.6 GB/s.
    assert 0.8 < report.facts["tokens_per_second"] * weights / 19.2e9 < 1
    text = " ".join(report.sections[0].paragraphs)
    assert not report.facts["fits_memory"]
    assert "the limit is 4 GiB" in text
    assert "the xck26 has 4 GiB" in text


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_of_a_folder_is_refused_with_the_way_out(name):
    with pytest.raises(InputError, match="Give its folder"):
        hwgen.read_model(FIXTURES / "gpt2" / name)
