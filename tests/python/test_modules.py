"""A module that ptrain trains ends as it does under PyTorch, or is refused and left as it was."""

import copy
import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import nn

import ptrain
from helping import write_table

pytestmark = pytest.mark.usefixtures("folder")

DEVICE = {"type": os.environ.get("PTRAIN_TEST_DEVICE", "cpu"), "threads": 1}
STEPS, BATCH, RATE = 3, 4, 0.02
RECIPE = {
    "steps": STEPS,
    "batch_size": BATCH,
    "shuffle": False,
    "optimizer": "sgd",
    "lr": RATE,
    "momentum": 0.9,
}


@pytest.fixture(autouse=True)
def seed():
    torch.set_num_threads(1)
    torch.manual_seed(0)


class Made(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(12), nn.LayerNorm(12, bias=False)
        self.c_attn, self.c_proj = nn.Linear(12, 36), nn.Linear(12, 12)
        self.mlp = nn.Sequential(nn.Linear(12, 24), nn.GELU(), nn.Linear(24, 12), nn.Dropout(0))

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = (z.view(B, T, 3, C // 3).transpose(1, 2) for z in self.c_attn(self.ln_1(x)).split(C, dim=2))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.c_proj(y.transpose(1, 2).contiguous().view(B, T, C))
        return x + self.mlp(self.ln_2(x))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(256, 12), nn.Embedding(9, 12)
        self.blocks, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(12, 256, bias=False)
        self.wte.weight = self.head.weight

    def forward(self, idx, targets=None):
        assert idx.size(1) <= 9
        x = self.wte(idx) + self.wpe(torch.arange(idx.size(1), device=idx.device))
        for block in self.blocks:
            x = block(x)
        if targets is None:
            return self.head(x[:, [-1], :]), None
        logits = self.head(x)
        return logits, F.cross_entropy(logits.view(-1, 256), targets.reshape(-1))


def logits_of(model, x):
    result = model(x, targets=x)[0] if isinstance(model, GPT) else model(x)
    return getattr(result, "logits", result)


def cross_entropy(outputs, y):
    return F.cross_entropy(outputs.transpose(1, 2) if outputs.dim() == 3 else outputs, y)


def check(model, x, y, loss=cross_entropy, train=None, tolerance=2e-5, **keys):
    reference = copy.deepcopy(model).double()
    optimizer = torch.optim.SGD(reference.parameters(), RATE, momentum=0.9)
    for inputs, labels in zip(x.split(BATCH), y.split(BATCH), strict=True):
        optimizer.zero_grad()
        inputs, labels = (t.double() if t.is_floating_point() else t for t in (inputs, labels))
        loss(logits_of(reference, inputs), labels).backward()
        optimizer.step()
    before = copy.deepcopy(model)
    run = ptrain.train(model, (x, y), train=RECIPE | (train or {}), device=DEVICE, **keys)
    torch.testing.assert_close(model.state_dict(), reference.float().state_dict(), atol=tolerance, rtol=0)
    assert not all(map(torch.equal, before.parameters(), model.parameters()))
    before.load_state_dict(ptrain.Run(run.folder).state_dict())
    assert all(map(torch.equal, before.parameters(), model.parameters()))
    return run


def samples(*shape, classes=3):
    return torch.randn(STEPS * BATCH, *shape), torch.randint(classes, (STEPS * BATCH,))


def tokens():
    x = torch.randint(1, 256, (STEPS * BATCH, 8))
    return x[:, :-1], x[:, 1:]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"workers": 2, "parallel": {"mode": "model"}},
        {"workers": 3, "parallel": {"mode": "tensor"}},
        {"workers": 2, "parallel": {"shard": "weights"}},
    ],
)
def test_a_gpt_under_each_layout(keys):
    model, (x, y) = GPT(), tokens()
    run = check(model, x, y, **keys)
    torch.testing.assert_close(torch.from_numpy(run.predict(x)), logits_of(model, x), atol=1e-5, rtol=0)


def test_a_gpt_on_a_text():
    Path("a.txt").write_text("one two " * 200)
    run = ptrain.train(
        GPT(),
        {"train": "a.txt", "context": 9},
        train={"steps": 300, "lr": 0.01, "batch_size": 8},
        device=DEVICE,
    )
    assert run.generate("one", tokens=4, temperature=0) == " two"


def gated(m, x):
    value, gate = m.up(x).chunk(2, dim=-1)
    mixed = m.down(value * F.silu(gate))
    mixed += x
    joined = torch.cat([mixed.relu_(), torch.tanh(x @ m.matrix + m.offset), m.down(m.norm(x))], dim=1)
    return F.log_softmax(m.out(joined), dim=1)


def test_functions_skips_products_concatenations_and_frozen_parameters():
    parts = {
        "up": nn.Linear(5, 10),
        "offset": nn.Parameter(torch.randn(2)),
        "down": nn.Linear(5, 5, bias=False),
        "norm": nn.RMSNorm(5, 1e-6),
        "unused": nn.Linear(1, 1),
    }
    model = Made(gated, matrix=nn.Parameter(torch.randn(5, 2)), out=nn.Linear(12, 3), **parts)
    model.up.bias.requires_grad_(False)
    check(model, *samples(5), loss=F.nll_loss, workers=2)


def grouped(m, x):
    x = x + m.places[:, : x.size(1)]
    q, k, v = (own(x).unflatten(-1, (-1, 2)).permute(0, 2, 1, 3) for own in (m.q, m.k, m.v))
    k, v = k.repeat_interleave(2, dim=1), v.repeat_interleave(2, dim=1)
    y = F.scaled_dot_product_attention(q, k, v, attn_mask=m.window).transpose(1, 2).flatten(2)
    y = m.encoder(m.o(y))
    return m.out(y[:, 0] + m.line(y.transpose(1, 2)).mean(-1))


def test_attention_in_other_spellings():
    parts = {
        "q": nn.Linear(8, 8),
        "k": nn.Linear(8, 4, bias=False),
        "v": nn.Linear(8, 4),
        "o": nn.Linear(8, 8, bias=False),
    }
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    model = Made(
        grouped,
        **parts,
        encoder=encoder,
        line=nn.Conv1d(8, 8, 3, padding="same"),
        out=nn.Linear(8, 3),
        places=nn.Parameter(torch.randn(1, 7, 8)),
    )
    model.register_buffer("window", torch.ones(5, 5).tril().triu(-2).bool(), persistent=False)
    model.v.requires_grad_(False)
    check(model, *samples(5, 8))


def unet(m, x):
    top = F.relu(m.norm(m.first(x)))
    low = m.middle(F.avg_pool2d(top, 2))
    return m.last(torch.cat((m.up(low), F.interpolate(low, scale_factor=2), top), 1))


def test_a_unet_whose_images_are_three_wide_at_the_bottom():
    parts = {
        "first": nn.Conv2d(2, 4, 3, padding=1),
        "norm": nn.GroupNorm(2, 4),
        "middle": nn.Conv2d(4, 4, 1, groups=2),
    }
    model = Made(unet, **parts, up=nn.ConvTranspose2d(4, 2, 2, 2), last=nn.Conv2d(10, 3, 1))
    check(model, torch.randn(12, 2, 6, 6), torch.randint(3, (12, 6, 6)))


def test_a_last_sigmoid_is_the_losses():
    model = nn.Sequential(
        nn.Linear(5, 4), nn.BatchNorm1d(4, affine=False), nn.Linear(4, 1), nn.Sigmoid(), nn.Flatten(0)
    )
    x, y = samples(5, classes=2)
    check(model, x, y.float(), loss=F.binary_cross_entropy, train={"loss": "bce"})


@pytest.mark.parametrize("frozen", ["none", "weights", "statistics too"])
def test_a_resnet(frozen):
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=3)
    if frozen != "none":
        model.requires_grad_(False).fc.requires_grad_(True)
        model.layer3[0].conv1.requires_grad_(True)
        model.layer4.train(frozen == "weights")
    keys = {"workers": 2, "parallel": {"mode": "model", "micro_batches": 1}} if frozen == "weights" else {}
    check(model, *samples(3, 48, 48), tolerance=1e-3, **keys)


def test_a_vgg():
    model = torchvision.models.VGG(
        torchvision.models.vgg.make_layers([4, "M", 4, "M"], batch_norm=True), dropout=0, init_weights=False
    )
    model.classifier = nn.Sequential(nn.Linear(4 * 49, 8), nn.ReLU(True), nn.Linear(8, 3))
    check(model, *samples(3, 12, 12))


def tiny_llama():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=256, tie_word_embeddings=True, **sizes)
    )


def test_transformers_models_go_by_their_configs():
    llama = tiny_llama()
    llama.model.norm.requires_grad_(False)
    check(llama, *tokens(), workers=2)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    vit = transformers.ViTForImageClassification(
        transformers.ViTConfig(image_size=8, patch_size=4, num_labels=3, **sizes)
    )
    check(vit, *samples(3, 8, 8))
    dropouts = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    bert = transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=256, num_labels=3, **sizes, **dropouts)
    )
    check(bert, tokens()[0], samples()[1])


@pytest.mark.parametrize("make", [tiny_llama, GPT])
def test_adapters_are_merged_into_the_module(make):
    model, (x, y) = make(), tokens()
    before = logits_of(model, x)
    run = ptrain.train(model, (x, y), lora={"rank": 2}, train={"steps": 5, "lr": 0.05}, device=DEVICE)
    torch.testing.assert_close(torch.from_numpy(run.predict(x)), logits_of(model, x), atol=1e-5, rtol=0)
    assert cross_entropy(logits_of(model, x), y) < cross_entropy(before, y)


def test_a_base_stays_until_its_run_has_been_replaced():
    model, (x, y) = GPT(), tokens()
    keys = {"lora": {"rank": 2}, "output": {"dir": "run"}, "device": DEVICE}
    run = ptrain.train(model, (x, y), train={"steps": 1}, **keys)
    (base,) = run.folder.glob("base*")
    with pytest.raises(ptrain.Refused, match="stepz"):
        ptrain.train(model, (x, y), train={"stepz": 1}, overwrite=True, **keys)
    ptrain.train(model, (x, y), train={"steps": 2}, resume=True, **keys)
    assert [*run.folder.glob("base*")] == [base]
    ptrain.train(model, (x, y), train={"steps": 1}, overwrite=True, **keys)
    assert len([*run.folder.glob("base*")]) == 1 and not base.exists()
    torch.testing.assert_close(torch.from_numpy(run.predict(x)), logits_of(model, x), atol=1e-5, rtol=0)


def test_a_resume_gives_a_module_built_anew_all_of_the_run():
    def make():
        return nn.Sequential(nn.Linear(5, 4).requires_grad_(False), nn.BatchNorm1d(4), nn.Linear(4, 3))

    data, model = torch.utils.data.TensorDataset(*samples(5)), make()
    keys = {"output": {"dir": "run"}, "device": DEVICE}
    ptrain.train(make(), data, train=RECIPE, **keys)
    for _ in range(2):
        run = ptrain.train(model, data, train=RECIPE | {"steps": 5}, resume=True, **keys)
        assert model[1].num_batches_tracked == 5
    x = data.tensors[0]
    torch.testing.assert_close(torch.from_numpy(run.predict(x)), model.eval()(x))


def test_a_sequences_classes_must_come_last():
    model, data = nn.Conv1d(2, 4, 3, padding=1), (torch.randn(12, 2, 4), torch.randint(4, (12, 4)))
    with pytest.raises(ptrain.Refused, match="return its transpose"):
        ptrain.train(model, data)
    check(Made(lambda m, x: m.line(x).transpose(1, 2), line=model), *data)


def test_gpt2_keeps_its_dropouts_and_its_type():
    config = transformers.GPT2Config(vocab_size=256, n_embd=8, n_layer=1, n_head=2, attn_pdrop=0.25)
    model = transformers.GPT2LMHeadModel(config).bfloat16()
    run = ptrain.train(model, tokens(), train=RECIPE, device=DEVICE)
    saved = transformers.GPT2Config.from_pretrained(run.folder)
    assert (saved.resid_pdrop, saved.attn_pdrop, model.dtype) == (0.1, 0.25, torch.bfloat16)


def test_transformers_models_that_arent_ours_are_refused():
    bloom = transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=256, hidden_size=8, n_layer=1))
    with pytest.raises(ptrain.Refused, match="bloom"):
        ptrain.train(bloom, tokens())
    bert = transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=256, hidden_size=12, num_hidden_layers=1)
    )
    bert.classifier = nn.Linear(12, 5)
    with pytest.raises(ptrain.Refused, match="num_labels = 5"):
        ptrain.train(bert, (tokens()[0], samples()[1]))


def test_a_table_reaches_the_module_as_it_is():
    x = 100 + torch.randn(20, 2)
    write_table("t.csv", "a,b,label", [(a, b, a - b) for a, b in x.tolist()])
    model = nn.Linear(2, 1)
    run = ptrain.train(model, "t.csv", train={"loss": "mse", "steps": 3}, device=DEVICE)
    torch.testing.assert_close(torch.from_numpy(run.predict("t.csv")), model(x))


def through_a_view(m, x):
    y = m.fc(x)
    y[:, 0] = 0
    return y


def without_gradient(m, x):
    with torch.no_grad():
        x = m.fc(x)
    return x


def counting(m, x):
    m.count += 1
    return m.fc(x)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, gradient: -gradient)


def renormed(m, x):
    m.fc.weight.data = torch.renorm(m.fc.weight.data, 2, 0, 0.1)
    return m.fc(x)


def clamped(m, x):
    m.fc.weight.data.clamp_(-9, 9)
    return m.fc(x)


def reassigning(m, x):
    m.count = m.count + 1
    return m.fc(x)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (
            lambda m, x: m.fc(x).cumsum(1),
            r"no layer for cumsum, in Made, at .*test_modules.py:\d+: .*cumsum\(1\)",
        ),
        (lambda m, x: m.lstm(m.fc(x))[0], r"no layer for lstm, in lstm \(LSTM\)"),
        (lambda m, x: m.fc(x) if x.sum() > 0 else x, "branches on its tensors' values"),
        (lambda m, x: m.fc(x) if torch.rand(1) < 2 else x, "branches on its tensors' values"),
        (lambda m, x: m.fc(x) * 2, "mul with a number"),
        (lambda m, x: m.fc(m.fc(x)), "fc.bias is used a second time"),
        (lambda m, x: m.fc(x).detach() + x, "detach"),
        (lambda m, x: m.fc(x)[[1, 0]], "mixes samples"),
        (lambda m, x: (m.fc(x), x), "one output"),
        (lambda m, x: m.fc(x) if m.training else m.fc(x).relu(), "forward pass differs"),
        (lambda m, x: m.fc(x[:, :2]), r"fails on a batch of the shape \(2, 3\)"),
        (through_a_view, "written to by index"),
        (without_gradient, "linear without a gradient"),
        (counting, "changes its buffer count"),
        (reassigning, "changes its buffer count"),
        (renormed, "changes its parameter fc.weight"),
        (clamped, "changes its parameter fc.weight"),
        (lambda m, x: m.fc(Reversal.apply(x)), "view_as without a gradient"),
        (lambda m, x: m.norm(x[:, :, None, None]), "fails on a batch.*4D"),
    ],
)
def test_what_we_lack_is_refused_and_the_module_left_untouched(function, text):
    model = Made(
        lambda m, x: function(m, m.norm(x)), fc=nn.Linear(3, 3), norm=nn.BatchNorm1d(3), lstm=nn.LSTM(3, 3)
    ).eval()
    model.register_buffer("count", torch.zeros(()))
    data, before, random = samples(3), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with pytest.raises(ptrain.Refused, match=text):
        ptrain.train(model, data)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert not any(m.training for m in model.modules()) and torch.equal(random, torch.get_rng_state())
    assert not Path("runs").exists()
