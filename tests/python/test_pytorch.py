"""Losses, metrics and weights equal PyTorch's, step by step."""

import json
import math
import os
from fnmatch import fnmatch

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from torch_model import Model, read_config

ROWS, BATCH, STEPS, SHAPE, OUTPUTS = 45, 16, 12, (3, 5), 4
CONFIG = f"""
[data]
train = x.npy
train_labels = y.npy
test = x.npy
test_labels = y.npy
[layers]
fc1 = linear 6
act1 = relu
flat = flatten
fc2 = linear 12 bias=false
act2 = gelu
fc3 = linear 12
act3 = silu
skip = add with=fc2
act4 = gelu approximate=tanh
fc4 = linear 9
act5 = tanh
act6 = sigmoid
out = linear {OUTPUTS}
[train]
steps = {STEPS}
batch_size = {BATCH}
shuffle = false
init = w.safetensors
lr = 0.01
[output]
dir = run
log_every = 1
eval_every = {STEPS}
"""

OPTIMIZERS = {
    "sgd": {"optimizer": "sgd", "lr": "0.3"},
    "momentum": {"optimizer": "sgd", "lr": "0.1", "momentum": "0.9", "weight_decay": "0.05"},
    "nesterov": {"optimizer": "sgd", "lr": "0.1", "momentum": "0.8", "nesterov": "true"},
    "adam": {"optimizer": "adam", "weight_decay": "0.05"},
    "adamw": {"weight_decay": "0.5", "no_decay": "*.bias,fc3.*", "betas": "0.8,0.95", "eps": "1e-6"},
}
EXTRAS = {
    "smoothing": {"label_smoothing": "0.2"},
    "weights": {"class_weights": "0.5,2,0,1.5", "label_smoothing": "0.1"},
    "clipping": {"optimizer": "sgd", "lr": "1", "clip_norm": "0.05"},
    "cosine": {"lr_schedule": "cosine", "warmup_steps": "3", "min_lr": "0.002"},
    "linear": {"lr_schedule": "linear", "warmup_steps": "2"},
    "warm-up": {"warmup_steps": "5"},
    "freezing": {"freeze": "fc1.*,fc3.weight", "weight_decay": "0.3", "clip_norm": "0.1"},
}
CASES = {
    f"{name}-{loss}": keys | {"loss": loss}
    for name, keys in OPTIMIZERS.items()
    for loss in ("cross_entropy", "mse", "bce")
} | EXTRAS
LAYOUTS = [["-n", "1"], ["-n", "3"], ["-n", "3", "parallel.mode=model"]]


def matches(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns.split(","))


def make_labels(loss):
    if loss == "mse":
        return torch.randn(ROWS, OUTPUTS)
    if loss == "bce":
        return torch.rand(ROWS, OUTPUTS).round()
    return torch.randint(OUTPUTS, (ROWS,)).masked_fill(torch.arange(ROWS) % 7 == 3, -100)


def make_loss(keys):
    if keys.get("loss", "cross_entropy") != "cross_entropy":
        return {"mse": functional.mse_loss, "bce": functional.binary_cross_entropy_with_logits}[keys["loss"]]
    weights = torch.tensor([float(weight) for weight in keys.get("class_weights", "1,1,1,1").split(",")])
    return torch.nn.CrossEntropyLoss(weights, label_smoothing=keys.getfloat("label_smoothing", 0))


def make_optimizer(model, keys):
    groups = [
        {
            "params": [tensor],
            "weight_decay": 0
            if matches(name, keys.get("no_decay", ""))
            else keys.getfloat("weight_decay", 0),
        }
        for name, tensor in model.named_parameters()
    ]
    rule, rate = keys.get("optimizer", "adamw"), keys.getfloat("lr")
    if rule == "sgd":
        return torch.optim.SGD(
            groups, rate, keys.getfloat("momentum", 0), nesterov=keys.getboolean("nesterov", False)
        )
    betas = tuple(float(beta) for beta in keys.get("betas", "0.9,0.999").split(","))
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[rule](
        groups, rate, betas, keys.getfloat("eps", 1e-8)
    )


def rate_factor(keys, step):
    warmup, floor = keys.getint("warmup_steps", 0), keys.getfloat("min_lr", 0) / keys.getfloat("lr")
    if step < warmup:
        return step / warmup
    progress = (step - warmup) / (STEPS - warmup)
    heights = {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    return floor + (1 - floor) * heights[keys.get("lr_schedule", "constant")]


def train_in_pytorch(model, keys, inputs, labels):
    for name, tensor in model.named_parameters():
        tensor.requires_grad = not matches(name, keys.get("freeze", ""))
    optimizer, loss_of = make_optimizer(model, keys), make_loss(keys)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(keys, step))
    batches = list(zip(inputs.split(BATCH), labels.split(BATCH), strict=True))
    for step in range(STEPS):
        batch_inputs, batch_labels = batches[step % len(batches)]
        optimizer.zero_grad()
        loss = loss_of(model(batch_inputs), batch_labels)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), keys.getfloat("clip_norm", math.inf))
        yield {"loss": loss.item(), "lr": scheduler.get_last_lr()[0], "grad_norm": norm.item()}
        optimizer.step()
        scheduler.step()


def score_in_pytorch(model, keys, inputs, labels):
    outputs = model(inputs).detach()
    scores = {"loss": make_loss(keys)(outputs, labels).item(), "samples": ROWS}
    if keys.get("loss") == "mse":
        return scores | {"rmse": math.sqrt(scores["loss"]), "mae": (outputs - labels).abs().mean().item()}
    right = (
        (outputs > 0) == (labels > 0.5)
        if keys.get("loss") == "bce"
        else (outputs.argmax(1) == labels)[labels != -100]
    )
    return scores | {"accuracy": right.double().mean().item()}


@pytest.mark.parametrize("case", CASES)
def test_a_run_matches(ptrain, tmp_path, case):
    torch.manual_seed(0)
    overrides = {f"train.{key}": value for key, value in CASES[case].items()}
    (tmp_path / "a.ini").write_text(CONFIG)
    config = read_config(tmp_path / "a.ini", overrides)
    model, keys = Model(config, SHAPE), config["train"]
    inputs, labels = 2 * torch.randn(ROWS, *SHAPE), make_labels(keys.get("loss"))
    np.save(tmp_path / "x.npy", np.asfortranarray(inputs.double().numpy()))
    np.save(tmp_path / "y.npy", labels.numpy())
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    expected = [*train_in_pytorch(model, keys, inputs, labels), score_in_pytorch(model, keys, inputs, labels)]

    settings = [f"{key}={value}" for key, value in overrides.items()]
    for layout in LAYOUTS:
        ptrain(
            "a.ini",
            "--overwrite",
            f"device.type={os.environ.get('PTRAIN_TEST_DEVICE', 'cpu')}",
            *settings,
            *layout,
        )
        lines = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
        for line, wanted in zip(lines, expected, strict=True):
            assert {key: line[key] for key in wanted} == pytest.approx(wanted, abs=1e-5)
        torch.testing.assert_close(
            load_file(tmp_path / "run/model.safetensors"), model.state_dict(), rtol=0, atol=2e-5
        )


def test_initial_weights_have_pytorchs_distribution(ptrain, tmp_path):
    (tmp_path / "a.ini").write_text(
        "[data]\ndataset = synthetic\nshape = 400\n[layers]\na = linear 400\nb = linear 400\n"
    )
    ptrain("a.ini", "train.steps=1", "train.lr=0", "output.dir=run")
    weights, theirs = load_file(tmp_path / "run/model.safetensors"), torch.nn.Linear(400, 400).weight.detach()
    quantiles = torch.linspace(0, 1, 11)
    torch.testing.assert_close(
        weights["a.weight"].quantile(quantiles), theirs.quantile(quantiles), rtol=0, atol=1e-3
    )
    assert 0.045 < weights["a.bias"].abs().max() <= 0.05
    assert (
        abs(torch.corrcoef(torch.stack([weights["a.weight"].flatten(), weights["b.weight"].flatten()]))[0, 1])
        < 0.02
    )


def test_dropout_drops_its_share_anew_in_each_step(ptrain, tmp_path):
    # With inputs of 1, weights of 1 and targets of 0, the loss is the mean of the squared mask.
    np.save(tmp_path / "x.npy", np.ones((20000, 1), np.float32))
    np.save(tmp_path / "y.npy", np.zeros(20000, np.float32))
    save_file({"a.weight": torch.ones(1, 1)}, tmp_path / "w.safetensors")
    (tmp_path / "a.ini").write_text(
        CONFIG[: CONFIG.index("fc1")]
        + "a = linear 1 bias=false\nb = dropout 0.2\n"
        + CONFIG[CONFIG.index("[train]") :]
    )
    ptrain("a.ini", "train.loss=mse", "train.lr=0", "train.batch_size=20000")
    *losses, test_loss = (
        json.loads(line)["loss"] for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    )
    assert losses == pytest.approx([1 / 0.8] * STEPS, abs=0.02)
    assert len(set(losses)) > STEPS // 2
    assert test_loss == 1
