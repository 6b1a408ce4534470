"""Training is what the config asks for, as PyTorch would do it; or it is refused."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from comparing import DEVICE
from helping import assert_same_weights, summary, weights, write_config

pytestmark = pytest.mark.usefixtures("folder")
ARRAYS = "train = x.npy; train_labels = y.npy"
LAYOUTS = [["-n", "1"], ["-n", "2", "parallel.mode=model"], ["-n", "3", "parallel.loss=primary"]]


def compare_a_step(ptrain, model, layers, inputs, labels, loss_of, settings):
    np.save("x.npy", inputs.numpy())
    np.save("y.npy", labels.numpy())
    save_file(model.state_dict(), "w.safetensors")
    write_config(ARRAYS, layers, "init = w.safetensors; optimizer = sgd; lr = 1")
    ptrain("a.ini", DEVICE, *settings)
    loss = loss_of(model(inputs), labels)
    loss.backward()
    assert summary()["train_loss"] == pytest.approx(loss.item(), rel=1e-5)
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(weights()[name], (parameter - parameter.grad).detach(), atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS, ids=" ".join)
def test_bce_weighs_its_zeros_and_ones(ptrain, layout):
    def loss_of(outputs, labels):
        return 0.5 * functional.binary_cross_entropy_with_logits(
            outputs, labels, pos_weight=torch.tensor(18.0)
        )

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))
    settings = ["train.loss=bce", "train.class_weights=0.5,9", *layout]
    compare_a_step(
        ptrain, model, "0 = linear 4; 1 = linear 2", torch.randn(9, 3), torch.rand(9, 2), loss_of, settings
    )


@pytest.mark.parametrize("layout", LAYOUTS, ids=" ".join)
@pytest.mark.parametrize("classes", [2, 6])
def test_an_images_channels_are_its_pixels_classes(ptrain, classes, layout):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 1), torch.nn.Conv2d(4, classes, 1))
    inputs, labels = torch.randn(5, 2, 5, 6), torch.randint(classes, (5, 5, 6))
    layers = f"0 = conv2d 4 kernel=1; 1 = conv2d {classes} kernel=1"
    compare_a_step(ptrain, model, layers, inputs, labels, functional.cross_entropy, layout)
    predict = [
        "predict",
        "a.ini",
        DEVICE,
        *layout,
        "--weights",
        "w.safetensors",
        "--input",
        "x.npy",
        "--output",
    ]
    ptrain(*predict, "p.npy")
    np.testing.assert_allclose(np.load("p.npy"), model(inputs).detach(), atol=1e-5)
    ptrain(*predict, "p.csv")
    np.testing.assert_array_equal(
        np.loadtxt("p.csv", delimiter=",", skiprows=1)[:, ::2], model(inputs).argmax(1).flatten(1)
    )


def test_masks_move_with_their_images(ptrain):
    masks = np.random.default_rng(0).integers(2, size=(8, 1, 6, 7))
    np.save("x.npy", masks.astype("f4"))
    write_config(
        f"{ARRAYS}; augment = flip, crop:2",
        "c = conv2d 1 kernel=1 bias=false",
        "init = w.safetensors; lr = 0; epochs = 5",
    )
    np.save("y.npy", masks.astype("f4"))
    save_file({"c.weight": torch.ones(1, 1, 1, 1)}, "w.safetensors")
    ptrain("a.ini", "train.loss=mse", "-n", "2")
    assert summary()["train_loss"] == 0

    np.save("x.npy", 2 * masks.astype("f4") - 1)  # the padding's logits would be 0, with a loss of log 2
    np.save("y.npy", masks[:, 0])
    save_file({"c.weight": torch.tensor([-1.0, 1]).view(2, 1, 1, 1)}, "w.safetensors")
    ptrain("a.ini", "layers.c=conv2d 2 kernel=1 bias=false", "-n", "2", "--overwrite")
    assert summary()["train_loss"] == pytest.approx(np.log1p(np.exp(-2)))

    np.save("y.npy", masks[:, 0, :4, :5])
    assert "and not their labels" in ptrain("a.ini", "layers.c=conv2d 2", status=2).stderr


def test_masks_follow_a_resized_crop(ptrain):
    ramps = np.broadcast_to(np.add.outer(4 * np.arange(24), 5 * np.arange(32)), (8, 1, 24, 32))
    np.save("x.npy", ramps.astype("u1"))
    np.save("y.npy", ramps / 255)
    save_file({"c.weight": torch.ones(1, 1, 1, 1)}, "w.safetensors")
    write_config(
        f"{ARRAYS}; augment = resized_crop, flip",
        "c = conv2d 1 kernel=1 bias=false",
        "init = w.safetensors; lr = 0; loss = mse",
    )
    ptrain("a.ini")
    assert summary()["train_loss"] < (4.5 / 255) ** 2  # half a pixel each way


def test_a_lone_sample_leaves_batch_norms_statistics_alone(ptrain):
    np.save("x.npy", np.array([-1, 1, -1, 1, 10], "f4"))
    np.save("y.npy", np.arange(5) % 2)
    write_config(ARRAYS, "n = batchnorm; o = linear 2", "shuffle = false; batch_size = 4")
    ptrain("a.ini", DEVICE)
    assert weights()["n.running_mean"] == 0


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        (
            ["train.loss=bce", "layers.o=linear 1", "layers.s=sigmoid", "layers.f=flatten"],
            "layer s: bce takes logits",
        ),
        (["train.loss=bce", "layers.o=linear 1", "train.class_weights=9"], "those of 0 and of 1"),
        (
            ["train.loss=bce", "layers.o=linear 1", "train.label_smoothing=0.1"],
            "label_smoothing has no effect",
        ),
        (["train.loss=mse", "layers.o=linear 1", "train.class_weights=1,2"], "class_weights has no effect"),
        (["train.class_weights=0,1"], "no label of the training data counts"),
        (["model.dropout=0.5"], "model.dropout has no effect"),
        (["data.ignore=1"], "data.ignore has no effect"),
    ],
)
def test_what_would_give_another_model_is_refused(ptrain, settings, refusal):
    np.save("x.npy", np.ones((4, 2), "f4"))
    np.save("y.npy", np.zeros(4, "i8"))
    write_config(ARRAYS, "o = linear 2")
    assert refusal in ptrain("a.ini", *settings, status=2).stderr


def test_only_idle_keys_are_called_so(ptrain):
    write_config(
        "dataset = synthetic; context = 4",
        "e = embedding 9 2; o = linear 9",
        "steps = 1; optimizer = sgd; eps = 1e-8",
    )
    assert "has no effect" not in ptrain("a.ini").stderr
    assert "train.betas has no effect" in ptrain("a.ini", "--overwrite", "train.betas=0.8,0.9").stderr


def test_the_end_of_a_shorter_run_counts_toward_neither_patience_nor_the_best(ptrain):
    random = np.random.default_rng(1)
    for name in "x", "y", "new_x", "new_y":
        np.save(name, random.normal(size=(48, 6 if "x" in name else 1)).astype("f4"))
    data = f"{ARRAYS}; test = new_x.npy; test_labels = new_y.npy"
    write_config(
        data,
        "a = linear 32; t = tanh; o = linear 1",
        "loss = mse; batch_size = 8; lr = 0.02; patience = 3; steps = 600",
    )
    ptrain("a.ini", "output.dir=whole")
    whole = summary("whole")
    assert whole["stopped_early"]
    for steps in range(1, whole["steps"], 3):
        ptrain("a.ini", f"train.steps={steps}", "--overwrite")
        ptrain("a.ini", "--resume")
        assert [summary()[key] for key in ("steps", "best_step")] == [whole["steps"], whole["best_step"]]
        assert_same_weights("run", "whole")


@pytest.mark.parametrize(
    "variable",
    [
        "OMP_THREAD_LIMIT=1",
        "OMP_THREAD_LIMIT=2",
        "OMP_MAX_ACTIVE_LEVELS=0",
        "OMP_DYNAMIC=true",
        "OMP_NESTED=true",
        "OMP_NUM_THREADS=3,2",
        "ONEDNN_DEFAULT_FPMATH_MODE=BF16",
        "ONEDNN_DEFAULT_FPMATH_MODE=ANY",
    ],
)
def test_no_variable_of_openmp_or_onednn_changes_the_result(ptrain, variable):
    layers = "c = conv2d 32; d = conv2d 16; f = flatten; a = linear 512; r = relu; o = linear 10"
    write_config("dataset = synthetic; shape = 16,10,10; samples = 256", layers, "optimizer = sgd; lr = 0.05")
    ptrain("a.ini", "device.type=cpu", "output.dir=plain")
    ptrain("a.ini", "device.type=cpu", "device.threads=5", **dict([variable.split("=")]))
    assert_same_weights("run", "plain", 1e-6)
