"""Folders of masks: as labels, as predictions, and scored by their IoU."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helping import answer, assert_same_weights, summary, write_config

LAYERS = "conv = conv2d 4 padding=1; act = relu; out = conv2d 3 kernel=1"
CHANCE = np.random.default_rng(0)
MASKS = CHANCE.integers(3, size=(6, 8, 12), dtype=np.uint8)
IMAGES = (MASKS[..., None] * 80 + CHANCE.integers(90, size=(6, 8, 12, 3))).astype(np.uint8)


def save_all(folder, pictures, convert=lambda image: image):
    Path(folder).mkdir(exist_ok=True)
    for index, pixels in enumerate(pictures):
        convert(Image.fromarray(pixels)).save(f"{folder}/{index}.png")


def with_palette(image):
    image.putpalette([200, 0, 0, 0, 9, 0, 50, 50, 250])
    return image


def read_all(folder):
    return np.stack([np.asarray(Image.open(path)) for path in sorted(Path(folder).iterdir())])


@pytest.fixture(autouse=True)
def data(folder):
    save_all("images", IMAGES)
    save_all("masks", MASKS)
    write_config(
        "train = images; train_labels = masks; shape = 3,8,12",
        LAYERS,
        "steps = 30; lr = 0.05; batch_size = 4; pieces = 2",
    )


@pytest.mark.parametrize(
    "convert",
    [with_palette, lambda image: image.convert("RGBA"), lambda image: image.resize((24, 16), Image.NEAREST)],
)
def test_masks_train_as_their_array_does(ptrain, convert):
    np.save("x.npy", IMAGES.transpose(0, 3, 1, 2))
    np.save("y.npy", MASKS)
    ptrain("a.ini", "data.train=x.npy", "data.train_labels=y.npy", "data.augment=flip", "output.dir=arrays")
    save_all("masks", MASKS, convert)
    ptrain("a.ini", "data.augment=flip", "-n", "2")
    assert_same_weights("run", "arrays")


def test_predicted_masks_have_the_iou_that_is_reported(ptrain):
    truth = np.where(CHANCE.random(MASKS.shape) < 0.1, 255, MASKS).astype(np.uint8)
    save_all("masks", truth)
    ptrain("a.ini", "data.test=images", "data.test_labels=masks", "-n", "2", "parallel.mode=model")
    ptrain("predict", "run", "--input", "images", "--output", "found", "-n", "2")
    found, counts = read_all("found"), truth != 255
    scores = [
        ((found == i) & (truth == i)).sum() / (((found == i) | (truth == i)) & counts).sum() for i in range(3)
    ]
    assert summary()["test_mean_iou"] == pytest.approx(np.mean(scores)) and 0.5 < np.mean(scores) < 1
    assert [each["iou"] for each in answer(ptrain("eval", "run", "--json"))["classes"]] == pytest.approx(
        scores
    )
    assert (
        "isn't empty" in ptrain("predict", "run", "--input", "images", "--output", "masks", status=2).stderr
    )


def test_black_and_white_masks_come_back_so_at_their_images_size(ptrain):
    save_all("masks", (MASKS == 2).astype(np.uint8) * 255)
    ptrain("a.ini", "train.loss=bce", "layers.out=conv2d 1 kernel=1", "train.steps=150")
    save_all("large", IMAGES, lambda image: image.resize((36, 24), Image.NEAREST))
    ptrain("predict", "run", "--input", "large", "--output", "found")
    found = read_all("found")
    assert found.shape == (6, 24, 36) and set(found.flat) == {0, 255}
    assert ((found[:, 1::3, 1::3] == 255) == (MASKS == 2)).mean() > 0.8


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (None, "3.png has no mask"),
        (IMAGES[0], "3.png: its pixel in row 0 and column 0 is coloured"),
        (MASKS[0].T, "other proportions"),
        (MASKS[0] + 1, "3.png: the label 3 is out of range"),
    ],
)
def test_a_bad_mask_is_named(ptrain, pixels, cause):
    Path("masks/3.png").unlink()
    if pixels is not None:
        Image.fromarray(pixels).save("masks/3.png")
    assert cause in ptrain("a.ini", status=2).stderr


def test_masks_that_disagree_are_refused(ptrain):
    save_all("masks", [*(MASKS[:5] == 2).astype(np.uint8) * 255, MASKS[5] // 2])
    assert "5.png has other values than 0 and 255" in ptrain("a.ini", status=2).stderr
    save_all("masks", MASKS, with_palette)
    Image.open("masks/4.png").convert("RGB").convert("P", palette=Image.ADAPTIVE).save("masks/4.png")
    assert "4.png give the index" in ptrain("a.ini", status=2).stderr


def test_white_is_white_at_any_depth(ptrain):
    for name, pixels in (
        ("bytes", (MASKS == 2) * np.uint8(255)),
        ("bits", MASKS == 2),
        ("deep", (MASKS == 2) * np.uint16(65535)),
    ):
        save_all("masks", pixels)
        ptrain("a.ini", f"output.dir={name}")
        ptrain("predict", name, "--input", "images", "--output", f"{name}-found")
        np.testing.assert_array_equal(read_all(f"{name}-found"), read_all("bytes-found"))
