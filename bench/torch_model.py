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


class Positions(nn.Module):
    def __init__(self, context: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(context, width))

    def forward(self, value: Tensor) -> Tensor:
        return value + self.weight[: value.shape[1]]


def rotate(heads: Tensor, theta: float) -> Tensor:
    """Of (samples, heads, T, head size), with transformers' pairing of halves."""
    length, size = heads.shape[2:]
    frequencies = theta ** (-torch.arange(0, size, 2, device=heads.device) / size)
    angles = torch.arange(length, device=heads.device)[:, None] * frequencies
    cosines, sines = angles.cos(), angles.sin()
    first, second = heads.chunk(2, -1)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], -1).to(heads.dtype)


class Attention(nn.Module):
    def __init__(
        self, width: int, heads: int, kv_heads: int, causal: bool, has_bias: bool, theta: float
    ) -> None:
        super().__init__()
        self.heads, self.causal, self.theta = [heads, kv_heads, kv_heads], causal, theta
        self.qkv = nn.Linear(width, width // heads * sum(self.heads), has_bias)
        self.proj = nn.Linear(width, width, has_bias)

    def forward(self, value: Tensor) -> Tensor:
        parts = self.qkv(value).unflatten(2, (sum(self.heads), -1)).split(self.heads, 2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        if self.theta:
            queries, keys = rotate(queries, self.theta), rotate(keys, self.theta)
        if (group := self.heads[0] // self.heads[1]) > 1:
            keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
        mixed = nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=self.causal)
        output: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return output


class Join(nn.Module):
    def __init__(self, operation: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.operation = operation

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.operation(first, second)


class Function(nn.Module):
    def __init__(self, operation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.operation = operation

    def forward(self, value: Tensor) -> Tensor:
        return self.operation(value)


def make_module(kind: str, arguments: list[str], options: dict[str, str], example: Tensor) -> nn.Module:
    def first() -> int:
        return int(arguments[0])

    def number(name: str, default: int) -> int:
        return int(options.get(name, default))

    has_bias, epsilon = options.get("bias") != "false", float(options.get("eps", 1e-5))
    batch_norm = nn.BatchNorm1d if example.dim() < 4 else nn.BatchNorm2d
    dim = number("dim", 0) + 1 if "dim" in options or example.dim() == 4 else -1
    pools: dict[str, Callable[[Tensor], Tensor]] = {
        "first": lambda value: value[:, 0],
        "last": lambda value: value[:, -1],
        "mean": lambda value: value.mean(1),
    }

    def convolution(module: type[nn.Conv1d | nn.Conv2d]) -> nn.Module:
        sizes = number("kernel", 3), number("stride", 1), number("padding", 0), number("dilation", 1)
        return module(example.shape[1], first(), *sizes, number("groups", 1), has_bias)

    def transposed() -> nn.Module:
        sizes = number("kernel", 2), number("stride", 2), number("padding", 0), number("output_padding", 0)
        return nn.ConvTranspose2d(example.shape[1], first(), *sizes, bias=has_bias)

    makers: dict[str, Callable[[], nn.Module]] = {
        "linear": lambda: nn.Linear(example.shape[-1], first(), has_bias),
        "conv1d": lambda: convolution(nn.Conv1d),
        "conv2d": lambda: convolution(nn.Conv2d),
        "conv_transpose2d": transposed,
        "upsample": lambda: nn.Upsample(scale_factor=first()),
        "groupnorm": lambda: nn.GroupNorm(first(), example.shape[1], epsilon),
        "concat": lambda: Join(lambda one, other: torch.cat([one, other], dim)),
        "reshape": lambda: Function(
            lambda value: value.flatten(1).unflatten(1, [*map(int, arguments[0].split(","))])
        ),
        "transpose": lambda: Function(lambda value: value.flatten(2).transpose(1, 2)),
        "pool": lambda: Function(pools[arguments[0]]),
        "maxpool2d": lambda: nn.MaxPool2d(first(), number("stride", first()), number("padding", 0)),
        "avgpool2d": lambda: nn.AvgPool2d(first(), number("stride", first()), number("padding", 0)),
        "adaptive_avgpool2d": lambda: nn.AdaptiveAvgPool2d(first()),
        "global_avgpool": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        "batchnorm": lambda: batch_norm(example.shape[1], epsilon, float(options.get("momentum", 0.1))),
        "layernorm": lambda: nn.LayerNorm(example.shape[-1], epsilon),
        "rmsnorm": lambda: nn.RMSNorm(example.shape[-1], float(options.get("eps", 1e-6))),
        "embedding": lambda: nn.Embedding(first(), int(arguments[1])),
        "positions": lambda: Positions(first(), example.shape[-1]),
        "attention": lambda: Attention(
            example.shape[-1],
            first(),
            number("kv_heads", first()),
            options.get("causal") != "false",
            has_bias,
            float(options.get("rope", 0)),
        ),
        "relu": nn.ReLU,
        "silu": nn.SiLU,
        "tanh": nn.Tanh,
        "sigmoid": nn.Sigmoid,
        "gelu": lambda: nn.GELU(options.get("approximate", "none")),
        "dropout": lambda: nn.Dropout(float(arguments[0])),
        "flatten": nn.Flatten,
        "add": lambda: Join(torch.add),
        "mul": lambda: Join(torch.mul),
    }
    return makers[kind]()


class Model(nn.Module):
    """The [layers] section. Its tensors have ptrain's names."""

    def __init__(self, config: Config, sample_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.sources: dict[str, list[str]] = {}
        reads_tokens = next(iter(config["layers"].values())).startswith("embedding")
        examples = {"input": torch.zeros(1, *sample_shape, dtype=torch.long if reads_tokens else None)}
        previous = "input"
        for name, line in config["layers"].items():
            kind, *words = line.split()
            options = dict(word.split("=") for word in words if "=" in word)
            source = options.get("from", previous)
            self.sources[name] = [source, options["with"]] if "with" in options else [source]
            module = make_module(kind, [word for word in words if "=" not in word], options, examples[source])
            if "tie" in options:
                module.weight = self.get_parameter(f"{options['tie']}.weight")
            self.add_module(name, module)
            module.eval()  # in training, batch norm would count the example
            examples[name] = module(*(examples[source] for source in self.sources[name]))
            module.train()
            previous = name

    def forward(self, value: Tensor) -> Tensor:
        values = {"input": value}
        for name, module in self.named_children():
            value = values[name] = module(*(values[source] for source in self.sources[name]))
        return value


class Part(nn.Module):
    """Some layers of a model, in running order. It takes and gives the values that cross its two ends."""

    def __init__(self, model: Model, first: int, end: int) -> None:
        super().__init__()
        names = list(model.sources)

        def crossing(cut: int) -> list[str]:
            later = {source for name in names[cut:] for source in model.sources[name]} or {names[-1]}
            return [name for name in ["input", *names[:cut]] if name in later]

        self.taken, self.given = crossing(first), crossing(end)
        self.steps = [(name, model.sources[name], crossing(index + 1)) for index, name in enumerate(names)][
            first:end
        ]
        self.layers = nn.ModuleList(model.get_submodule(name) for name in names[first:end])

    def forward(self, *taken: Tensor) -> Tensor | tuple[Tensor, ...]:
        values = dict(zip(self.taken, taken, strict=True))
        for (name, sources, alive), layer in zip(self.steps, self.layers, strict=True):
            values[name] = layer(*(values[source] for source in sources))
            values = {kept: values[kept] for kept in alive}
        given = tuple(values[name].contiguous() for name in self.given)
        return given[0] if len(given) == 1 else given
