import math
import os
import subprocess
import sys

import pytest
import torch
import transformers

import pumice
from conftest import DEVICE, PROGRAM
from language_models import FAMILIES, byte_tokenizer, greedy, random_model, with_logits

PROMPT = [5, 17, 250, 3, 99, 41, 7, 8, 120]


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens_are_those_of_transformers(device, family):
    original = random_model(family)
    where = device if family in ("gemma3_text", "qwen3_moe", "mamba") else "reference"
    model = pumice.LanguageModel.from_transformers(original, context_length=32, device=where)
    answer = list(model.generate_tokens(PROMPT, max_new_tokens=8))
    assert answer == greedy(original, PROMPT, 8)
    assert len(set(answer)) > 3
    assert (model.finish_reason, model.reused_tokens) == ("length", 0)

    longer, edited = [*PROMPT, *answer, 1, 2], [*PROMPT[:6], 9, 9]
    assert list(model.generate_tokens(longer, max_new_tokens=4)) == greedy(original, longer, 4)
    assert model.reused_tokens == len(PROMPT) + 7
    assert list(model.generate_tokens(edited, max_new_tokens=4)) == greedy(original, edited, 4)
    assert model.reused_tokens == (0 if family == "mamba" else 6)


def test_experts_are_rounded_too_at_fp16(device):
    original = random_model("qwen3_moe", num_hidden_layers=1, hidden_size=256, moe_intermediate_size=256)
    experts = original.model.layers[0].mlp.experts
    for weight in (experts.gate_up_proj, experts.down_proj):
        weight.data = torch.randint(-8, 8, weight.shape) / 64
        weight.data[..., ::32] = -8 / 64
    options = {"precision": "fp16", "weights": "int4", "keep_fp32": ["self_attn", "lm_head", "embed_tokens"]}
    model = pumice.LanguageModel.from_transformers(original, context_length=16, device=device, **options)
    tokens = torch.tensor([PROMPT[:1]])
    actual, expected = model.model(tokens, torch.arange(1)), original(tokens).logits[0, -1]
    assert (actual - expected).norm() < 5e-3 * expected.norm()
    others = sum(weight.numel() for name, weight in original.named_parameters() if "experts" not in name)
    assert model.model.summary().weight_bytes < 4 * others + 0.65 * 4 * 3 * 256 * 256


def expected_answer(chat, messages, count):
    original, tokenizer, _ = chat
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return tokenizer.decode(greedy(original, prompt, count), skip_special_tokens=True)


def test_a_long_message_is_read_in_chunks_until_the_context_is_full(chat):
    model = pumice.LanguageModel.load(chat[2], device="reference")
    messages = [{"role": "user", "content": "\N{ROCK} {{ 1 }}" * 47}]
    assert "".join(model.generate(messages, max_new_tokens=12)) == expected_answer(chat, messages, 12)
    tokens = chat[1].apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    with pytest.raises(pumice.ContextFullError, match="context_length is 600") as full:
        list(model.generate(messages))
    assert (full.value.text, model.finish_reason) == (
        expected_answer(chat, messages, 600 - len(tokens)),
        "context_full",
    )
    with pytest.raises(pumice.ContextFullError, match="the prompt has 601 tokens"):
        model.generate("x" * 601)


def test_the_penalty_is_that_of_transformers(chat):
    model = pumice.LanguageModel.load(chat[2], device="reference")
    answer = list(model.generate_tokens(PROMPT, max_new_tokens=40, repetition_penalty=1.5))
    assert answer == greedy(chat[0], PROMPT, 40, repetition_penalty=1.5) != greedy(chat[0], PROMPT, 40)


def test_answers_end_when_stopped_left_or_replaced(chat, device):
    model, expected = pumice.LanguageModel.load(chat[2], device=device), greedy(chat[0], PROMPT[:2], 5)
    first = model.generate_tokens(PROMPT[:2])
    assert next(first) == expected[0]
    model.stop()
    assert (list(first), model.finish_reason) == ([], "stopped")
    left = model.generate_tokens(PROMPT[1:3], temperature=1)
    next(left)
    assert list(model.generate_tokens(PROMPT[:2], max_new_tokens=5)) == expected
    with pytest.raises(pumice.CancelledError, match="later answer"):
        next(left)
    assert list(model.generate_tokens(PROMPT[:2], max_new_tokens=0)) == []


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("", {}, "no token"),
        ("\ud800", {}, "not valid Unicode"),
        (["Hi"], {}, "list of messages"),
        ([{"role": "tool", "content": ""}], {}, "refuses the messages: 'no tools'"),
        ("a", {"temperature": math.nan}, "temperature must be"),
        ("a", {"top_p": 1.5}, "top_p must be"),
        ("a", {"top_k": 0.5}, "top_k takes"),
        ("a", {"repetition_penalty": 0}, "repetition_penalty must be"),
        ("a", {"beams": 2}, "no option 'beams'"),
    ],
)
def test_bad_calls_are_named(chat, prompt, options, cause):
    with pytest.raises(pumice.InvalidArgumentError, match=cause):
        pumice.LanguageModel.load(chat[2], device="reference").generate(prompt, **options)


def test_bad_files_are_named(chat, network):
    with pytest.raises(pumice.InvalidArgumentError, match="no language model"):
        pumice.LanguageModel.load(network.path, device="reference")
    with pytest.raises(pumice.InvalidFileError, match="the line 'context=5'"):
        with_logits(torch.zeros(1, 4), "reference", "context=5")
    model = with_logits(torch.tensor([[0, math.nan]]), "reference", "\ufeffcontext_length = 5\r\n\r\n")
    with pytest.raises(pumice.InvalidArgumentError, match="not finite"):
        list(model.generate_tokens([0]))
    with pytest.raises(pumice.InvalidArgumentError, match="the vocabulary has 2"):
        model.generate_tokens([2])
    template = {"chat_template.jinja": "{{ messages.__class__.__mro__ }}"}
    pumice.load(chat[2], device="reference").save("other.pumice", attachments=template)
    with pytest.raises(pumice.InvalidArgumentError, match="unsafe"):
        pumice.LanguageModel.load("other.pumice", device="reference").generate([{"role": "user", "content": ""}])


def test_pieces_are_whole_characters_and_end_at_a_stop_token():
    tokenizer = byte_tokenizer()
    tokens = torch.tensor([*tokenizer.encode("é \N{ROCK}"), 299])
    files = {"tokenizer.json": tokenizer.backend_tokenizer.to_str()}
    model = with_logits(torch.eye(300)[tokens], "reference", "context_length=99\nstop_token=299", **files)
    assert (list(model.generate("a")), model.finish_reason) == (["é", " ", "\N{ROCK}"], "stop_token")


@pytest.mark.parametrize(
    "options",
    [{}, {"top_p": 0.6}, {"top_p": 0.0}, {"top_k": 5}, {"top_k": 6, "top_p": 0.7}, {"top_k": 300, "top_p": 0.7}],
    ids=str,
)
def test_draws_have_the_distribution_of_transformers(device, options):
    logits, count = torch.randn(1, 2500) - 6, 1500
    likely = torch.tensor([0, 1023, 1024, 2499, 700, 1500, 31, 2048])
    logits[0, likely], logits[0, 5] = torch.linspace(1, -1, 8), -math.inf
    scores = transformers.TopKLogitsWarper(options.get("top_k", 2500))(None, logits / 0.8)
    expected = transformers.TopPLogitsWarper(options.get("top_p", 1))(None, scores).softmax(1)[0]

    model = with_logits(logits, device)
    how = {"temperature": 0.8, "seed": 2**63 + 1, **options}
    tokens = list(model.generate_tokens([0], max_new_tokens=count, **how))
    shares = torch.bincount(torch.tensor(tokens), minlength=2500) / count
    assert shares[expected == 0].sum() == 0
    assert ((shares - expected).abs() <= 4 * (expected * (1 - expected) / count).sqrt())[likely].all()
    assert list(model.generate_tokens([0], max_new_tokens=30, **how)) == tokens[:30]
    other = list(model.generate_tokens([0], max_new_tokens=30, **how | {"seed": 1}))
    assert (other == tokens[:30]) == (options.get("top_p") == 0)


@pytest.mark.parametrize("newer_tokenizers", [False, True])
def test_command_keeps_the_conversation_without_pytorch(chat, tmp_path, newer_tokenizers):
    if newer_tokenizers:  # Transformers holds the tests' own copy below version 1.
        install = ["pip", "install", "--quiet", "--no-deps", "--target", tmp_path, "tokenizers~=1.0"]
        subprocess.run([sys.executable, "-m", *install], check=True)
    for name in ("torch", "transformers"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = {"PUMICE_PYTHON": sys.executable, "PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}

    def run(*words, text=""):
        call = [PROGRAM, "chat", *words, "--max-new-tokens", "6", "--device", DEVICE or "reference"]
        return subprocess.run(call, input=text.encode(), capture_output=True, env=os.environ | environment)

    messages = [{"role": "user", "content": "Hi"}]
    first = expected_answer(chat, messages, 6)
    messages += [{"role": "assistant", "content": first}, {"role": "user", "content": "More"}]
    answers = [first, expected_answer(chat, messages, 6), first]
    shown = ("".join(c if c.isprintable() or c in "\t\n" else ascii(c)[1:-1] for c in text) for text in answers)
    assert run(chat[2], text="Hi\r\n\nMore\n/reset\nHi").stdout.decode() == "".join(f"{text}\n" for text in shown)
    missing = run("gone.pumice")
    assert (missing.returncode, b"gone.pumice" in missing.stderr) == (2, True)
    assert b"needs PyTorch" in run("some/name").stderr
