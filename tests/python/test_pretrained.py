"""Published weights give their own libraries' outputs, and what ptrain saves loads back there."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file

import published
from comparing import DEVICE, logits_of, read_losses, take_steps

CONFIGS, SAMPLES = Path(os.environ["PTRAIN_CONFIGS"]), Path(os.environ["PTRAIN_SAMPLES"])
LAYOUTS = [["-n", "1"], ["-n", "3", "parallel.mode=model"]]
RUN = """
[data]
train = x.npy
train_labels = y.npy
normalize = none
[train]
optimizer = sgd
init = {}
[output]
dir = run
[model]
{}
"""


def fetch(name):
    return published.fetch(name, ["config.json", "model.safetensors"])


def compare_outputs(ptrain, folder, model, inputs, labels):
    np.save(folder / "x.npy", inputs.numpy())
    np.save(folder / "y.npy", labels.numpy())
    expected = logits_of(model.eval(), inputs).detach()
    for layout in LAYOUTS:
        ptrain("predict", "a.ini", "--input", "x.npy", "--output", "out.npy", DEVICE, *layout)
        np.testing.assert_allclose(np.load(folder / "out.npy"), expected, rtol=0, atol=1e-3)


def test_distilgpt2(ptrain, tmp_path):
    source = fetch("distilbert/distilgpt2")
    (tmp_path / "a.ini").write_text(RUN.format(source, "preset = gpt2"))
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


def test_a_text_is_learned_and_continued(ptrain, tmp_path):
    fetch("distilbert/distilgpt2")
    text = "Zoë's café  serves 寿司 🍣.\n\nWe'll see it again, and again.\n" * 3
    (tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    config = str(CONFIGS / "text.ini")
    settings = ["data.train=a.txt", "data.context=32", "data.validation=0", "train.epochs=1"]
    ptrain(config, *settings, "output.dir=run", DEVICE, "-n", "2", "parallel.mode=model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "run")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokens = torch.tensor(tokenizer(text)["input_ids"])
    count = (len(tokens) - 1) // 32 * 32
    expected = take_steps(model, tokens[:count].view(-1, 32), tokens[1 : count + 1].view(-1, 32), 1, 0)
    assert read_losses(tmp_path) == pytest.approx(expected, abs=1e-3)

    prompt = "The history of the café begins"
    inputs = tokenizer(prompt, return_tensors="pt")
    wanted = model.generate(**inputs, max_new_tokens=20, do_sample=False)[0]
    request = ["--prompt", prompt, "--temperature", "0", DEVICE]
    written = json.loads(ptrain("generate", config, *request, "--tokens", "20", "--json").stdout)
    assert written["tokens"] == wanted[-20:].tolist()
    assert prompt + written["text"] == tokenizer.decode(wanted)

    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run")
    wanted = tokenizer.decode(tuned.generate(**inputs, max_new_tokens=3, do_sample=False)[0])
    assert ptrain("generate", config, *request, "--tokens", "3", "--weights", "run").stdout == wanted + "\n"
    refusal = ptrain(config, *settings, "data.tokenizer=bytes", status=2)
    assert "weren't trained on bytes" in refusal.stderr


def test_photos_get_torchvisions_probabilities(ptrain, tmp_path):
    fetch("timm/resnet18.a1_in1k")
    config = str(CONFIGS / "photos.ini")
    settings = [f"data.train={SAMPLES / 'patterns'}", "train.epochs=2", "train.lr=0.01", "data.shape=3,96,96"]
    summary = json.loads(ptrain(config, *settings, "output.dir=run", "--json", DEVICE).stdout)
    assert summary["best_test_accuracy"] > 0.7 and summary["trainable_parameters"] == 3 * 513

    (tmp_path / "new").mkdir()
    for number, size in enumerate([(640, 427), (2500, 3000), (50, 70)], 1):
        picture = Image.open(SAMPLES / f"new_patterns/{number}.png").resize(size, Image.Resampling.BICUBIC)
        picture.save(tmp_path / f"new/{number}.{'png' if number == 3 else 'JPG'}")
    weights = tmp_path / "run/best.safetensors"
    request = ["predict", config, "--weights", str(weights), "--input", "new", DEVICE]
    ptrain(*request, "--output", "out.npy", "data.shape=3,224,224")
    ptrain(*request, "--output", "out.csv", "data.shape=3,224,224")

    model = torchvision.models.resnet18(num_classes=3).eval()
    model.load_state_dict(load_file(weights))
    prepare = torchvision.models.ResNet18_Weights.DEFAULT.transforms(resize_size=224)
    files = sorted((tmp_path / "new").iterdir())
    expected = model(torch.stack([prepare(Image.open(file)) for file in files])).softmax(1).detach()
    found = torch.from_numpy(np.load(tmp_path / "out.npy")).softmax(1)
    torch.testing.assert_close(found, expected, rtol=0, atol=0.02)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["file"] for row in rows] == [file.name for file in files]
    assert [row["prediction"] for row in rows] == [
        ["chequers", "rings", "stripes"][i] for i in expected.argmax(1)
    ]


def test_distilbert_on_sst_2(ptrain, tmp_path):
    folder = published.fetch(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        ["*config.json", "model.safetensors", "vocab.txt"],
    )
    texts = ["A naïve, joyless mess.", 'It\'s "wonderful" - 10/10!', "so " * 600]
    with open(tmp_path / "texts.csv", "w", newline="") as file:
        csv.writer(file).writerows([["text"], *zip(texts)])
    expected = transformers.pipeline("text-classification", folder)(texts, truncation=True)
    ptrain("predict", folder, "--input", "texts.csv", "--output", "out.jsonl", DEVICE)
    answers = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [each["prediction"] for each in answers] == [each["label"] for each in expected]
    assert [each["probability"] for each in answers] == pytest.approx(
        [each["score"] for each in expected], abs=1e-5
    )


def test_bert_gets_a_head_and_loads_back(ptrain, tmp_path):
    folder = published.fetch(
        "google-bert/bert-base-uncased", ["config.json", "model.safetensors", "tokenizer*"]
    )
    lean = [
        "data.samples=8",
        "data.validation=0",
        "train.optimizer=sgd",
        "train.freeze=bert.*",
        "output.keep_checkpoints=0",
    ]
    ptrain(
        CONFIGS / "reviews.ini",
        f"data.train={SAMPLES}/reviews.csv",
        f"train.init={folder}",
        "output.dir=run",
        *lean,
        DEVICE,
    )
    texts = ["The soup was lovely.", "No."]
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"review": text}) + "\n" for text in texts))
    ptrain("predict", "run", "--input", "texts.jsonl", "--output", "out.npy", DEVICE)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "run")
    model.bert = transformers.BertModel.from_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "run")(
        texts, padding=True, return_tensors="pt"
    )
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), model(**inputs).logits.detach(), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_images_are_prepared_as_their_processor_says(ptrain, tmp_path, name):
    folder = published.fetch(name, ["*config.json", "model.safetensors"])
    images = [Image.open(SAMPLES / f"new_patterns/{number}.png") for number in (1, 2)]
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}.webp", lossless=True)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(
        images, return_tensors="pt"
    )
    expected = transformers.AutoModelForImageClassification.from_pretrained(folder)(**inputs).logits.detach()
    ptrain("predict", folder, "--input", ".", "--output", "out.npy", DEVICE)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=0, atol=1e-3)
