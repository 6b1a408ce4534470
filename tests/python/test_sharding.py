"""Tensor parallelism, ZeRO 3, offload and NF4, against transformers, PEFT and one worker."""

import json
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy

from comparing import DEVICE, assert_same_change, read_losses, tensors_of, write_run
from helping import answer
from language_models import loss_of, make_model, take_steps, tokenize, write_job

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::UserWarning")]
ADAPTER = "run/adapter_model.safetensors"


def gradient_norms():
    return [json.loads(line)["grad_norm"] for line in Path("run/metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("llama", "-n 4 parallel.tensor=2 parallel.shard=weights data.pack=true"),
        ("mistral", "-n 3 parallel.mode=tensor parallel.offload=optimizer"),
        ("qwen2", "-n 4 parallel.tensor=2 parallel.mode=model parallel.recompute=true"),
        ("qwen3", "-n 2 parallel.mode=tensor"),
        ("qwen3", "-n 4 parallel.mode=tensor data.pack=true"),
        ("gpt2", "-n 4 parallel.tensor=2 parallel.shard=gradients parallel.micro_batches=2"),
    ],
)
def test_clipped_steps_are_transformers(ptrain, folder, family, layout):
    """A weight that every slice holds counts once in the norm. Four slices share two key heads."""
    model, _ = make_model(family)
    write_job()
    samples, losses, norms = tokenize(ptrain), [], []
    before = {name: tensor.detach().clone() for name, tensor in model.named_parameters()}
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        loss = loss_of(model, samples)
        loss.backward()
        losses.append(loss.item())
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())
        optimizer.step()
    ptrain("a.ini", DEVICE, "train.clip_norm=0.5", *layout.split())
    assert min(norms) > 0.5
    assert read_losses(folder) == pytest.approx(losses, abs=2e-5)
    assert gradient_norms() == pytest.approx(norms, rel=2e-5)
    assert_same_change(folder, before, {name: p.detach() for name, p in model.named_parameters()}, 2e-4)


def test_adapters_are_one_workers(ptrain):
    make_model("qwen3")
    write_job("rank = 4\ndropout = 0.1\nmodules_to_save = lm_head")
    for rate, tolerance in (0, 0), (0.1, 2e-6):
        ptrain("a.ini", "-n", "1", "--overwrite", f"train.lr={rate}")
        expected = load_file(ADAPTER)
        for layout in "-n 2 parallel.tensor=2", "-n 4 parallel.tensor=4", "-n 3 parallel.shard=weights":
            ptrain("a.ini", "--overwrite", f"train.lr={rate}", *layout.split())
            torch.testing.assert_close(load_file(ADAPTER), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("workers", [2, 3])
def test_smoothing_spans_the_whole_vocabulary(ptrain, folder, workers):
    torch.manual_seed(0)
    model = nn.ModuleDict({"head": nn.Linear(6, 11)})
    inputs, labels = torch.randn(9, 6), torch.randint(11, (9,))
    inputs[:4] *= 1000 / model.head(inputs[:4]).max().item()
    write_run(folder, "[layers]\nhead = linear 11\n", model, inputs, labels)
    before = tensors_of(model)
    loss = cross_entropy(model.head(inputs), labels, label_smoothing=0.1)
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    settings = "parallel.mode=tensor train.label_smoothing=0.1 train.lr=0.01 train.steps=1"
    ptrain("a.ini", "-n", str(workers), DEVICE, *settings.split())
    assert read_losses(folder) == pytest.approx([loss.item()], rel=1e-6)
    assert_same_change(folder, before, tensors_of(model), 2e-5)
    assert (
        "GATHER_SUMMARIES"
        in ptrain("plan", "a.ini", "-n", str(workers), *settings.split(), "--program").stdout
    )


def round_to_nf4(matrix):
    """By QLoRA's definition: a normal distribution's quantiles, eight above zero and seven below."""
    quantile, edge = torch.distributions.Normal(0, 1).icdf, 1 - (1 / 32 + 1 / 30) / 2
    levels = torch.cat([quantile(torch.linspace(edge, 0.5, 9)), -quantile(torch.linspace(edge, 0.5, 8)[:-1])])
    blocks = matrix.reshape(-1, 64)
    scales = blocks.abs().amax(1, keepdim=True)
    nearest = ((blocks / scales)[..., None] - levels / levels.max()).abs().argmin(-1)
    return ((levels / levels.max())[nearest] * scales).reshape(matrix.shape)


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("qwen2", "-n 4 parallel.tensor=2 parallel.shard=weights"),
        ("gpt2", "-n 2 parallel.mode=model parallel.recompute=true"),
    ],
)
def test_qlora_trains_and_exports_the_quantised_model(ptrain, folder, family, layout):
    base, _ = make_model(
        family, **({"hidden_size": 128, "intermediate_size": 192} if family == "qwen2" else {})
    )
    for name, weight in base.named_parameters():
        if weight.dim() == 2 and (".layers." in name or ".h." in name):
            weight.data = (
                round_to_nf4(weight.data.T).T.contiguous() if family == "gpt2" else round_to_nf4(weight.data)
            )
    write_job("rank = 4\nquantize = nf4")
    samples = tokenize(ptrain)
    ptrain("a.ini", "train.lr=0", "output.dir=start", "device.type=cpu")
    model = peft.PeftModel.from_pretrained(base, "start", is_trainable=True)
    losses = take_steps(model, samples)
    ptrain("a.ini", DEVICE, *layout.split())
    assert read_losses(folder) == pytest.approx(losses, abs=2e-5)
    assert "quantize" not in Path("run/adapter_config.json").read_text()

    expected = pytest.approx(loss_of(model, samples).item(), abs=2e-5)
    Path("run/config.ini").unlink()  # so the weights alone must say how their base was held
    assert answer(ptrain("eval", "run", "data.test=a.jsonl", "--json", DEVICE))["test_loss"] == expected
    ptrain("export", "run", "--output", "merged", "--dtype", "fp32")
    assert loss_of(transformers.AutoModelForCausalLM.from_pretrained("merged"), samples).item() == expected
