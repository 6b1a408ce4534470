"""A score on held-out rows is of rows that the weights never saw. The labels are coin flips."""

import os

import numpy as np
import pytest

from helping import answer, assert_same_weights, summary, write_config, write_png, write_table

pytestmark = pytest.mark.usefixtures("folder")
HEADER = ",".join(f"f{i}" for i in range(8)) + ",y"
STILL = ["--weights", "run", "train.lr=0", "train.epochs=1"]


@pytest.fixture
def rows(ptrain, folder):
    random = np.random.default_rng(0)
    rows = [[*random.normal(size=8).round(3), random.choice(["u", "v"])] for _ in range(80)]
    write_table("t.csv", HEADER, rows)
    write_config(
        "train = t.csv; validation = 0.25", "a = linear 32; r = relu; o = linear 2", "epochs = 60; lr = 0.03"
    )
    ptrain("a.ini")
    return rows


def assert_scores_the_same_rows(found):
    assert found["test_samples"] == 20
    assert found["test_loss"] == pytest.approx(summary()["test_loss"], rel=1e-5)


def test_whatever_the_seed_the_share_and_the_order(ptrain, rows):
    for change in "train.seed=1", "data.validation=0.5":
        assert_scores_the_same_rows(answer(ptrain("eval", "run", "--json", change)))
        assert_scores_the_same_rows(
            answer(ptrain("a.ini", *STILL, "--json", change, f"output.dir={change[:4]}"))
        )
    write_table("t.csv", ",".join(HEADER.split(",")[::-1]), [row[::-1] for row in rows[::-1]])
    assert_scores_the_same_rows(answer(ptrain("eval", "run", "--json", "-n", "2")))


def test_a_later_stage_remembers_the_earlier_ones_and_resumes_on_its_own_rows(ptrain, rows):
    write_table("half.csv", HEADER, rows[:40])
    later = ["a.ini", "--weights", "run", "data.train=half.csv", "data.validation=0.1", "train.batch_size=8"]
    ptrain(*later, "train.steps=6", "output.dir=whole")
    ptrain(*later, "train.steps=3", "output.dir=cut")
    ptrain(*later, "train.steps=6", "output.dir=cut", "--resume")
    assert_same_weights("cut", "whole")
    assert summary("cut")["test_loss"] == summary("whole")["test_loss"]
    unseen = answer(ptrain("eval", "a.ini", "--weights", "whole", "data.validation=0.9", "--json"))[
        "test_samples"
    ]
    assert 4 <= unseen < 20


def test_weights_that_saw_every_row_are_refused(ptrain, rows):
    ptrain("a.ini", "data.validation=0", "train.epochs=1", "--overwrite")
    for command in ["eval"], ["output.dir=next"]:
        assert "trained on every row" in ptrain(*command, "a.ini", "--weights", "run", status=2).stderr


def test_equal_rows_are_held_out_as_they_were(ptrain):
    write_table("t.csv", "x,y", [[i % 2, i % 3 % 2] for i in range(40)])
    write_config("train = t.csv; validation = 0.5", "o = linear 2")
    ptrain("a.ini")
    assert_scores_the_same_rows(answer(ptrain("eval", "run", "--json", "train.seed=5")))


def test_of_many_rows_a_sample_shows_that_some_were_seen(ptrain):
    np.save("x.npy", np.arange(200_000, dtype="f4") / 200_000)
    np.save("y.npy", np.arange(200_000) % 2)
    write_config("train = x.npy; train_labels = y.npy; validation = 0.0001", "o = linear 2", "steps = 1")
    ptrain("a.ini")
    assert os.path.getsize("run/model.safetensors") < 1.5e6
    assert_scores_the_same_rows(answer(ptrain("eval", "run", "--json")))
    assert "trained on some of the rows" in ptrain("eval", "run", "data.validation=0.01", status=2).stderr


def test_images_are_known_by_content(ptrain):
    random = np.random.default_rng(0)
    for i in range(40):
        write_png(f"d/{'ab'[i % 2]}/{i}.png", random.integers(256, size=(4, 4, 3), dtype="u1"))
    write_config(
        "train = d; shape = 3,4,4; validation = 0.5", "f = flatten; o = linear 2", "epochs = 30; lr = 0.1"
    )
    ptrain("a.ini")
    for i in range(0, 40, 2):
        os.rename(f"d/a/{i}.png", f"d/a/{99 - i}")
    assert_scores_the_same_rows(answer(ptrain("eval", "run", "--json")))


def test_a_text_keeps_its_tail(ptrain):
    with open("t.txt", "w") as text:
        text.write("".join(np.random.default_rng(0).choice(list("abcdefgh"), 801)))
    write_config("train = t.txt; context = 8; validation = 0.2", "e = embedding 256 4; o = linear 256")
    ptrain("a.ini")
    assert_scores_the_same_rows(answer(ptrain("eval", "run", "--json", "data.validation=0.5")))
    refusal = ptrain("eval", "run", "data.validation=0.5", "data.context=5", status=2).stderr
    assert "trained with data.validation = 0.2" in refusal


def test_a_new_class_hides_no_trained_row(ptrain, rows):
    new = [[*np.random.default_rng(i).normal(size=8).round(3), "a"] for i in range(1, 5)]
    write_table("t.csv", HEADER, (rows + new)[::-1])
    anew = ["layers.o=linear 3", "train.init_skip=o.*", "data.validation=0.5", "output.dir=other"]
    assert answer(ptrain("a.ini", *STILL, *anew, "--json"))["test_samples"] == 24


def test_a_table_of_few_distinct_rows_is_held_out_by_chance(ptrain, folder):
    write_config("train = t.csv; validation = 0.25", "o = linear 2")
    for count, run in (400, "run"), (80, "other"):
        write_table("t.csv", "a,b,y", np.random.default_rng(count).integers(2, size=(count, 3)))
        ptrain("a.ini", f"output.dir={run}", *(STILL if run == "other" else []))
    assert summary("other")["test_samples"] == 20
