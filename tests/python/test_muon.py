"""Muon, the schedules, the scales, the z-loss and the average, against PyTorch in float64."""

import json
import math
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy
from torch.optim import swa_utils

from comparing import DEVICE, assert_same_change, tensors_of, write_run
from helping import answer, summary, write_config

STEPS, VOCABULARY, RATE = 6, 37, 0.01
SIZES = "[model]\npreset = llama\nlayers = 2\nwidth = 24\nheads = 4\nkv_heads = 2\n"
SIZES += "hidden = 40\ncontext = 8\nvocab = 37\n"
RECIPE = [
    *f"train.optimizer=muon train.lr={RATE} train.steps={STEPS} train.weight_decay=0.2".split(),
    "train.no_decay=*norm*",
    *[
        "train.clip_norm=0.5",
        "train.z_loss=0.01",
        "train.ema_decay=0.7",
        "train.eps=1e-5",
        "train.lr_schedule=wsd",
    ],
    *[
        "train.batch_size=12",
        "train.warmup_steps=1",
        "train.decay_steps=3",
        "data.test=x.npy",
        "data.test_labels=y.npy",
        "output.eval_every=3",
    ],
    "train.lr_scale=*embed*:3, *.0.mlp.*:0.5, *.mlp.*:2",
    DEVICE,
]


def orthogonalise(gradient, coefficients, steps, eps):
    """torch.optim.Muon's own iteration is in bf16, whatever the weights are."""
    a, b, c = coefficients
    x = gradient.T if gradient.shape[0] > gradient.shape[1] else gradient
    x = x / x.norm().clamp(min=eps)
    for _ in range(steps):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x.T if gradient.shape[0] > gradient.shape[1] else x


def parameters_of(model):
    return {name: tensor.detach().clone() for name, tensor in model.named_parameters()}


def group_of(name, tensor):
    factor = next(
        (f for pattern, f in [("*embed*", 3), ("*.0.mlp.*", 0.5), ("*.mlp.*", 2)] if fnmatch(name, pattern)),
        1,
    )
    return {"params": [tensor], "lr": RATE * factor, "weight_decay": 0 if "norm" in name else 0.2}


def train_in_pytorch(model, inputs, labels):
    named = dict(model.named_parameters())
    optimizers = [
        torch.optim.Muon(
            [group_of(*item) for item in named.items() if "_proj" in item[0]], adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW([group_of(*item) for item in named.items() if "_proj" not in item[0]], eps=1e-5),
    ]
    schedules = [transformers.get_wsd_schedule(each, 1, 3, STEPS, decay_type="linear") for each in optimizers]
    average, lines = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.7)), []
    for step in range(1, STEPS + 1):
        model.zero_grad()
        logits = model(inputs).logits
        loss = (
            cross_entropy(logits.flatten(0, 1), labels.flatten())
            + 0.01 * logits.logsumexp(-1).square().mean()
        )
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        lines.append({"loss": loss.item(), "grad_norm": norm.item(), "lr": schedules[0].get_last_lr()[0]})
        for each in optimizers + schedules:
            each.step()
        average.update_parameters(model)
        if step % 3 == 0:
            scores = [
                cross_entropy(each(inputs).logits.flatten(0, 1), labels.flatten()).item()
                for each in (model, average)
            ]
            lines.append({"loss": scores[0], "ema_loss": scores[1]})
    return lines, parameters_of(average.module)


@pytest.mark.parametrize("is_tied", [False, True])
def test_every_layout_takes_pytorchs_steps(ptrain, folder, monkeypatch, is_tied):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.optim._muon, "_zeropower_via_newtonschulz", orthogonalise)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=24,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=is_tied,
        initializer_range=0.2,
    )
    model, (inputs, labels) = transformers.LlamaForCausalLM(config), torch.randint(VOCABULARY, (2, 12, 8))
    write_run(folder, SIZES + f"tie = {is_tied}\n", model, inputs, labels)
    before = parameters_of(model.double())
    wanted, average = train_in_pytorch(model, inputs, labels)
    layouts = (
        [
            "2 parallel.shard=weights parallel.bucket_size=4KiB",
            "4 parallel.mode=hybrid parallel.offload=optimizer",
            "2 parallel.loss=primary",
        ]
        if is_tied
        else [
            "1",
            "3",
            "4 parallel.tensor=2 parallel.shard=gradients",
            "3 parallel.mode=model",
            "2 train.pieces=3 train.slices=2",
        ]
    )
    for layout in layouts:
        arguments = ["a.ini", *RECIPE, "-n", *layout.split(), "--json"]
        ran = answer(ptrain(*arguments, "--overwrite"))
        lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
        for line, theirs in zip(lines, wanted, strict=True):
            assert {key: line[key] for key in theirs} == pytest.approx(theirs, rel=2e-5), layout
        assert_same_change(folder, before, parameters_of(model), 1e-3)
        torch.testing.assert_close(
            {name: each.double() for name, each in load_file("run/ema.safetensors").items()},
            average,
            rtol=0,
            atol=2e-5,
        )
        assert ran["ema_test_loss"] == lines[-1]["ema_loss"] and ran["test_perplexity"] == pytest.approx(
            math.exp(ran["test_loss"])
        )
        for own, planned in zip(ran["workers"], answer(ptrain("plan", *arguments))["workers"], strict=True):
            assert own["peak_allocated_bytes"] == planned["peak_allocated_bytes"], layout


def test_in_bf16_a_step_is_that_of_pytorchs_muon_as_it_comes(ptrain, folder):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.Linear(40, 16), torch.nn.Linear(16, 32))
    inputs, labels = torch.randn(128, 24), torch.randint(32, (128,))
    write_run(folder, "[layers]\n0 = linear 40\n1 = linear 16\n2 = linear 32\n", model, inputs, labels)
    before = tensors_of(model)
    cross_entropy(model(inputs), labels).backward()
    torch.optim.Muon([model[1].weight], 0.1, 0, adjust_lr_fn="match_rms_adamw").step()
    ptrain("a.ini", "train.optimizer=muon", "train.lr=0.1", "train.precision=bf16", DEVICE)
    ours, theirs = load_file("run/model.safetensors")["1.weight"], model[1].weight
    assert (ours - theirs).norm() < 0.06 * (theirs - before["1.weight"]).norm()


def test_a_step_that_overflows_leaves_the_momentum(ptrain, folder):
    np.save("x.npy", np.array([[1e-3, 2e-3], [6e4, 6e4]], np.float32))
    np.save("y.npy", np.zeros((2, 1), np.float32))
    save_file({"a.weight": torch.eye(2), "b.weight": torch.ones(1, 2)}, "w.safetensors")
    write_config(
        "train = x.npy; train_labels = y.npy; normalize = none",
        "a = linear 2 bias=false; b = linear 1 bias=false",
        "loss = mse; optimizer = muon; precision = fp16; "
        "batch_size = 1; shuffle = false; init = w.safetensors; steps = 2",
    )
    ptrain("a.ini", "output.checkpoint_every=1", DEVICE)
    first, second = (load_file(f"run/checkpoints/step-{step}/optimizer.safetensors") for step in (1, 2))
    assert summary()["skipped_steps"] == 1 and first["a.weight.first_moment"].abs().min() > 0
    assert "a.weight.second_moment" not in first and "b.weight.second_moment" in first
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_four_workers_share_the_orthogonalising(ptrain, folder):
    Path("a.ini").write_text(
        "[model]\npreset = llama\nlayers = 4\nwidth = 128\nheads = 4\ncontext = 16\nvocab = 256\n"
    )

    def flops(optimizer):
        workers = answer(ptrain("plan", "a.ini", "-n", "4", f"train.optimizer={optimizer}", "--json"))[
            "workers"
        ]
        return np.array([worker["work"]["flops"] for worker in workers])

    own = flops("muon") - flops("adamw")
    assert 0 < own.max() <= 1.05 * own.mean()
