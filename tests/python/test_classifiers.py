"""BERT, DistilBERT, ViT and ResNet compute what transformers does, on tiny random models."""

import csv
import json
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

from comparing import DEVICE, assert_same_change, read_losses
from helping import answer, summary

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "a",
    "good",
    "bad",
    "film",
    "##s",
    ",",
    "!",
    "un",
    "##seen",
    "the",
]
TEXTS = ["A good film!", "bad", "The unseen films, a bad film, the good", "", "Films? Good!", "the the bad"]
MOODS = ["up", "down", "flat", "flat", "up", "down"]
SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "initializer_range": 0.3,
}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
CONFIGS = {
    "bert": transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=9, **SIZES, **NO_DROPOUT),
    "distilbert": transformers.DistilBertConfig(
        vocab_size=len(WORDS),
        max_position_embeddings=9,
        n_layers=2,
        dim=16,
        n_heads=2,
        hidden_dim=24,
        dropout=0,
        attention_dropout=0,
        seq_classif_dropout=0,
        initializer_range=0.3,
    ),
    "vit": transformers.ViTConfig(
        image_size=12, patch_size=4, qkv_bias=False, hidden_act="gelu_new", **SIZES, **NO_DROPOUT
    ),
    "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2]),
    "basic resnet": transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[6, 8],
        depths=[2, 1],
        layer_type="basic",
        downsample_in_first_stage=True,
    ),
}
RUN = (
    "[train]\ninit = base\noptimizer = sgd\nlr = 0.05\nshuffle = false\n[output]\ndir = run\nlog_every = 1\n"
)
LAYOUTS = [
    ["-n", "1"],
    [
        "-n",
        "4",
        "parallel.mode=model",
        "parallel.tensor=2",
        "parallel.recompute=true",
        "parallel.micro_batches=1",
    ],
]

pytestmark = pytest.mark.usefixtures("folder")


def reads_text(family):
    return "bert" in family


def auto_class(family):
    return (
        transformers.AutoModelForSequenceClassification
        if reads_text(family)
        else transformers.AutoModelForImageClassification
    )


def write_texts(name="data.csv", labels=MOODS):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([("id", "text", "label"), *zip("uvwxyz", TEXTS, labels, strict=True)])


def make_case(family, names=("up", "down", "flat"), model_class=None):
    """Saves the model in base, and its data."""
    torch.manual_seed(0)
    config = CONFIGS[family].__class__.from_dict(
        CONFIGS[family].to_dict() | {"id2label": dict(enumerate(names)), "label2id": None}
    )
    (model_class or auto_class(family)).from_config(config).save_pretrained("base")
    Path("a.ini").write_text(f"[data]\ntrain = {'data.csv' if reads_text(family) else 'data'}\n{RUN}")
    if reads_text(family):
        Path("base/vocab.txt").write_text("\n".join(WORDS) + "\n")
        return write_texts()
    processor = (
        {"size": 12}
        if family == "vit"
        else {
            "size": 32,
            "crop_pct": 0.875,
            "resample": 3,
            "image_mean": [0.4, 0.5, 0.6],
            "image_std": [0.2, 0.3, 0.4],
        }
    )
    kind = "ViTImageProcessor" if family == "vit" else "ConvNextImageProcessor"
    Path("base/preprocessor_config.json").write_text(json.dumps(processor | {"image_processor_type": kind}))
    for index, mood in enumerate(MOODS):
        Path("data", mood).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(256, size=(30 + 7 * index, 51, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"data/{mood}/{index}.png")


def prepare(family, folder):
    """The inputs as transformers makes them for a folder's model, and the names of their classes."""
    if reads_text(family):
        tokenizer = transformers.BertTokenizer.from_pretrained(folder)
        return tokenizer(
            TEXTS,
            padding=True,
            truncation=True,
            max_length=9,
            return_tensors="pt",
            return_token_type_ids=False,
        ), MOODS
    paths = sorted(Path("data").glob("*/*"))
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor([Image.open(path) for path in paths], return_tensors="pt"), [
        path.parent.name for path in paths
    ]


def saved_tensors(model):
    model.save_pretrained("theirs")
    return {
        name: values
        for name, values in load_file("theirs/model.safetensors").items()
        if values.is_floating_point()
    }


def predict(ptrain, family, weights):
    ptrain(
        "predict",
        weights,
        "--input",
        "data.csv" if reads_text(family) else "data",
        "--output",
        "logits.npy",
        DEVICE,
    )
    return torch.from_numpy(np.load("logits.npy"))


@pytest.mark.parametrize("family", CONFIGS)
def test_outputs_and_gradients_match(ptrain, folder, family):
    make_case(family)
    model = auto_class(family).from_pretrained("base")
    inputs, names = prepare(family, "base")
    torch.testing.assert_close(predict(ptrain, family, "base"), model(**inputs).logits, rtol=1e-4, atol=1e-5)
    labels, before = (
        torch.tensor([["up", "down", "flat"].index(name) for name in names]),
        saved_tensors(model),
    )
    optimizer, losses = torch.optim.SGD(model.train().parameters(), 0.05), []
    for _ in range(2):
        optimizer.zero_grad()
        loss = model(**inputs, labels=labels).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    for layout in LAYOUTS:
        ptrain("a.ini", "--overwrite", "train.steps=2", DEVICE, *layout)
        assert read_losses(folder) == pytest.approx(losses, rel=1e-4)
        assert_same_change(folder, before, saved_tensors(model), 1e-3)


@pytest.mark.parametrize(
    ("family", "base"),
    [
        ("bert", transformers.AutoModelForMaskedLM),
        ("distilbert", transformers.AutoModel),
        ("vit", None),
        ("resnet", None),
    ],
)
def test_a_new_head_opens_in_transformers_with_its_names(ptrain, family, base):
    make_case(family, ["yes", "no"], base)
    assert "a new head for 3 outputs" in ptrain("a.ini", "train.steps=1", DEVICE).stderr
    ptrain("a.ini", "train.steps=2", "--resume", DEVICE)
    model, faults = auto_class(family).from_pretrained("run", output_loading_info=True)
    assert all(name.endswith("num_batches_tracked") for names in faults.values() for name in names)
    assert model.config.id2label == {0: "down", 1: "flat", 2: "up"}
    logits = model(**prepare(family, "run")[0]).logits
    torch.testing.assert_close(predict(ptrain, family, "run"), logits, rtol=1e-4, atol=1e-5)
    ptrain("predict", "run", "--input", "data.csv" if reads_text(family) else "data", "--output", "names.csv")
    rows = list(csv.DictReader(Path("names.csv").read_text().splitlines()))
    assert [row["prediction"] for row in rows] == [
        model.config.id2label[i] for i in logits.argmax(1).tolist()
    ]
    assert not reads_text(family) or [row["id"] for row in rows] == list("uvwxyz")


@pytest.mark.parametrize("family", ["bert", "distilbert", "vit"])
def test_adapters_open_in_peft_and_merge(ptrain, family):
    make_case(family, ["yes", "no"])
    ptrain("a.ini", "train.steps=2", "lora.rank=2", "train.lr=0.5", DEVICE)
    ptrain("a.ini", "train.steps=4", "lora.rank=2", "train.lr=0.5", "--resume", DEVICE)
    ours, inputs = predict(ptrain, family, "run"), prepare(family, "run")[0]
    ptrain("export", "run", "--output", "merged")
    merged = auto_class(family).from_pretrained("merged")
    assert merged.config.id2label[2] == "up"
    torch.testing.assert_close(ours, merged(**inputs).logits, rtol=1e-4, atol=1e-4)
    if family == "vit":  # whose modules transformers 5 renames as it loads them, and PEFT doesn't
        return
    base = auto_class(family).from_pretrained("base", num_labels=3, ignore_mismatched_sizes=True)
    torch.testing.assert_close(
        ours, peft.PeftModel.from_pretrained(base, "run")(**inputs).logits, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize(
    ("family", "base", "arrays"),
    [
        ("bert", transformers.AutoModelForMaskedLM, False),
        ("distilbert", None, True),
        ("bert", None, False),
        ("vit", None, False),
        ("resnet", None, False),
    ],
)
def test_the_printed_layers_train_as_the_preset_does(ptrain, family, base, arrays):
    make_case(family, model_class=base)
    keys = ["train.steps=2", "train.optimizer=adamw", "train.lr="]
    if arrays:
        (
            np.save("x.npy", prepare(family, "base")[0]["input_ids"].numpy()),
            np.save("y.npy", [0, 1, 2, 2, 0, 1]),
        )
        keys += ["data.train=x.npy", "data.train_labels=y.npy"]
    ptrain("a.ini", *keys)
    Path("b.ini").write_text(ptrain("plan", "a.ini", "--layers").stdout + Path("a.ini").read_text())
    ptrain("b.ini", *keys, "output.dir=edited")
    assert summary("edited")["train_loss"] == summary()["train_loss"]


def test_an_empty_text_keeps_its_row(ptrain):
    make_case("bert")
    Path("one.csv").write_text("text\n" + "".join(f'"{text}"\n' if text else "\n" for text in TEXTS) + "\n\n")
    ptrain("predict", "base", "--input", "one.csv", "--output", "own.npy")
    np.testing.assert_array_equal(np.load("own.npy"), predict(ptrain, "bert", "base"))


def test_texts_give_one_result_however_they_are_saved(ptrain):
    make_case("distilbert")
    lines = [
        json.dumps({"label": ["up", "down", "flat"].index(mood), "text": text})
        for text, mood in zip(TEXTS, MOODS, strict=True)
    ]
    Path("shards").mkdir()
    Path("shards/0.jsonl").write_text("\n".join(lines[:2]))
    Path("shards/1.jsonl").write_text("\r\n".join(lines[2:]) + "\r\n")
    Path("excel.txt").write_text(
        "Text\tLabel\n"
        + "".join(f"{text}\t{mood.upper()}\n" for text, mood in zip(TEXTS, MOODS, strict=True)),
        "utf-16",
    )
    results = [
        answer(ptrain("eval", "base", f"data.test={name}", "--json"))
        for name in ("data.csv", "shards", "excel.txt")
    ]
    assert results[0]["classes"][0]["name"] == "up"
    assert len({json.dumps([result["test_loss"], result["confusion"]]) for result in results}) == 1


def test_padded_arrays_are_masked_too(ptrain):
    make_case("bert")
    np.save("tokens.npy", prepare("bert", "base")[0]["input_ids"].numpy())
    ptrain("predict", "base", "--input", "tokens.npy", "--output", "own.npy")
    np.testing.assert_array_equal(np.load("own.npy"), predict(ptrain, "bert", "base"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sentence,label\na,up\n", "no column 'text', but only: sentence, label"),
        ("text,label\na,up\nbad,\n", "line 3: its label is missing"),
        ("text,label\na,up\nbad,dwon\n", "line 3: 'dwon' is not a class"),
        ('{"text": "a", "label": 0}\n{"text": 3, "label": 0}\n', "line 2: its text isn't a string"),
        ("text,label\na,0\nbad,-1\n", "line 3: the label -1 is out of range"),
    ],
)
def test_a_bad_row_is_named(ptrain, text, cause):
    make_case("bert")
    Path("bad.txt").write_text(text)
    errors = ptrain("eval", "base", "data.test=bad.txt", status=2).stderr
    assert "bad.txt" in errors and cause in errors


@pytest.mark.parametrize(
    "change",
    [
        {"position_embedding_type": "relative_key"},
        {"hidden_act": "mish"},
        {"architectures": ["BertForTokenClassification"]},
    ],
)
def test_a_setting_that_would_be_computed_wrongly_is_refused(ptrain, change):
    make_case("bert")
    Path("base/config.json").write_text(json.dumps(json.loads(Path("base/config.json").read_text()) | change))
    assert "config.json" in ptrain("a.ini", status=2).stderr
