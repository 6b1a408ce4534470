"""Every layer's loss and gradients equal PyTorch's, in each precision."""

import copy
import json

import pytest
import torch
from safetensors.torch import load_file

from comparing import DEVICE, assert_same_change, read_losses, take_steps, tensors_of, write_run
from torch_model import Model, read_config

IMAGES = """
[layers]
conv1 = conv2d 6 kernel=5 stride=2 padding=2
norm1 = batchnorm momentum=0.3
act1 = relu
pool1 = maxpool2d 3 stride=2 padding=1
conv2 = conv2d 12 padding=1 groups=3 bias=false
side = conv2d 12 kernel=1 from=pool1
sum = add with=conv2
pool2 = avgpool2d 2 stride=1 padding=1
wide = linear 4 bias=false
pool3 = adaptive_avgpool2d 3
flat = flatten
fc1 = linear 12 bias=false
norm2 = batchnorm eps=1e-3
mean = global_avgpool from=pool2
both = add with=norm2
out = linear 5
"""
SEQUENCES = """
[layers]
tokens = embedding {vocabulary} 16
places = positions 80
norm1 = layernorm
mix1 = attention 2
sum = add with=places
mix2 = attention 8 causal=false kv_heads=2 bias=false
norm2 = layernorm eps=1e-3
out = linear {vocabulary} tie=tokens
"""
# As the two large models have them, with sizes that the fused kernels take.
RESIDUAL_BLOCK = """
[layers]
stem = conv2d 16 padding=1 bias=false
norm1 = batchnorm
act1 = relu
conv = conv2d 16 padding=1 bias=false
norm2 = batchnorm
sum = add with=act1
act2 = relu
mean = global_avgpool
out = linear 8
"""
TRANSFORMER_BLOCK = """
[layers]
tokens = embedding 24 32
norm1 = layernorm
mix = attention 2 kv_heads=1
sum1 = add with=tokens
norm2 = layernorm
up = linear 64
act = gelu approximate=tanh
down = linear 32
sum2 = add with=sum1
norm3 = layernorm
out = linear 24
"""
GATED_BLOCK = """
[layers]
tokens = embedding 24 32
norm1 = rmsnorm
mix = attention 4 kv_heads=2 rope=100 bias=false
sum1 = add with=tokens
norm2 = rmsnorm eps=1e-3
gate = linear 48
act = silu
up = linear 48 from=norm2
product = mul with=act
down = linear 32
sum2 = mul with=sum1
out = linear 24
"""
U_NET = """
[layers]
down1 = conv2d 8 padding=2 dilation=2
norm1 = groupnorm 4
act1 = relu
pool = maxpool2d 2
down2 = conv2d 6 padding=1
up1 = conv_transpose2d 5
up2 = upsample 2 from=down2
both = concat with=up1
skip = concat with=act1
norm2 = groupnorm 1 eps=1e-3
odd = conv_transpose2d 4 kernel=3 padding=1 output_padding=1 bias=false
patches = transpose
mean = pool mean
"""
SIGNALS = """
[layers]
conv1 = conv1d 6 kernel=4 stride=2 padding=3 dilation=2
norm1 = batchnorm
act = gelu
conv2 = conv1d 4 padding=1 groups=2
norm2 = groupnorm 2
both = concat with=act dim=0
longer = concat with=both
turned = transpose
start = pool first
end = pool last from=turned
ends = concat with=start
square = reshape 2,-1,5
out = conv2d 3 kernel=2
flat = flatten
"""
LAYOUTS = [
    ["-n", "1"],
    ["-n", "4", "parallel.mode=hybrid", "parallel.recompute=true", "parallel.shard=gradients"],
]


def make_case(folder, family):
    torch.manual_seed(0)
    if family == "images":
        section, inputs, labels = IMAGES, torch.randn(9, 3, 14, 11) + 1, torch.randint(5, (9,))
    elif family == "u-net":
        section, inputs, labels = U_NET, torch.randn(6, 3, 8, 6), torch.randint(4, (6,))
    elif family == "signals":
        section, inputs, labels = SIGNALS, torch.randn(7, 3, 21), torch.randint(12, (7,))
    elif family == "residual block":
        section, inputs, labels = RESIDUAL_BLOCK, torch.randn(16, 3, 8, 8), torch.randint(8, (16,))
    elif family in ("transformer block", "gated block"):
        section = GATED_BLOCK if family == "gated block" else TRANSFORMER_BLOCK
        inputs, labels = torch.randint(24, (2, 4, 45))
    else:
        vocabulary, rows, length = {"sequences": (11, 3, 70), "many words": (2050, 5, 4)}[family]
        section = SEQUENCES.format(vocabulary=vocabulary)
        inputs, labels = torch.randint(vocabulary, (2, rows, length))
        labels[0, :2] = -100
    (folder / "a.ini").write_text(section)
    model = Model(read_config(folder / "a.ini"), inputs.shape[1:])
    write_run(folder, section, model, inputs, labels)
    return model, inputs, labels


@pytest.mark.parametrize(
    "family",
    [
        "images",
        "sequences",
        "many words",
        "residual block",
        "transformer block",
        "gated block",
        "u-net",
        "signals",
    ],
)
def test_losses_and_gradients_match(ptrain, tmp_path, family):
    model, inputs, labels = make_case(tmp_path, family)
    before = tensors_of(model)
    losses = take_steps(model, inputs, labels, 3, 0.05)
    for layout in LAYOUTS:
        ptrain("a.ini", "--overwrite", "train.steps=3", "train.lr=0.05", DEVICE, *layout)
        assert read_losses(tmp_path) == pytest.approx(losses, rel=1e-5)
        assert_same_change(tmp_path, before, tensors_of(model), 1e-4)


# Each tolerance is some tens of roundings in that type. ReLU and max pooling may flip at one, which moves a
# gradient by much more, so the images have their own.
@pytest.mark.parametrize(("precision", "rounding"), [("bf16", 2**-9), ("fp16", 2**-12), ("tf32", 2**-11)])
@pytest.mark.parametrize(("family", "roundings"), [("images", 100), ("sequences", 20), ("u-net", 100)])
def test_lower_precisions_stay_near(ptrain, tmp_path, family, roundings, precision, rounding):
    model, inputs, labels = make_case(tmp_path, family)
    before = tensors_of(model)
    losses = take_steps(model, inputs, labels, 1, 0.05)
    for layout in LAYOUTS:
        command = [
            "a.ini",
            "--overwrite",
            "--json",
            "train.lr=0.05",
            f"train.precision={precision}",
            DEVICE,
            *layout,
        ]
        steps = 1
        while json.loads(ptrain(*command, f"train.steps={steps}").stdout).get("skipped_steps") == steps:
            steps += 1  # until fp16's loss scale has come down
        assert read_losses(tmp_path)[0] == pytest.approx(losses[0], rel=5 * rounding)
        after = tensors_of(model)
        if steps > 1:  # running statistics move in skipped steps too, as in PyTorch
            after |= {
                name: ours
                for name, ours in load_file(tmp_path / "run/model.safetensors").items()
                if "running" in name
            }
        assert_same_change(tmp_path, before, after, roundings * rounding)


def distance(first, second):
    return torch.cat([(first[name] - second[name]).flatten() for name in first]).norm().item()


@pytest.mark.parametrize("family", ["residual block", "transformer block"])
def test_twenty_steps_in_bf16_stray_about_as_little_as_pytorchs(ptrain, tmp_path, family):
    model, inputs, labels = make_case(tmp_path, family)
    before, mixed = tensors_of(model), copy.deepcopy(model)
    losses = take_steps(model, inputs, labels, 20, 0.1)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        take_steps(mixed, inputs, labels, 20, 0.1)
    exact = tensors_of(model)
    fused = ["device.attention=fused"] * ("cuda" in DEVICE and family == "transformer block")
    for layout in LAYOUTS:
        ptrain(
            "a.ini",
            "--overwrite",
            "train.steps=20",
            "train.lr=0.1",
            "train.precision=bf16",
            DEVICE,
            *fused,
            *layout,
        )
        assert read_losses(tmp_path) == pytest.approx(losses, rel=2**-9)
        error = distance(load_file(tmp_path / "run/model.safetensors"), exact)
        assert error <= 3 * distance(tensors_of(mixed), exact)  # autocast keeps residual sums in fp32
        assert error <= 0.005 * distance(before, exact)


def test_a_frozen_batch_norm_uses_and_keeps_its_running_statistics(ptrain, tmp_path):
    model, inputs, labels = make_case(tmp_path, "images")
    take_steps(model, inputs, labels, 2, 0.05)
    write_run(tmp_path, IMAGES, model, inputs, labels)
    before = tensors_of(model)
    model.norm1.eval().requires_grad_(False)
    model.norm2.weight.requires_grad = False
    losses = take_steps(model, inputs, labels, 2, 0.05)
    ptrain("a.ini", "-n", "2", "train.steps=2", "train.lr=0.05", "train.freeze=norm1.*,norm2.weight", DEVICE)
    assert read_losses(tmp_path) == pytest.approx(losses, rel=1e-5)
    assert_same_change(tmp_path, before, tensors_of(model), 1e-4)


def test_initial_weights_have_pytorchs_distributions(ptrain, tmp_path):
    for shape, layers in [
        ("32,5,5", "a = conv2d 200 groups=2\nb = batchnorm\nc = global_avgpool"),
        ("4", "a = embedding 400 64\nb = positions 400\nc = attention 1\nd = layernorm"),
    ]:
        (tmp_path / "a.ini").write_text(
            f"[data]\ndataset = synthetic\nsamples = 1\nshape = {shape}\n[layers]\n{layers}\n"
        )
        theirs = tensors_of(Model(read_config(tmp_path / "a.ini"), tuple(map(int, shape.split(",")))))
        ptrain("a.ini", "--overwrite", "train.lr=0", "output.dir=run", DEVICE)
        quantiles = torch.linspace(0.05, 0.95, 10)
        for name, ours in load_file(tmp_path / "run/model.safetensors").items():
            if "running" not in name:
                spread = 8 * theirs[name].std().item() / ours.numel() ** 0.5
                torch.testing.assert_close(
                    ours.quantile(quantiles), theirs[name].quantile(quantiles), rtol=0, atol=2 * spread
                )
