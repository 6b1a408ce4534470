"""Tables as people have them, where a default could give a wrong model without a word."""

import os
from pathlib import Path

import numpy as np
import pytest

from helping import answer, summary, write_config, write_table

pytestmark = pytest.mark.usefixtures("folder")
X = np.random.default_rng(0).normal(size=60).round(3)
FIT = "loss = mse; epochs = 400; lr = 0.05"


@pytest.mark.parametrize(
    ("last", "labels"),
    [("", 500 + 40 * X), ("; s = sigmoid", 1 / (1 + np.exp(-2 * X)))],
    ids=["open", "bounded"],
)
def test_a_regression_predicts_in_its_labels_units(ptrain, last, labels):
    write_table("t.csv", "x,y", zip(X, labels, strict=True))
    write_config("train = t.csv", "o = linear 1" + last, FIT)
    ptrain("a.ini")
    ptrain("predict", "run", "--input", "t.csv", "--output", "p.npy")
    np.testing.assert_allclose(np.load("p.npy").ravel(), labels, atol=0.01 * labels.std())


def test_a_skipped_layer_changes_only_what_it_reads_or_writes(ptrain):
    def write(towns, classes):
        write_table(
            "t.csv", "town,y", [[towns[i % len(towns)], classes[i % len(classes)]] for i in range(60)]
        )

    write("pqr", "bcd")
    write_config(
        "train = t.csv; test = t.csv; categorical = town",
        "a = linear 8; o = linear 3",
        "epochs = 60; lr = 0.05",
    )
    ptrain("a.ini")
    tune = ["a.ini", "--weights", "run", "--json"]
    write("qr", "cd")
    assert answer(ptrain(*tune, "train.init_skip=a.bias", "train.lr=0", "output.dir=b"))["test_accuracy"] == 1
    write("uv", "cd")
    assert answer(ptrain(*tune, "train.init_skip=a.*", "output.dir=c"))["test_accuracy"] == 1


def test_a_new_head_doesnt_excuse_inputs_of_another_range(ptrain):
    pixels = np.random.default_rng(0).integers(256, size=(8, 4))
    np.save("x.npy", pixels.astype("u1"))
    np.save("y.npy", np.arange(8) % 2)
    write_config("train = x.npy; train_labels = y.npy", "a = linear 4; o = linear 2")
    ptrain("a.ini")
    np.save("x.npy", pixels.astype("f4"))
    assert (
        "divided by 255"
        in ptrain("a.ini", "--weights", "run", "train.init_skip=o.*", "output.dir=b", status=2).stderr
    )
    np.save("x.npy", 1.7e9 + pixels)
    assert "32 bits can't tell" in ptrain("a.ini", "output.dir=b", status=2).stderr


@pytest.mark.parametrize(("ours", "theirs"), [("day", "day"), ("customer_id", "id")])
def test_labels_in_another_order_are_never_paired_by_place(ptrain, ours, theirs):
    write_table("t.csv", f"{ours},x", enumerate(X))
    write_table("y.csv", f"{theirs},y", list(enumerate(X))[::-1])
    write_config("train = t.csv; train_labels = y.csv", "o = linear 1", "loss = mse")
    assert "line 2 has '59'" in ptrain("a.ini", status=2).stderr
    write_table("y.csv", f"{theirs},y", enumerate(X))
    ptrain("a.ini")


def test_rows_with_equal_ids_must_agree_in_the_rest(ptrain):
    write_table("t.csv", "patient_id,visit,x", [[i // 2, i % 2, x] for i, x in enumerate(X)])
    write_table("y.csv", "patient_id,visit,y", [[i // 2, 1 - i % 2, x] for i, x in enumerate(X)])
    write_config("train = t.csv; train_labels = y.csv", "o = linear 1", "loss = mse")
    assert "in column 'visit'" in ptrain("a.ini", status=2).stderr


def test_columns_that_number_the_rows(ptrain):
    write_config("train = t.csv", "o = linear 1 bias=false", "loss = mse")
    write_table("t.csv", "index,x,y", [[i, x, x] for i, x in enumerate(X)])
    assert answer(ptrain("a.ini", "--json"))["parameters"] == 1
    write_table("t.csv", "Id,x,y", [[max(i, 1), x, x] for i, x in enumerate(X)])
    assert "some of its values stand twice" in ptrain("a.ini", "--overwrite", status=2).stderr


def test_a_class_named_label_is_no_header(ptrain):
    write_table("t.csv", "w,kind", [[x, ["button", "icon", "label"][i // 20]] for i, x in enumerate(X)])
    write_config("train = t.csv; test = t.csv", "o = linear 3")
    ptrain("a.ini")
    assert summary()["test_samples"] == 60


def test_plain_ascii_and_no_break_spaces_under_any_encoding(ptrain):
    Path("t.csv").write_text("town,y\nOld Town,0\nOld\u00a0Town,0\nPark,1\n", encoding="utf-16-le")
    Path("new.csv").write_text("town\nPark\n")
    write_config("train = t.csv; categorical = town; encoding = utf-16le", "o = linear 2 bias=false")
    assert answer(ptrain("a.ini", "--json"))["parameters"] == 4
    ptrain("predict", "run", "--input", "new.csv", "--output", "p.npy")
    assert np.load("p.npy").shape == (1, 2)


def test_resuming_a_copy_of_links_leaves_the_original_alone(ptrain):
    write_table("t.csv", "x,y", zip(X, X, strict=True))
    write_config("train = t.csv", "o = linear 1", "loss = mse")
    ptrain("a.ini")
    before = {path: path.read_bytes() for path in Path("run").rglob("[!.]*") if path.is_file()}
    for path in before:
        link = Path("copy", *path.parts[1:])
        link.parent.mkdir(parents=True, exist_ok=True)
        os.symlink(path.resolve(), link)
    ptrain("a.ini", "train.epochs=3", "output.dir=copy", "--resume")
    assert summary("copy")["resumed_steps"] == 1
    assert before == {path: path.read_bytes() for path in before}
