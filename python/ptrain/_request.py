"""Turns the arguments of `train` and `plan` into a config and its overrides."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ptrain._arrays import Array, Scratch, as_array
from ptrain._errors import Refused

SECTIONS = ("layers", "lora", "train", "parallel", "device", "output")
ARRAY_KEYS = ("train", "train_labels", "test", "test_labels")
PUBLIC_DATA = ("fashion-mnist", "mnist", "cifar10", "synthetic")


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def as_text(value: Any) -> str:
    """As a config has it. None restores the default."""
    value = value.tolist() if getattr(value, "ndim", 0) > 0 else value
    if isinstance(value, Mapping):
        return ",".join(f"{key}:{as_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def overrides_of(sections: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [
        f"{name}.{key}={as_text(value)}" for name, keys in sections.items() for key, value in keys.items()
    ]


def check_sections(sections: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for name, keys in sections.items():
        if name not in known:
            example = f'train={{"{name}": {keys!r}}}'
            raise Refused(
                f"{name} is none of the sections {', '.join(known)}; a key goes in its own, as {example}"
            )
        if not isinstance(keys, Mapping):
            raise Refused(f"{name} is a dict of that section's keys, not a {type(keys).__name__}")


def _names_files(value: Any) -> bool:
    return is_path(value) or (isinstance(value, list | tuple) and len(value) > 0 and all(map(is_path, value)))


class Request:
    def __init__(self, scratch: Scratch, data: Any, test: Any, sections: Mapping[str, Any]) -> None:
        check_sections(sections, SECTIONS)
        self.scratch = scratch
        self.config = ""
        self.sections = {name: dict(sections.get(name, {})) for name in ("data", "model", *SECTIONS)}
        self.arrays: dict[str, Array] = {}
        keys = self.sections["data"]
        keys.update(data if isinstance(data, Mapping) else {"train": data} if data is not None else {})
        keys.update({} if test is None else {"test": test})
        for key in "train", "test":
            self._part_labels(key)
        if (
            isinstance(keys.get("train"), str)
            and keys["train"] in PUBLIC_DATA
            and not Path(keys["train"]).exists()
        ):
            keys["dataset"], keys["train"] = keys["train"], None
        if "train" in keys:  # so none of the config's own files is mixed in
            self.sections["data"] = keys = dict.fromkeys(("dataset", *ARRAY_KEYS)) | keys
        for key in ARRAY_KEYS:
            if keys.get(key) is not None and not _names_files(keys[key]):
                self.arrays[key] = as_array(keys[key], f"data.{key}")
                keys[key] = scratch.share_array(key, self.arrays[key])

    def _part_labels(self, key: str) -> None:
        keys = self.sections["data"]
        given: Any = getattr(keys.get(key), "tensors", keys.get(key))  # of a TensorDataset
        is_pair = isinstance(given, tuple) or (
            isinstance(given, list) and any(hasattr(x, "shape") for x in given[:1])
        )
        if not is_pair:
            return
        if len(given) != 2:
            raise Refused(
                f"data.{key} is a path, an array, or a pair of inputs and labels, not {len(given)} things"
            )
        keys[key], keys[f"{key}_labels"] = given

    def write_config(self, name: str, text: str = "") -> None:
        """Its name is that of the run's folder."""
        path = self.scratch.folder / (re.sub(r"[^\w.-]+", "-", name) + ".ini")
        path.write_text(text, encoding="utf-8")
        self.config = str(path)

    def take_model(self, model: Any) -> None:
        """Any but a module."""
        if model is None or isinstance(model, Mapping):
            self.sections["model"] = dict(model or {})
            self.write_config(self.sections["model"].get("preset", "model"))
        elif not is_path(model):
            raise Refused(
                f"a model is a path, hf:OWNER/NAME or a torch.nn.Module, not a {type(model).__name__}"
            )
        elif str(model).startswith("hf:") or Path(model).is_dir():
            self.sections["train"].setdefault("init", model)
            self.write_config(Path(model).name)
        else:
            self.config = os.path.abspath(model)

    def arguments_of(self, *names: str) -> list[str]:
        return overrides_of({name: self.sections[name] for name in names})

    def arguments(self) -> list[str]:
        return [self.config, *overrides_of(self.sections)]
