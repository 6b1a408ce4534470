"""A run's folder, and what can be done with it."""

import html
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptrain import _program
from ptrain._arrays import Array, Scratch, as_array, read_safetensors
from ptrain._errors import Refused
from ptrain._request import check_sections, is_path, overrides_of

MODULE_NAME = "module.safetensors"
WEIGHTS_NAMES = ("model.safetensors", "adapter_model.safetensors")


class Run:
    """A run that has ended, has stopped or is under way. It reads its folder anew each time."""

    __module__ = "ptrain"

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if not (self.folder / "config.ini").is_file():
            raise Refused(f"{folder} is not the folder of a run: it has no config.ini")

    @property
    def is_finished(self) -> bool:
        return (self.folder / "summary.json").exists() and "error" not in self.summary

    @property
    def summary(self) -> dict[str, Any]:
        """summary.json; before the end, its fields as they last stood, with the `state`."""
        path = self.folder / "summary.json"
        document: dict[str, Any] = json.loads(
            (path if path.exists() else self.folder / "details.json").read_bytes()
        )
        return document

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl."""
        whole_lines = (self.folder / "metrics.jsonl").read_bytes().split(b"\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    @property
    def weights(self) -> Path:
        """The file with the final weights, or before the end, the newest checkpoint's."""
        saved = [
            path for path in self.folder.glob("checkpoints/step-*") if re.fullmatch(r"step-\d+", path.name)
        ]
        newest = sorted(saved, key=lambda path: int(path.name.removeprefix("step-")))[-1:]
        for folder in [self.folder] if self.is_finished else newest:
            for name in WEIGHTS_NAMES:
                if (folder / name).exists():
                    return folder / name
        raise Refused(f"the run in {self.folder} has saved no weights")

    def state_dict(self) -> dict[str, Any]:
        """The weights, under a trained module's own names. They are tensors if PyTorch has been imported,
        and else NumPy's arrays."""
        renamed = self.folder / MODULE_NAME
        arrays = read_safetensors(renamed if renamed.exists() else self.weights)
        torch = sys.modules.get("torch")
        return {name: torch.from_numpy(array) if torch else array for name, array in arrays.items()}

    def _call(self, command: str, options: list[str], workers: int | None, sections: dict[str, Any]) -> Any:
        check_sections(sections, ("data", "train", "parallel", "device"))
        weights = [] if self.is_finished else [f"--weights={self.weights}"]
        count = [] if workers is None else ["-n", str(workers)]
        if _program.launched_rank() is not None:  # every rank may be asking
            count = count or ["-n", "1"]
        return _program.call([command, str(self.folder), *weights, *options, *count, *overrides_of(sections)])

    def predict(self, inputs: Any, *, workers: int | None = None, **sections: Any) -> Array:
        """The model's raw outputs, for an array or for a path that `ptrain predict` takes."""
        with Scratch() as scratch:
            source = (
                inputs if is_path(inputs) else scratch.share_array("inputs", as_array(inputs, "the input"))
            )
            outputs = scratch.folder / "outputs.npy"
            self._call("predict", [f"--input={source}", f"--output={outputs}"], workers, sections)
            array: Array = np.load(outputs)
            return array

    def generate(
        self,
        prompt: str = "",
        *,
        chat: bool = False,
        tokens: int = 100,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        stop: str | Sequence[str] = (),
        workers: int | None = None,
        **sections: Any,
    ) -> str:
        """What a language model writes after the prompt, or with `chat`, its answer."""
        options = [f"--prompt={prompt}", f"--tokens={tokens}", f"--temperature={temperature}"]
        options += [f"--top-k={top_k}", f"--top-p={top_p}", *["--chat"] * chat]
        options += [f"--stop={text}" for text in ([stop] if isinstance(stop, str) else stop)]
        return str(self._call("generate", options, workers, sections)["text"])

    def __repr__(self) -> str:
        return f"ptrain.Run({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        """The report as far as its curves. The frame keeps its style from the notebook's."""
        if not (self.is_finished and (self.folder / "report.html").exists()):
            _program.call(["report", str(self.folder)])
        page = (self.folder / "report.html").read_text(encoding="utf-8", errors="replace")
        start = page[: page.index("</section>", page.index("<section id=curves>"))]
        style = "width:100%;height:780px;border:0"
        return f'<iframe sandbox srcdoc="{html.escape(start)}" style="{style}"></iframe>'
