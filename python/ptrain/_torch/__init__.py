"""All that needs PyTorch, which is imported only for those who bring a module."""

import torch

from ptrain._errors import Refused
from ptrain._request import Request
from ptrain._torch.module import Module
from ptrain._torch.traced import Traced


def adopt(model: torch.nn.Module, request: Request) -> Module:
    """Describes the model in the request."""
    model = getattr(model, "_orig_mod", model)  # of torch.compile
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        model = model.module
    if request.sections["layers"] or request.sections["train"].get("init"):
        raise Refused("a module has its own layers and weights, so leave out `layers` and train.init")
    if hasattr(model, "peft_config"):
        raise Refused('give a PEFT model\'s base in its place, with lora={"rank": 16}, or its saved folder')
    if any(torch.nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in model.parameters()):
        raise Refused("the module has parameters without values, being lazy or on the meta device")
    if not hasattr(model, "save_pretrained") or not hasattr(getattr(model, "config", None), "model_type"):
        return Traced(model, request)
    from ptrain._torch.pretrained import Pretrained  # which imports transformers

    return Pretrained(model, request)
