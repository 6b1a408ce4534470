"""Models from config.json compute what transformers does, under any layout, and open there afterwards."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from comparing import DEVICE, assert_same_change, read_losses
from helping import answer, summary
from language_models import (
    BEGIN,
    END,
    OVER,
    edit_json,
    greedy,
    loss_of,
    make_model,
    take_steps,
    tokenize,
    write_job,
)

pytestmark = pytest.mark.usefixtures("folder")
LAYOUTS = {
    "llama": "-n 3 parallel.mode=model parallel.schedule=zero_bubble_v data.pack=true",
    "mistral": "-n 2 parallel.shard=gradients parallel.micro_batches=2 parallel.shares=1,2",
    "qwen2": "-n 2 parallel.loss=primary data.pack=true",
    "qwen3": "-n 4 parallel.mode=hybrid parallel.recompute=true data.pack=true",
    "gpt2": "-n 2 parallel.mode=model parallel.split=transformer.wpe data.pack=true",
}


def parameters(model):
    return {name: tensor.detach().clone() for name, tensor in model.named_parameters()}


def generate(ptrain, source, *arguments, prompt="The user asks"):
    return answer(ptrain("generate", source, "--prompt", prompt, "--json", DEVICE, *arguments))


def logits_of(ptrain, tokens, *arguments, source="base"):
    np.save("x.npy", tokens.numpy())
    ptrain("predict", source, "--input", "x.npy", "--output", "out.npy", DEVICE, *arguments)
    return torch.from_numpy(np.load("out.npy"))


def draw_tokens(length):
    return torch.randint(300, (2, length), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("family", LAYOUTS)
def test_losses_and_gradients(ptrain, folder, family):
    """Short and long answers weigh by their tokens, and packed records neither see nor teach each other."""
    model, _ = make_model(family)
    write_job()
    before = parameters(model)
    losses = take_steps(model, tokenize(ptrain))
    for layout in "-n 1", LAYOUTS[family]:
        ptrain("a.ini", "--overwrite", DEVICE, *layout.split())
        assert read_losses(folder) == pytest.approx(losses, abs=2e-5)
        assert_same_change(folder, before, parameters(model), 2e-4)
    loaded, report = transformers.AutoModelForCausalLM.from_pretrained("run", output_loading_info=True)
    assert not any(report.values()) and type(loaded) is type(model)
    assert loss_of(loaded, tokenize(ptrain)).item() == pytest.approx(
        loss_of(model, tokenize(ptrain)).item(), abs=1e-4
    )


@pytest.mark.parametrize("family", LAYOUTS)
def test_greedy_tokens(ptrain, family):
    """The prompt is longer than the sliding windows."""
    model, tokenizer = make_model(family)
    prompt = tokenizer("The user asks, and the assistant thinks").input_ids
    expected = greedy(model, prompt, 12, vocabulary=len(tokenizer))
    assert len(expected) > 4
    for workers in "1", "3":
        arguments = ["-n", workers, "--temperature", "0", "--tokens", "12"]
        found = generate(ptrain, "base", *arguments, prompt="The user asks, and the assistant thinks")
        assert (found["prompt_tokens"], found["tokens"]) == (prompt, expected)


def test_a_prompt_in_chunks(ptrain):
    model, tokenizer = make_model(max_position_embeddings=600)
    text = "q z " * 140
    found = generate(ptrain, "base", "--temperature", "0", "--tokens", "4", prompt=text)
    assert 512 < len(found["prompt_tokens"]) < 596
    assert found["tokens"] == greedy(model, found["prompt_tokens"], 4, vocabulary=len(tokenizer))


def test_sampling_and_stops(ptrain):
    model, tokenizer = make_model()
    plain = generate(ptrain, "base", "--temperature", "0", "--tokens", "20")
    for narrowing in ["--top-k", "1"], ["--top-p", "0.0001"]:
        assert generate(ptrain, "base", "--temperature", "5", "--tokens", "20", *narrowing) == plain
    for narrowing, allows in [
        (["--top-k", "3"], lambda rank, above: rank < 3),
        (["--top-p", "0.2"], lambda rank, above: above < 0.2 + 1e-4),
    ]:
        found = generate(ptrain, "base", "--temperature", "1", "--tokens", "30", *narrowing)
        tokens, ranks = found["prompt_tokens"], []
        for token in found["tokens"]:
            odds = model(torch.tensor([tokens])).logits[0, -1, : len(tokenizer)].softmax(0)
            ranks.append((odds > odds[token]).sum().item())
            assert allows(ranks[-1], odds[odds > odds[token]].sum().item())
            tokens = [*tokens, token]
        assert max(ranks) > 0

    arguments = ["--temperature", "3", "--tokens", "60"]
    text = generate(ptrain, "base", *arguments)["text"]
    stop = next(text[i : i + 3] for i in range(8, len(text)) if text[i : i + 3].isascii())
    found = generate(ptrain, "base", *arguments, "--stop", "never written", f"--stop={stop}")
    assert (found["text"], found["finish_reason"]) == (text[: text.index(stop)], "stop")


def test_every_end_token_stops_it(ptrain):
    make_model("qwen3")
    tokens = generate(ptrain, "base", "--temperature", "0", "--tokens", "8")["tokens"]
    edit_json("base/generation_config.json", eos_token_id=[END, tokens[3]])
    found = generate(ptrain, "base", "--temperature", "0", "--tokens", "8")
    assert (found["tokens"], found["finish_reason"]) == (tokens[: tokens.index(tokens[3])], "end")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_turn_is_learned_and_ends(ptrain, family):
    """The template ends it with another token than the model's, and writes a start token of its own."""
    make_model(family, pad_token_id=END)
    edit_json("base/generation_config.json", top_k=7, do_sample=True)
    record = {"messages": [{"role": "user", "content": "one?"}, {"role": "assistant", "content": "yes"}]}
    write_job(records=[record])
    ptrain("a.ini", "train.optimizer=adam", "train.lr=0.01", "train.steps=25", DEVICE)
    assert (
        ptrain("generate", "run", "--chat", "--prompt", "one?", "--temperature", "0", DEVICE).stdout
        == "yes\n"
    )

    tokenizer = transformers.AutoTokenizer.from_pretrained("run")
    model = transformers.AutoModelForCausalLM.from_pretrained("run")
    inputs = tokenizer.apply_chat_template(
        record["messages"][:1], add_generation_prompt=True, return_tensors="pt"
    )
    prompt = generate(ptrain, "run", "--chat", prompt="one?")["prompt_tokens"]
    assert prompt == inputs.input_ids[0].tolist() and prompt.count(BEGIN) == 1
    written = model.generate(**inputs, do_sample=False, max_new_tokens=9)[0, len(prompt) :]
    assert tokenizer.decode(written) == "yes<|over|>"
    assert (model.config.eos_token_id, model.config.pad_token_id, model.generation_config.top_k) == (
        END,
        END,
        7,
    )


def test_both_spellings_of_rope(ptrain):
    scaling = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_type": "llama3"}
    scaling["original_max_position_embeddings"] = 64
    model, _ = make_model(rope_parameters=scaling | {"rope_theta": 500000.0}, head_dim=32)
    tokens = draw_tokens(100)
    expected = model(tokens).logits.detach()
    torch.testing.assert_close(logits_of(ptrain, tokens), expected, rtol=0, atol=1e-4)
    edit_json("base/config.json", rope_parameters=None, rope_scaling=scaling, rope_theta=500000.0)
    torch.testing.assert_close(logits_of(ptrain, tokens), expected, rtol=0, atol=1e-4)
    edit_json("base/config.json", rope_scaling=scaling | {"factor": 8.0})
    assert (logits_of(ptrain, tokens) - expected).abs().max() > 1e-2

    model, _ = make_model(
        rope_parameters={"rope_type": "linear", "factor": 4.0}, attention_bias=True, mlp_bias=True
    )
    torch.testing.assert_close(logits_of(ptrain, tokens), model(tokens).logits.detach(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("family", ["mistral", "qwen2"])
def test_sliding_windows_in_16_bits(ptrain, family):
    """This takes the fused path, and then the plain one."""
    model, _ = make_model(family)
    tokens = draw_tokens(12)
    expected = model(tokens).logits.detach()
    for path in "auto", "plain":
        error = logits_of(ptrain, tokens, "train.precision=fp16", f"device.attention={path}") - expected
        assert error.abs().max() < 0.02
    edit_json("base/config.json", sliding_window=5)
    assert (logits_of(ptrain, tokens) - expected).abs().max() > 0.1


def test_bf16_trains_as_fp32_does(ptrain, folder):
    model, _ = make_model("qwen3")
    write_job()
    before = parameters(model)
    losses = take_steps(model, tokenize(ptrain))
    ptrain("a.ini", "train.precision=bf16", "data.pack=true", "-n", "2", "parallel.mode=model", DEVICE)
    assert read_losses(folder) == pytest.approx(losses, abs=0.02)
    assert_same_change(folder, before, parameters(model), 0.05)


def test_refused_configs(ptrain):
    make_model()
    good = Path("base/config.json").read_text()
    for change, message in [
        (
            {"model_type": "gemma"},
            "it describes a transformers gemma; ptrain reads the model_types gpt2, llama",
        ),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2}}, "its rope_type is yarn"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "its rope_type is dynamic"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 2}}, "lacks a factor or a length"),
        ({"partial_rotary_factor": 0.5}, "its partial_rotary_factor is 0.5"),
        ({"hidden_act": "gelu"}, "its hidden_act is gelu"),
        ({"quantization_config": {"quant_method": "awq"}}, "it has a quantization_config"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "describes a LlamaForSequenceClassification"),
        ({"hidden_size": None}, "it has no hidden_size"),
        ({"num_hidden_layers": "2"}, "its num_hidden_layers isn't a number"),
        ({"tie_word_embeddings": False}, "it has no tensor lm_head.weight"),
    ]:
        Path("base/config.json").write_text(good)
        edit_json("base/config.json", **change)
        assert message in ptrain("generate", "base", "--prompt", "a", status=2).stderr
    Path("base/config.json").write_text(good)
    write_job()
    for override, message in [
        ("model.preset=gpt2", "it describes a llama, and model.preset is gpt2"),
        ("model.heads=2", "its num_attention_heads is 4, but the model has 2"),
        ("data.context=257", "a sample has 257 tokens, and the model 256 positions"),
    ]:
        assert message in ptrain("a.ini", override, status=2).stderr


def test_shards_and_a_resume_without_them(ptrain):
    model, _ = make_model("qwen2")
    Path("base/model.safetensors").unlink()
    model.save_pretrained("base", max_shard_size="20KB")
    write_job()
    ptrain("a.ini", "output.dir=whole", "train.steps=4", DEVICE)
    ptrain("a.ini", DEVICE)
    Path("base").rename("gone")
    ptrain("a.ini", "--resume", "train.steps=4", DEVICE)
    torch.testing.assert_close(
        load_file("run/model.safetensors"), load_file("whole/model.safetensors"), rtol=0, atol=0
    )


def test_from_scratch(ptrain):
    _, tokenizer = make_model()
    write_job(init="")
    sizes = "layers=2 width=32 heads=4 kv_heads=2 vocab=320 context=200 rope_theta=777 tie=true"
    ptrain(
        "a.ini",
        "model.preset=llama",
        "data.tokenizer=base",
        "data.test=a.jsonl",
        DEVICE,
        *[f"model.{size}" for size in sizes.split()],
    )
    model, report = transformers.AutoModelForCausalLM.from_pretrained("run", output_loading_info=True)
    assert not any(report.values()) and model.generation_config.eos_token_id == [END, OVER]
    assert model.config.intermediate_size == 128
    samples = tokenize(ptrain, config="run")
    assert summary()["test_loss"] == pytest.approx(loss_of(model, samples).item(), abs=1e-5)
    assert answer(ptrain("eval", "run", "--json", DEVICE))["test_loss"] == pytest.approx(
        summary()["test_loss"], abs=1e-6
    )
    assert len(transformers.AutoTokenizer.from_pretrained("run")) == len(tokenizer)


def test_its_layers_load_its_weights(ptrain):
    model, _ = make_model("qwen3")
    write_job()
    Path("layers.ini").write_text(ptrain("plan", "a.ini", "--layers").stdout)
    tokens = draw_tokens(9)
    found = logits_of(ptrain, tokens, "--weights", "base", source="layers.ini")
    torch.testing.assert_close(found, model(tokens).logits.detach(), rtol=0, atol=1e-4)


def test_defaults_are_printed_and_recorded(ptrain):
    make_model()
    write_job()
    errors = ptrain("a.ini", "train.lr=", "train.optimizer=", DEVICE).stderr
    longest = max(len(sample["tokens"]) for sample in tokenize(ptrain))
    assert f"chosen  train.batch_size = 8, train.lr = 0.00021, data.context = {longest}\n" in errors
    assert "\nlr = 0.00021\n" in Path("run/config.ini").read_text()


def test_the_plan_has_every_byte(ptrain):
    make_model("gpt2")
    write_job("rank = 2")
    settings = ["-n", "2", "parallel.mode=model", "data.pack=true", "train.precision=bf16", "--json", DEVICE]
    planned = answer(ptrain("plan", "a.ini", *settings))["workers"]
    used = answer(ptrain("a.ini", *settings))["workers"]
    assert [worker["peak_bytes_by_kind"] for worker in planned] == [
        worker["peak_bytes_by_kind"] for worker in used
    ]
