"""Trains a PyTorch model and ptrain on the same batches from the same weights, and compares them."""

import json
import os

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy

DEVICE = f"device.type={os.environ.get('PTRAIN_TEST_DEVICE', 'cpu')}"
RUN = """
[data]
train = x.npy
train_labels = y.npy
normalize = none
[train]
shuffle = false
init = w.safetensors
optimizer = sgd
[output]
dir = run
log_every = 1
"""


def tensors_of(model):
    """As ptrain saves them: a tied weight once, and no counters."""
    named = dict(model.named_parameters()) | dict(model.named_buffers())
    return {name: tensor.detach().clone() for name, tensor in named.items() if tensor.is_floating_point()}


def write_run(folder, section, model, inputs, labels):
    (folder / "a.ini").write_text(section + RUN)
    np.save(folder / "x.npy", inputs.numpy())
    np.save(folder / "y.npy", labels.numpy())
    save_file(tensors_of(model), folder / "w.safetensors")


def logits_of(model, inputs):
    outputs = model(inputs)
    return getattr(outputs, "logits", outputs)


def take_steps(model, inputs, labels, steps, rate):
    """On the whole data each time. Returns the losses."""
    optimizer, losses = torch.optim.SGD(model.parameters(), rate), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy(logits_of(model, inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def read_losses(folder):
    return [json.loads(line)["loss"] for line in (folder / "run/metrics.jsonl").read_text().splitlines()]


def assert_same_change(folder, before, after, tolerance):
    """Each tensor has moved as PyTorch moved it, to within a share of that move: so the gradients agree."""
    ours = load_file(folder / "run/model.safetensors")
    assert ours.keys() == after.keys()
    largest = max((after[name] - before[name]).abs().max() for name in after)
    for name, theirs in after.items():
        error, move = (ours[name] - theirs).norm(), (theirs - before[name]).norm()
        # Some true gradients are 0, as for a bias before batch norm, and a weight has only 24 bits.
        assert error <= tolerance * (move + 0.01 * largest) + 1e-7 * theirs.norm(), name
