"""Published weights give their own libraries' outputs, and what ptrain saves loads back there."""

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file

from comparing import DEVICE, logits_of, read_losses, take_steps

LAYOUTS = [["-n", "1"], ["-n", "3", "parallel.mode=model"]]
RUN = """
[data]
train = x.npy
train_labels = y.npy
[train]
optimizer = sgd
init = {}
[output]
dir = run
[model]
{}
"""


def fetch(name):
    try:
        return huggingface_hub.snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
    except Exception as error:  # each client library has its own kinds
        pytest.skip(f"the Hugging Face hub didn't give {name}: {error}")


def compare_outputs(ptrain, folder, model, inputs, labels):
    np.save(folder / "x.npy", inputs.numpy())
    np.save(folder / "y.npy", labels.numpy())
    expected = logits_of(model.eval(), inputs).detach()
    for layout in LAYOUTS:
        ptrain("predict", "a.ini", "--input", "x.npy", "--output", "out.npy", DEVICE, *layout)
        np.testing.assert_allclose(np.load(folder / "out.npy"), expected, rtol=0, atol=1e-3)


def test_distilgpt2(ptrain, tmp_path):
    source = fetch("distilbert/distilgpt2")
    (tmp_path / "a.ini").write_text(RUN.format(source, "preset = gpt2\nlayers = 6"))
    model = transformers.GPT2LMHeadModel.from_pretrained(source)
    tokens = torch.randint(50257, (3, 71), generator=torch.Generator().manual_seed(0))
    inputs, labels = tokens[:, :-1], tokens[:, 1:]
    compare_outputs(ptrain, tmp_path, model, inputs, labels)

    ptrain("a.ini", "train.lr=1e-3", DEVICE, *LAYOUTS[1])
    assert read_losses(tmp_path) == pytest.approx(take_steps(model, inputs, labels, 1, 1e-3), abs=1e-3)
    loaded, report = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "run", output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=1e-6)


def test_resnet18(ptrain, tmp_path):
    source = fetch("timm/resnet18.a1_in1k")
    (tmp_path / "a.ini").write_text(RUN.format(source, "preset = resnet18"))
    model = timm.create_model("resnet18")
    model.load_state_dict(load_file(f"{source}/model.safetensors"))
    torch.manual_seed(0)
    inputs, labels = torch.randn(3, 3, 224, 224), torch.tensor([4, 0, 2])
    compare_outputs(ptrain, tmp_path, model, inputs, labels)

    assert (
        "its fc.weight has the shape (1000, 512), but the model's has (5, 512)"
        in ptrain("a.ini", status=2).stderr
    )
    ptrain(
        "a.ini",
        "train.lr=0.01",
        "train.init_skip=fc.*",
        "train.freeze=conv1.*,bn1.*,layer[123].*",
        DEVICE,
        *LAYOUTS[1],
    )
    tuned = torchvision.models.resnet18(num_classes=5)
    tuned.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    for name, tensor in model.state_dict().items():
        if not name.startswith("fc.") and tensor.is_floating_point():
            assert torch.equal(tuned.state_dict()[name], tensor) != name.startswith("layer4."), name
    ptrain(
        "predict",
        "a.ini",
        "--weights",
        "run/model.safetensors",
        "--input",
        "x.npy",
        "--output",
        "out.npy",
        DEVICE,
    )
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), tuned.eval()(inputs).detach(), rtol=0, atol=1e-3
    )
