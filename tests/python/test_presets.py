"""Each preset is its own library's model, and reads and writes that library's files."""

import numpy as np
import pytest
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file

from comparing import DEVICE, assert_same_change, logits_of, read_losses, take_steps, tensors_of, write_run

GPT2 = "[model]\npreset = gpt2\nlayers = 2\nwidth = 24\nheads = 3\ncontext = 12\nvocab = 37\n"


def small_gpt2():
    torch.manual_seed(0)
    sizes = {
        "n_layer": 2,
        "n_embd": 24,
        "n_head": 3,
        "n_positions": 12,
        "vocab_size": 37,
        "initializer_range": 0.2,
    }
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    )


def test_gpt2_matches_transformers_and_loads_back(ptrain, tmp_path):
    model = small_gpt2()
    inputs, labels = torch.randint(37, (2, 6, 9))
    write_run(tmp_path, GPT2, model, inputs, labels)
    before = tensors_of(model)
    losses = take_steps(model, inputs, labels, 3, 0.1)
    for layout in (["-n", "1"], ["-n", "3", "parallel.mode=model"]):
        ptrain("a.ini", "--overwrite", "train.steps=3", "train.lr=0.1", DEVICE, *layout)
        assert read_losses(tmp_path) == pytest.approx(losses, rel=1e-5)
        assert_same_change(tmp_path, before, tensors_of(model), 1e-4)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run")
    torch.testing.assert_close(logits_of(loaded, inputs), logits_of(model, inputs), rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_sharded_folder_of_16_bit_weights_without_the_head_loads(ptrain, tmp_path, dtype):
    model = small_gpt2().to(dtype)
    inputs = torch.randint(37, (3, 12))
    write_run(tmp_path, GPT2, model, inputs, inputs)
    model.transformer.save_pretrained(tmp_path / "folder", max_shard_size="10KB")
    shards = sorted((tmp_path / "folder").glob("*.safetensors"))
    assert len(shards) > 2
    command = ["predict", "a.ini", "--weights", "folder", "--input", "x.npy", "--output", "out.npy", DEVICE]
    ptrain(*command, "-n", "2", "parallel.mode=model")
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), logits_of(model.float(), inputs).detach(), atol=1e-4
    )

    assert (
        "its n_head is 3, but the model has 2; set model.heads"
        in ptrain(*command, "model.heads=2", status=2).stderr
    )
    (tmp_path / "folder/config.json").unlink()
    for setting, message in [
        ("model.layers=3", "it has no tensor transformer.h.2.ln_1.weight"),
        ("model.layers=1", "it has a tensor h.1."),
        ("model.context=16", "its transformer.wpe.weight has the shape (12, 24)"),
    ]:
        assert message in ptrain(*command, setting, status=2).stderr
    ptrain(*command, "model.layers=1", "train.init_skip=transformer.h.1.*")
    shards[1].unlink()
    assert f"{shards[1].name}: no such file" in ptrain(*command, status=2).stderr


def test_an_untied_head_is_refused(ptrain, tmp_path):
    model = small_gpt2()
    write_run(tmp_path, GPT2, model, *torch.randint(37, (2, 3, 9)))
    save_file(tensors_of(model) | {"lm_head.weight": torch.zeros(37, 24)}, tmp_path / "w.safetensors")
    assert "its lm_head.weight differs from its transformer.wte.weight" in ptrain("a.ini", status=2).stderr


def test_gpt2_starts_as_transformers_does(ptrain, tmp_path):
    (tmp_path / "a.ini").write_text("[data]\ndataset = synthetic\nsamples = 1\nshape = 4\n" + GPT2)
    ptrain("a.ini", "model.width=96", "model.dropout=0.1", "train.lr=0", "output.dir=run", DEVICE)
    theirs = tensors_of(
        transformers.GPT2LMHeadModel(transformers.GPT2Config.from_pretrained(tmp_path / "run"))
    )
    for name, ours in load_file(tmp_path / "run/model.safetensors").items():
        torch.testing.assert_close(torch.std_mean(ours), torch.std_mean(theirs[name]), rtol=0.1, atol=2e-3)


def keep_off_relus_kink(model):
    """Of a million inputs, one rounds to 0's other side, which moves PyTorch's own gradients by 2%."""
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            is_added = name.endswith(("downsample.1", "bn3" if hasattr(model.layer1[0], "bn3") else "bn2"))
            module.weight.data.uniform_(0.1, 0.3)
            module.bias.data = torch.where(is_added | (torch.rand_like(module.bias) < 0.7), 1.0, -1.0)


# Without batch norm nothing keeps VGG off the kink, where one flip may move a gradient by 1/300.
@pytest.mark.parametrize(("name", "tolerance"), [("resnet18", 1e-3), ("resnet50", 1e-3), ("vgg19", 1e-2)])
def test_a_vision_preset_matches_torchvision(ptrain, tmp_path, name, tolerance):
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, num_classes=3)
    inputs, labels = torch.randn(4, 3, 40, 33), torch.tensor([0, 2, 1, 1])
    settings = []
    if name == "vgg19":  # PyTorch's dropout draws other numbers
        settings = ["model.dropout=0"]
        model.eval()
    keep_off_relus_kink(model)
    write_run(tmp_path, f"[model]\npreset = {name}\n", model, inputs, labels)
    before = tensors_of(model)
    losses = take_steps(model, inputs, labels, 1, 1)
    ptrain("a.ini", "-n", "2", "parallel.mode=model", "train.lr=1", *settings, DEVICE)
    assert read_losses(tmp_path) == pytest.approx(losses, rel=1e-5)
    assert_same_change(tmp_path, before, tensors_of(model), tolerance)
