"""Trains a config, a pretrained model or a torch.nn.Module on one device or many. See docs/python.md."""

from ptrain._commands import plan, train
from ptrain._errors import Failed, Refused
from ptrain._run import Run

__all__ = ["Failed", "Refused", "Run", "plan", "train"]
