"""ptrain eval and ptrain predict."""

import csv
import json

import numpy as np
import pytest
import torch

from comparing import DEVICE, take_steps, write_run
from torch_model import Model, read_config

LAYERS = "[layers]\nconv = conv2d 4\nnorm = batchnorm\ndrop = dropout 0.5\nflat = flatten\nout = linear 3\n"
LAYOUTS = [
    ["-n", "1"],
    ["-n", "3", "parallel.shares=0,2,1", "parallel.micro_batches=3"],
    ["-n", "4", "parallel.mode=hybrid", "parallel.schedule=interleaved"],
    ["-n", "2", "parallel.mode=model", "parallel.schedule=zero_bubble_v"],
    ["-n", "2", "parallel.loss=primary"],
]
PREDICT = ["predict", "a.ini", "--input", "new.npy", "train.batch_size=8", DEVICE, "--output"]


@pytest.fixture
def outputs(tmp_path):
    """Of a trained model, for the 21 rows of new.npy. The training data are gone."""
    torch.manual_seed(0)
    (tmp_path / "a.ini").write_text(LAYERS)
    model, inputs, labels = (
        Model(read_config(tmp_path / "a.ini"), (2, 4, 5)),
        torch.randn(21, 2, 4, 5),
        torch.arange(21) % 3,
    )
    take_steps(model, inputs, labels, 3, 0.1)
    write_run(tmp_path, LAYERS, model, inputs, labels)
    (tmp_path / "x.npy").rename(tmp_path / "new.npy")
    (tmp_path / "y.npy").rename(tmp_path / "truth.npy")
    return model.eval()(inputs).detach()


def read_table(path):
    heading, *rows = csv.reader(path.read_text().splitlines())
    return heading, np.array(rows, float)


@pytest.mark.parametrize("layout", LAYOUTS, ids=" ".join)
def test_every_layout_predicts_in_input_order_and_scores_alike(ptrain, tmp_path, outputs, layout):
    ptrain(*PREDICT, "out.npy", *layout)
    predicted = np.load(tmp_path / "out.npy")
    assert predicted.dtype == np.float32
    np.testing.assert_allclose(predicted, outputs, atol=1e-5)

    labels = torch.arange(21) % 3
    result = ptrain(
        "eval",
        "a.ini",
        "data.test=new.npy",
        "data.test_labels=truth.npy",
        "train.batch_size=8",
        "--json",
        DEVICE,
        *layout,
    )
    expected = {
        "test_loss": torch.nn.functional.cross_entropy(outputs, labels).item(),
        "test_accuracy": (outputs.argmax(1) == labels).double().mean().item(),
        "test_samples": 21,
    }
    assert json.loads(result.stdout) == pytest.approx(expected, abs=1e-5)
    assert not (tmp_path / "run").exists()


def test_a_table_suits_the_loss(ptrain, tmp_path, outputs):
    ptrain(*PREDICT, "out.csv", "-n", "2")
    heading, rows = read_table(tmp_path / "out.csv")
    assert heading == ["prediction", "probability"]
    np.testing.assert_allclose(rows, np.stack([outputs.argmax(1), outputs.softmax(1).amax(1)], 1), atol=1e-5)

    ptrain(*PREDICT, "out.csv", "train.loss=mse")
    heading, rows = read_table(tmp_path / "out.csv")
    assert heading == [f"label_{i}_predicted" for i in range(3)]
    np.testing.assert_allclose(rows, outputs, atol=1e-5)

    ptrain(*PREDICT, "out.csv", "train.loss=bce")
    heading, rows = read_table(tmp_path / "out.csv")
    assert heading[4:] == ["prediction_2", "probability_2"]
    np.testing.assert_allclose(
        rows[:, 4:], np.stack([outputs[:, 2] > 0, outputs[:, 2].abs().sigmoid()], 1), atol=1e-5
    )


def test_mistakes_are_refused_and_cost_no_file(ptrain, tmp_path, outputs):
    kept = (tmp_path / "new.npy").read_bytes()
    for arguments, message in [
        ([*PREDICT, "new.npy"], "that is an input of this run"),
        ([*PREDICT, "out.txt"], "end its name in .npy"),
        ([*PREDICT, "nowhere/out.npy"], "nowhere/out.npy"),
        ([*PREDICT, "out.npy", "train.init="], "name the trained weights"),
        ([*PREDICT, "out.npy", "train.init_skip=out.*"], "name the weights to use"),
        ([*PREDICT, "out.npy", "data.shape=4,5,2"], "transpose them first"),
        (PREDICT[:-1], "needs --input DATA and --output FILE"),
        (["a.ini", "--output", "run"], "a run's folder is output.dir"),
        (["eval", "a.ini", "data.train=new.npy", "data.train_labels=truth.npy"], "there are no test data"),
    ]:
        assert message in ptrain(*arguments, status=2).stderr
    assert (tmp_path / "new.npy").read_bytes() == kept
    assert not list(tmp_path.glob("out*"))
