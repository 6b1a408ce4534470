"""A ptrain config as PyTorch objects, for the benchmark and for the tests that compare the two."""

import configparser
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

Config = configparser.ConfigParser


def read_config(path: Path, overrides: dict[str, str] | None = None) -> Config:
    config = configparser.ConfigParser(inline_comment_prefixes=(";", "#"))
    config.read_string(path.read_text())
    for name, value in (overrides or {}).items():
        section, key = name.split(".", 1)
        config.read_dict({section: {key: value}})
    return config


def make_module(kind: str, arguments: list[str], options: dict[str, str], example: Tensor) -> nn.Module:
    makers: dict[str, Callable[[], nn.Module]] = {
        "linear": lambda: nn.Linear(example.shape[-1], int(arguments[0]), options.get("bias") != "false"),
        "relu": nn.ReLU,
        "silu": nn.SiLU,
        "tanh": nn.Tanh,
        "sigmoid": nn.Sigmoid,
        "gelu": lambda: nn.GELU(options.get("approximate", "none")),
        "dropout": lambda: nn.Dropout(float(arguments[0])),
        "flatten": nn.Flatten,
        "add": nn.Identity,
    }
    return makers[kind]()


class Model(nn.Module):
    """The [layers] section. Its tensors have ptrain's names."""

    def __init__(self, config: Config, sample_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.sources: dict[str, list[str]] = {}
        examples = {"input": torch.zeros(1, *sample_shape)}
        previous = "input"
        for name, line in config["layers"].items():
            kind, *words = line.split()
            options = dict(word.split("=") for word in words if "=" in word)
            source = options.get("from", previous)
            self.sources[name] = [source, options["with"]] if kind == "add" else [source]
            module = make_module(kind, [word for word in words if "=" not in word], options, examples[source])
            self.add_module(name, module)
            examples[name] = module(examples[source])
            previous = name

    def forward(self, value: Tensor) -> Tensor:
        values = {"input": value}
        for name, module in self.named_children():
            first, *others = (values[source] for source in self.sources[name])
            value = values[name] = module(sum(others, first))
        return value

    def chain(self, names: list[str]) -> nn.Sequential:
        """These layers without the bookkeeping, for a model that has no skip connection."""
        return nn.Sequential(*(self.get_submodule(name) for name in names))
