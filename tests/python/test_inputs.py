"""The model gets the values that the files hold, as its weights expect them; and each row gets its answer."""

import csv
import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file
from safetensors.torch import save_file as save_tensors

from helping import answer, assert_same_weights, summary, weights, write_config, write_png, write_table

pytestmark = pytest.mark.usefixtures("folder")
RANDOM = np.random.default_rng


def inputs_of(ptrain, source, channels, *settings, model="same.safetensors"):
    """What a model that changes nothing makes of some images."""
    save_file({"c.weight": np.eye(channels, dtype="f4").reshape(channels, channels, 1, 1)}, model)
    write_config("", f"c = conv2d {channels} kernel=1 bias=false", "loss = mse")
    ptrain("predict", "a.ini", "--weights", model, "--input", source, "--output", "o.npy", *settings)
    return np.load("o.npy")


def test_channels_may_be_last(ptrain):
    images = RANDOM(0).integers(256, size=(2, 5, 6, 3), dtype="u1")
    np.save("x.npy", images)
    np.testing.assert_allclose(inputs_of(ptrain, "x.npy", 3), images.transpose(0, 3, 1, 2) / 255, 1e-6)
    np.testing.assert_allclose(inputs_of(ptrain, "x.npy", 5, "data.shape=5,6,3"), images / 255, 1e-6)
    np.save("x.npy", images[:, :4])
    np.testing.assert_allclose(inputs_of(ptrain, "x.npy", 4), images[:, :4] / 255, 1e-6)
    turned = images[:, :4].transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(inputs_of(ptrain, "x.npy", 3, "data.shape=3,4,6"), turned, 1e-6)


def test_a_png_keeps_its_sixteen_bits(ptrain):
    pixels = RANDOM(0).integers(4096, size=(12, 12, 1), dtype="u2")
    write_png("a.png", pixels)
    np.testing.assert_allclose(
        inputs_of(ptrain, "a.png", 1, "data.shape=1,12,12")[0, 0], pixels[..., 0] / 65535, 1e-6
    )
    smaller = Image.fromarray(pixels[..., 0].astype("f4") / 65535).resize((5, 5), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(inputs_of(ptrain, "a.png", 1, "data.shape=1,5,5")[0, 0], smaller, 1e-5)


def test_transparency_is_laid_on_the_background(ptrain):
    write_png("a.png", np.array([[[100, 0], [100, 51], [100, 255]]], "u1"))
    for background, expected in ("white", [255, 224, 100]), ("black", [0, 20, 100]):
        found = inputs_of(ptrain, "a.png", 1, "data.shape=1,1,3", f"data.background={background}")
        np.testing.assert_allclose(found.ravel() * 255, expected, 1e-6)


def test_a_folders_images_are_known_by_content_and_none_is_left_out(ptrain):
    for name in "cre\u0300me/0.jpg", "cre\u0300me/1", "Tea/0.txt", "tea/1.png":
        os.makedirs(f"d/{os.path.dirname(name)}", exist_ok=True)
        Image.new("RGB", (4, 4)).save(f"d/{name}", "JPEG")
    Path("d/tea/notes.txt").write_text("BMW")
    write_config("train = d; shape = 3,4,4", "f = flatten; o = linear 2")
    assert "4 samples of shape (3, 4, 4), none to test; 2 classes" in ptrain("a.ini").stderr
    Image.new("RGB", (4, 4)).save("d/tea/2", "GIF")
    Image.new("RGB", (4, 4)).save("d/Tea/3.gif")
    for workers in "1", "3":
        refusal = ptrain("a.ini", "--overwrite", "-n", workers, status=2).stderr
        assert "Tea/3.gif: this is a GIF image" in refusal and "2 of its 6 images can't be read" in refusal


def test_tokens_have_the_width_that_something_says(ptrain):
    tokens = RANDOM(0).integers(70_000, size=41)
    np.save("t.npy", tokens)
    tokens.astype("<i4").tofile("indexed.bin")
    Path("indexed.idx").write_bytes(b"MMIDIDX\0\0" + struct.pack("<QB", 1, 4))
    tokens.astype("<i8").tofile("long.bin")
    tokens.astype("<u2").tofile("short.bin")
    write_config("train = t.npy; context = 8", "e = embedding 70000 2; o = linear 70000")
    ptrain("a.ini")
    for settings in ["data.train=indexed.bin"], ["data.train=long.bin", "data.token_type=int64"]:
        ptrain("a.ini", *settings, "output.dir=other", "--overwrite")
        assert_same_weights("other", "run")
    for name in "long", "short":
        assert "set data.token_type" in ptrain("a.ini", f"data.train={name}.bin", status=2).stderr
    assert (
        "remove that key"
        in ptrain("a.ini", "data.train=indexed.bin", "data.token_type=uint16", status=2).stderr
    )


def test_a_text_is_in_utf8_or_says_what_else(ptrain):
    Path("clean.txt").write_text("Привет, мир. " * 9, "utf-8")
    Path("old.txt").write_text("Привет, мир. " * 9, "cp1251")
    write_config("train = clean.txt; context = 8", "e = embedding 256 4; o = linear 256")
    ptrain("a.ini")
    assert "line 1 isn't UTF-8" in ptrain("a.ini", "data.train=old.txt", status=2).stderr
    ptrain("a.ini", "data.train=old.txt", "data.encoding=cp1251", "output.dir=other")
    assert_same_weights("other", "run")


@pytest.mark.parametrize("kind", ["csv", "npy"])
def test_large_numbers_keep_their_digits(ptrain, kind):
    times, labels = 1_760_000_000 + np.arange(30.0), 900_000_000 + np.arange(30.0)
    write_table("x.csv", "time", times[:, None])
    np.save("x.npy", times)
    write_table("y.csv", "y", labels[:, None])
    scaling = "; normalize = standard" * (kind == "npy")
    write_config(
        f"train = x.{kind}; train_labels = y.csv{scaling}",
        "o = linear 1",
        "loss = mse; optimizer = sgd; lr = 0.5; epochs = 3",
    )
    ptrain("a.ini")
    ptrain("predict", "run", "--input", f"x.{kind}", "--output", "p.csv")
    np.testing.assert_allclose(np.loadtxt("p.csv", skiprows=1), labels, rtol=0, atol=1e-4)


def test_every_row_gets_its_answer_and_json_keeps_its_text(ptrain):
    ids = ["-kQ3xT", "@user7", "00123", '=A1&"é"']
    with open("t.csv", "w", newline="") as table:
        csv.writer(table).writerows([["id", "x", "sign"], *zip(ids, [1, 2, -1, -2], "++--", strict=True)])
    write_config("train = t.csv; ignore = id; missing = mean", "o = linear 2", "epochs = 50; lr = 0.1")
    ptrain("a.ini")
    ptrain("predict", "run", "--input", "t.csv", "--output", "p.jsonl", "-n", "2")
    lines = map(json.loads, Path("p.jsonl").read_text().splitlines())
    assert [(line["id"], line["prediction"]) for line in lines] == list(zip(ids, "++--", strict=True))
    Path("new.csv").write_text("id,x\n@a,3\n,\nb,-3\n,\n")
    ptrain("predict", "run", "--input", "new.csv", "--output", "p.csv")
    rows = list(csv.reader(Path("p.csv").read_text().splitlines()))[1:]
    assert [row[:2] for row in rows[::2]] == [["'@a", "+"], ["b", "-"]] and rows[1] == rows[3]


def test_every_token_gets_its_output(ptrain):
    Path("t.txt").write_text("abcdefghij" * 4)
    write_config("train = t.txt; context = 8", "e = embedding 256 4; a = attention 1; o = linear 256")
    ptrain("a.ini")
    ptrain("predict", "run", "--input", "t.txt", "--output", "whole.npy")
    for count in 3, 30:
        Path("new.txt").write_text(("abcdefghij" * 4)[:count])
        ptrain("predict", "run", "--input", "new.txt", "--output", "p.npy", "-n", "2")
        np.testing.assert_allclose(
            np.load("p.npy")[0], np.load("whole.npy").reshape(-1, 256)[:count], atol=1e-6
        )
    ahead = "layers.a=attention 1 causal=false"
    assert (
        "no whole window"
        in ptrain("predict", "run", ahead, "--input", "new.txt", "--output", "p.npy", status=2).stderr
    )


@pytest.fixture
def table(ptrain, folder):
    rows = [[*row, "ud"[int(row[0] > 0)]] for row in RANDOM(0).normal(size=(60, 3)).round(3)]
    write_table("t.csv", "a,b,c,label", rows)
    write_config(
        "train = t.csv; validation = 0.25", "h = linear 1; t = tanh; o = linear 2", "epochs = 20; lr = 0.05"
    )
    ptrain("a.ini")
    return rows


def test_loaded_layers_get_their_columns_by_name_or_are_refused(ptrain, table):
    later = ["a.ini", "--weights", "run", "train.init_skip=o.*", "--overwrite"]
    ptrain(*later, "output.dir=same")
    write_table("new.csv", "c,target,b,a", [[c, label, b, a] for a, b, c, label in table])
    ptrain(*later, "data.train=new.csv", "data.label=target", "output.dir=moved")
    assert_same_weights("moved", "same")
    write_table("new.csv", "a,b,d,label", table)
    assert "with h.* in train.init_skip" in ptrain(*later, "data.train=new.csv", status=2).stderr
    ptrain(*later, "data.train=new.csv", "train.init_skip=h.*", "output.dir=anew")


def test_scaling_that_contradicts_the_weights_is_refused(ptrain, table):
    for command in ["eval"], ["train.init_skip=o.*"], ["predict", "--input", "t.csv", "--output", "p.csv"]:
        refusal = ptrain(*command, "a.ini", "--weights", "run", "data.normalize=none", status=2).stderr
        assert "trained on other inputs: data.normalize" in refusal


def test_images_are_scaled_as_the_models_config_says(ptrain):
    os.mkdir("timm")
    settings = {"mean": [0.5], "std": [0.25], "input_size": [1, 2, 2]}
    Path("timm/config.json").write_text(json.dumps({"pretrained_cfg": settings}))
    write_png("a.png", np.full((4, 4, 1), 255, "u1"))
    np.testing.assert_allclose(
        inputs_of(ptrain, "a.png", 1, model="timm/model.safetensors"), np.full((1, 1, 2, 2), 2)
    )


def test_a_prompt_may_use_all_the_positions_that_were_ever_trained(ptrain):
    Path("t.txt").write_text("abcdefghij" * 9)
    layers = "e = embedding 256 4; p = positions 16; a = attention 1; o = linear 256"
    write_config("train = t.txt; context = 16", layers)
    ptrain("a.ini")
    ptrain("a.ini", "--weights", "run", "data.context=4", "train.lr=0", "output.dir=short")
    save_file(weights(), "bare.safetensors")
    ptrain("a.ini", "--weights", "bare.safetensors", "data.context=4", "train.lr=0", "output.dir=foreign")
    results = [
        ptrain("generate", run, "--prompt", "abcdefghijab", "--tokens", "4", "--json")
        for run in ("run", "short", "foreign")
    ]
    assert all(
        answer(result) == answer(results[0]) and "only the last" not in result.stderr for result in results
    )


def test_bytes_are_refused_for_a_larger_vocabulary_of_unknown_origin(ptrain):
    Path("t.txt").write_text("abcdefghij")
    save_file({"e.weight": np.zeros((300, 300), "f4")}, "w.safetensors")
    write_config("test = t.txt; context = 4", "e = embedding 300 300", "init = w.safetensors")
    assert "needs their tokenizer" in ptrain("eval", "a.ini", status=2).stderr
    ptrain("eval", "a.ini", "data.tokenizer=bytes")


def load_and_keep(ptrain, size, status=0):
    write_config(
        "dataset = synthetic; shape = 1",
        f"o = linear {size} bias=false",
        "init = w.safetensors; lr = 0; steps = 1",
    )
    result = ptrain("a.ini", "--overwrite", status=status)
    return result.stderr if status else weights()["o.weight"].ravel()


@pytest.mark.parametrize("kind", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_weights_of_eight_bits(ptrain, kind):
    values = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{kind}"))
    values = values[values.float().isfinite()]
    name = "F8_" + kind.upper().removesuffix("FN")
    entry = {"dtype": name, "shape": [len(values), 1], "data_offsets": [0, len(values)]}
    header = json.dumps({"o.weight": entry}).encode()
    Path("w.safetensors").write_bytes(
        struct.pack("<Q", len(header)) + header + bytes(values.view(torch.uint8).tolist())
    )
    np.testing.assert_array_equal(load_and_keep(ptrain, len(values)), values.float())


def test_files_that_the_safetensors_library_takes(ptrain):
    weight = np.array([[1], [2]], "f4")
    for name in "_orig_mod.o.weight", "module.o.weight", "module._orig_mod.o._orig_mod.weight":
        save_file({name: weight}, "w.safetensors", {"note": "a\0b"})
        assert list(load_and_keep(ptrain, 2)) == [1, 2]
    header = json.dumps({"o.weight": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]}}).encode()
    Path("w.safetensors").write_bytes(struct.pack("<Q", 0x088B1F) + header.ljust(0x088B1F) + weight.tobytes())
    assert list(load_and_keep(ptrain, 2)) == [1, 2]
    save_tensors(
        {"o.weight": torch.ones(2, 1).to(torch.float8_e4m3fn), "o.weight_scale": torch.ones(1)},
        "w.safetensors",
    )
    assert "save it dequantised" in load_and_keep(ptrain, 2, status=2)


def test_notes_that_no_header_could_hold_are_refused_before_training(ptrain):
    write_table("t.csv", "a,b,y", [[f"{i:x>900}", f"{i:y>900}", i % 2] for i in range(60_000)])
    write_config("train = t.csv; categorical = a, b; normalize = none", "o = linear 2")
    assert "at most 100 MB" in ptrain("a.ini", status=2).stderr
    assert not os.path.exists("run")


def test_a_table_is_standardized_unless_weights_come_with_it(ptrain, table):
    ptrain("a.ini", "data.normalize=standard", "output.dir=said")
    assert_same_weights("said", "run")
    save_file(weights(), "bare.safetensors")
    later = ["a.ini", "--weights", "bare.safetensors"]
    ptrain(*later, "output.dir=unset")
    ptrain(*later, "data.normalize=none", "output.dir=none")
    assert summary("unset")["test_loss"] == summary("none")["test_loss"]
