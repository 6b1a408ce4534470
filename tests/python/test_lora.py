"""Adapters train as PEFT's do, open there, and merge into a model that stands alone."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from comparing import DEVICE, read_losses
from helping import answer, write_config
from language_models import OVER, edit_json, greedy, loss_of, make_model, take_steps, tokenize, write_job

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::UserWarning")]
ADAPTER = "adapter_model.safetensors"


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).eval()


def make_adapter(family="llama", **settings):
    """Its B isn't 0, so that A has a gradient."""
    make_model(family)
    config = peft.LoraConfig(**{"r": 4, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | settings)
    model = peft.get_peft_model(load("base"), config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1 * parameter.requires_grad)
    model.save_pretrained("adapter", save_embedding_layers=False)
    return model.eval()


def evaluate(ptrain, source, *arguments):
    return answer(ptrain("eval", source, "data.test=a.jsonl", "--json", DEVICE, *arguments))["test_loss"]


@pytest.mark.parametrize(
    ("family", "settings", "layout"),
    [
        ("llama", {}, "-n 2 parallel.shard=gradients parallel.micro_batches=2"),
        (
            "mistral",
            {"target_modules": r".*\.1\..*(k|down)_proj", "lora_alpha": 4},
            "-n 3 parallel.mode=model",
        ),
        ("qwen2", {"modules_to_save": ["lm_head"]}, "-n 4 parallel.mode=hybrid data.pack=true"),
        ("qwen3", {"use_rslora": True, "target_modules": ["v_proj", "lm_head"]}, "parallel.recompute=true"),
        ("gpt2", {}, "-n 2 parallel.mode=model parallel.schedule=interleaved data.pack=true"),
    ],
)
def test_losses_and_gradients(ptrain, folder, family, settings, layout):
    model = make_adapter(family, **settings)
    write_job(init="adapter")
    samples = tokenize(ptrain)
    losses = take_steps(model, samples)
    ptrain("a.ini", DEVICE, *layout.split())
    assert read_losses(folder) == pytest.approx(losses, abs=2e-5)
    ours, before = load_file(f"run/{ADAPTER}"), load_file(f"adapter/{ADAPTER}")
    assert ours.keys() == before.keys() and not Path("run/model.safetensors").exists()
    for name, theirs in peft.get_peft_model_state_dict(model, save_embedding_layers=False).items():
        assert (ours[name] - theirs).norm() <= 3e-4 * (theirs - before[name]).norm(), name

    expected = pytest.approx(loss_of(model, samples).item(), abs=1e-5)
    assert loss_of(peft.AutoPeftModelForCausalLM.from_pretrained("run"), samples).item() == expected
    ptrain("export", "run", "--output", "merged")
    assert loss_of(load("merged"), samples).item() == expected
    found = answer(
        ptrain("generate", "run", "--prompt", "one", "--temperature", "0", "--tokens", "6", "--json", DEVICE)
    )
    vocabulary = len(transformers.AutoTokenizer.from_pretrained("base"))
    assert found["tokens"] == greedy(model, found["prompt_tokens"], 6, vocabulary=vocabulary)


def test_new_adapters_start_as_the_base(ptrain, folder):
    model, _ = make_model()
    write_job("rank = 3\nalpha = 5\ndropout = 0.1\ntargets = *.q_proj, down_proj")
    ptrain("a.ini", DEVICE)
    samples = tokenize(ptrain)
    assert read_losses(folder)[0] == pytest.approx(loss_of(model, samples).item(), abs=1e-5)
    config = json.loads(Path("run/adapter_config.json").read_text())
    assert [config[key] for key in ("r", "lora_alpha", "target_modules")] == [3, 5, ["q_proj", "down_proj"]]
    loss = loss_of(peft.PeftModel.from_pretrained(model, "run"), samples).item()
    assert evaluate(ptrain, "run") == pytest.approx(loss, abs=1e-5) and loss < read_losses(folder)[0]
    assert evaluate(ptrain, "a.ini", "--weights", "run/checkpoints/step-2") == pytest.approx(loss, abs=1e-5)


def test_a_checkpoint_has_only_the_bases_hash(ptrain):
    make_model()
    write_job("rank = 2\ndropout = 0.2")
    ptrain("a.ini", "output.dir=whole", "train.steps=4", DEVICE)
    ptrain("a.ini", DEVICE)
    assert all(".lora_" in name for name in load_file("run/checkpoints/step-2/model.safetensors"))

    shutil.copytree("base", "kept")
    tensors = load_file("kept/model.safetensors")
    tensors["model.norm.weight"][3] += 1e-3
    save_file(tensors, "base/model.safetensors")
    for command in (
        ["a.ini", "--resume", "train.steps=4"],
        ["generate", "run", "--prompt", ""],
        ["export", "run", "--output", "m"],
    ):
        assert "the adapters were trained on other weights" in ptrain(*command, DEVICE, status=2).stderr
    shutil.rmtree("base")
    assert "set lora.base to where it is now" in ptrain("export", "run", "--output", "m", status=2).stderr
    assert ptrain("export", "run", "--output", "m", "lora.base=kept").stderr == ""

    shutil.copytree("kept", "base")
    ptrain("a.ini", "--resume", "train.steps=4", "-n", "2", "parallel.mode=model", DEVICE)
    torch.testing.assert_close(load_file(f"run/{ADAPTER}"), load_file(f"whole/{ADAPTER}"), rtol=0, atol=1e-6)
    assert (
        "holds the base of this run's adapters"
        in ptrain("a.ini", "output.dir=base", "--overwrite", DEVICE, status=2).stderr
    )


def test_frozen_weights_take_two_bytes(ptrain):
    model, _ = make_model(hidden_size=256, intermediate_size=512, tie_word_embeddings=False)
    write_job("rank = 1\ntargets = q_proj")
    plan = answer(ptrain("plan", "a.ini", "train.precision=bf16", "--json", "-n", "1", DEVICE))
    assert 2 < plan["workers"][0]["peak_bytes_by_kind"]["weights"] / model.num_parameters() < 2.03


def test_export_rounds_once(ptrain):
    model = make_adapter()
    write_job(init="adapter")
    ptrain("export", "adapter", "--output", "short", "--dtype", "bf16", "--shard-size", "30kB")
    ptrain("export", "adapter", "--output", "long", "--dtype", "fp32")
    shards = list(Path("short").glob("model-*-of-*.safetensors"))
    assert len(shards) > 1 and max(shard.stat().st_size for shard in shards) <= 30000
    short, long = load("short"), load("long")
    assert (short.dtype, long.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(long.state_dict(), model.merge_and_unload().state_dict(), rtol=0, atol=1e-7)
    torch.testing.assert_close(short.state_dict(), long.bfloat16().state_dict(), rtol=0, atol=0)
    assert evaluate(ptrain, "long") == pytest.approx(evaluate(ptrain, "adapter"), abs=1e-5)
    assert OVER in short.generation_config.eos_token_id
    assert transformers.AutoTokenizer.from_pretrained("short").chat_template
    assert "the folder isn't empty" in ptrain("export", "adapter", "--output", "base", status=2).stderr


def test_an_export_that_fails_leaves_nothing(ptrain):
    make_model()
    tensors = load_file("base/model.safetensors")
    tensors["model.norm.weight"][0] = 1e6
    save_file(tensors, "base/model.safetensors")
    errors = ptrain(
        "export", "base", "--output", "m", "--dtype", "fp16", "--shard-size", "9kB", status=2
    ).stderr
    assert "model.norm.weight holds 1e+06, which fp16 can't" in errors and not list(Path("m").iterdir())


def test_refused_adapters(ptrain):
    make_adapter()
    write_job(init="adapter")
    good = Path("adapter/adapter_config.json").read_text()
    for change in [
        {"rank_pattern": {"q_proj": 2}},
        {"alpha_pattern": {"q_proj": 2}},
        {"use_dora": True},
        {"bias": "all"},
        {"init_lora_weights": "pissa"},
        {"peft_type": "IA3"},
        {"a_later_option": 1},
    ]:
        Path("adapter/adapter_config.json").write_text(good)
        edit_json("adapter/adapter_config.json", **change)
        assert f"it sets {next(iter(change))}" in ptrain("a.ini", status=2).stderr
    Path("adapter/adapter_config.json").write_text(good)
    assert "its alpha is 8, and lora.alpha is 16" in ptrain("a.ini", "lora.alpha=16", status=2).stderr
    Path("adapter/adapter_config.json").unlink()
    assert "no adapter_config.json beside them" in ptrain("a.ini", status=2).stderr

    make_adapter(modules_to_save=["lm_head"])
    assert (
        "it has only one of model.embed_tokens.weight and lm_head.weight"
        in ptrain("a.ini", DEVICE, status=2).stderr
    )
    write_job()
    for overrides, message in [
        ("lora.rank=2 lora.targets=lm_head", "matches lm_head, whose weight is tied"),
        ("lora.rank=2 lora.targets=query", "'query' matches no linear layer"),
        (
            "lora.rank=2 lora.targets=all-linear model.layers=1 train.init_skip=*.1.*",
            "PEFT would put the adapters on all",
        ),
        ("lora.alpha=32", "lora.alpha has no effect without lora.rank"),
        ("lora.rank=2 lora.base=base", "lora.base is for a train.init that holds adapters"),
    ]:
        assert message in ptrain("a.ini", *overrides.split(), status=2).stderr


@pytest.mark.parametrize("is_zero", [True, False])
def test_a_token_that_the_base_never_learned(ptrain, is_zero):
    make_model()
    tensors = load_file("base/model.safetensors")
    rows = tensors["model.embed_tokens.weight"]
    rows[OVER] = 0 if is_zero else rows[-1] + 1e-3
    save_file(tensors, "base/model.safetensors")
    write_job("rank = 2")
    remedy = "lora.modules_to_save = model.embed_tokens, lm_head"
    errors = ptrain("a.ini", status=2).stderr
    assert "the records teach the token <|over|>" in errors and remedy in errors

    ptrain("a.ini", remedy, "-n", "2", "parallel.mode=model", DEVICE)
    model = peft.PeftModel.from_pretrained(load("base"), "run")
    assert not torch.equal(model.get_output_embeddings().weight[OVER], rows[OVER])
    assert evaluate(ptrain, "run") == pytest.approx(loss_of(model, tokenize(ptrain)).item(), abs=1e-5)


def test_any_model_with_linear_layers(ptrain):
    """A new head trains whole."""
    generator = np.random.default_rng(0)
    np.save("x.npy", generator.normal(size=(40, 6)).astype("f4"))
    np.save("y.npy", generator.integers(3, size=40))
    write_config(
        "train = x.npy; train_labels = y.npy", "fc = linear 8; act = tanh; out = linear 3", "steps = 3"
    )
    ptrain("a.ini", "output.dir=base", DEVICE)
    ptrain(
        "a.ini",
        "train.init=base",
        "train.init_skip=out.*",
        "layers.out=linear 5",
        "lora.rank=2",
        "train.lr=0.1",
        DEVICE,
    )
    names = ["fc.lora_A.weight", "fc.lora_B.weight", "out.bias", "out.weight"]
    assert sorted(load_file(f"run/{ADAPTER}")) == [f"base_model.model.{name}" for name in names]
    ptrain("export", "run", "--output", "merged")
    ptrain("predict", "run", "--input", "x.npy", "--output", "a.npy", DEVICE)
    ptrain("predict", "run", "--weights", "merged", "--input", "x.npy", "--output", "b.npy", DEVICE)
    np.testing.assert_allclose(np.load("a.npy"), np.load("b.npy"), atol=1e-6)
