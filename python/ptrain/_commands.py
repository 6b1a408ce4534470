"""`train` and `plan`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptrain import _program
from ptrain._arrays import Scratch
from ptrain._errors import Refused
from ptrain._request import Request
from ptrain._run import Run

if TYPE_CHECKING:
    from ptrain._torch.module import Module

_has_joined_launcher = False


def _take_model(request: Request, model: Any) -> "Module | None":
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    if not torch or not isinstance(model, torch.nn.Module):
        request.take_model(model)
        return None
    from ptrain._torch import adopt

    return adopt(model, request)


def _join_launcher() -> None:
    global _has_joined_launcher
    if _has_joined_launcher:
        raise Refused(
            "under mpirun or srun a script trains once, since MPI starts only once for each rank; "
            "run the script by itself with workers=N, or launch it again"
        )
    _has_joined_launcher = _program.launched_rank() is not None


def _options(**values: object) -> list[str]:
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in values.items() if value]


def _count(workers: int | tuple[int, int] | None) -> list[str]:
    return (
        []
        if workers is None
        else ["-n", ":".join(map(str, workers)) if isinstance(workers, tuple) else str(workers)]
    )


def train(
    model: Any = None,
    data: Any = None,
    test: Any = None,
    *,
    workers: int | tuple[int, int] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **sections: Any,
) -> Run:
    """Trains a model, and returns its run.

    model: a config's path, hf:OWNER/NAME, a model's folder, the keys of [model], or a torch.nn.Module,
        which is updated in place.
    data, test: a path, or a pair of inputs and labels. `data` may also be a dict of the keys of [data].
    workers: by default, one for each GPU. With (fewest, most), the run outlasts the loss of some.
    sections: the config's others, as in train={"epochs": 5}, parallel={"mode": "model"}.
    """
    with Scratch() as scratch:
        request = Request(scratch, data, test, sections)
        module = _take_model(request, model)
        if module:
            module.hand_over(resume=resume)
        _join_launcher()
        named = scratch.folder / "folder"
        options = [*_count(workers), *_options(resume=resume, overwrite=overwrite), f"--folder-file={named}"]

        def find_run() -> Run:
            return Run(os.fsdecode(named.read_bytes().removesuffix(b"\n")))

        try:
            _program.call(["train", *request.arguments(), *options], joins_launcher=True)
        except KeyboardInterrupt:
            if module and named.exists():
                with suppress(Refused):  # nothing was saved
                    module.take_back(find_run())
            raise
        finally:
            if module:
                module.drop_unused_base(has_begun=named.exists())
        run = find_run()
        if module:
            module.take_back(run)
        return run


def plan(
    model: Any = None,
    data: Any = None,
    test: Any = None,
    *,
    workers: int | tuple[int, int] | None = None,
    machine: str | Path | None = None,
    **sections: Any,
) -> dict[str, Any]:
    """What `ptrain plan --json` says of such a run: its layout, its time, and each worker's memory.

    machine: h100, a100, rtx4090, or the profile that `ptrain bench` saves. The rest is as for `train`.
    """
    with Scratch() as scratch:
        request = Request(scratch, data, test, sections)
        _take_model(request, model)
        document: dict[str, Any] = _program.call(
            ["plan", *request.arguments(), *_count(workers), *_options(machine=machine)]
        )
        return document
