"""One jitted JAX worker of the benchmark, on the CPU. It prints its median step time, as JSON."""

import configparser
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Weights = dict[str, Any]
Layer = Callable[..., Any]
WARM_STEPS = 2  # which compile
RANDOM = np.random.default_rng(0)
PLAIN: dict[str, Layer] = {
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "add": jnp.add,
    "flatten": lambda x: x.reshape(len(x), -1),
}


def drawn(*shape: int) -> Any:
    return jnp.asarray(RANDOM.normal(0, math.prod(shape[:-1]) ** -0.5, shape), jnp.float32)


def attend(x: Any, heads: int, qkv: Any, qkv_bias: Any, out: Any, out_bias: Any) -> Any:
    q, k, v = (part.reshape(*x.shape[:2], heads, -1) for part in jnp.split(x @ qkv + qkv_bias, 3, -1))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out + out_bias


def make_layer(kind: str, sizes: list[int], options: dict[str, str], width: int) -> tuple[Layer, list[Any]]:
    """The function of its inputs and weights, and the weights. Images have their channels last."""
    if kind == "linear" and "tie" in options:
        return lambda x, table: x @ table.T, []
    if kind == "linear":
        return lambda x, w, b: x @ w + b, [drawn(width, sizes[0]), jnp.zeros(sizes[0])]
    if kind == "conv2d":
        side, padding = int(options["kernel"]), [(int(options["padding"]),) * 2] * 2
        order = ("NHWC", "HWIO", "NHWC")
        return (
            lambda x, w, b: jax.lax.conv_general_dilated(x, w, (1, 1), padding, dimension_numbers=order) + b,
            [drawn(side, side, width, sizes[0]), jnp.zeros(sizes[0])],
        )
    if kind == "maxpool2d":  # reduce_window's gradient is slow on a CPU
        side = sizes[0]
        return lambda x: x.reshape(len(x), x.shape[1] // side, side, -1, side, width).max((2, 4)), []
    if kind == "embedding":
        return lambda x, table: table[x], [drawn(*sizes)]
    if kind == "positions":
        return lambda x, table: x + table[: x.shape[1]], [drawn(sizes[0], width)]
    if kind == "layernorm":
        return lambda x, w, b: jax.nn.standardize(x) * w + b, [jnp.ones(width), jnp.zeros(width)]
    if kind == "attention":
        weights = [drawn(width, 3 * width), jnp.zeros(3 * width), drawn(width, width), jnp.zeros(width)]
        return lambda x, *own: attend(x, sizes[0], *own), weights
    return PLAIN[kind], []


def make_model(lines: dict[str, str], example: Any) -> tuple[Callable[[Weights, Any], Any], Weights]:
    layers: list[tuple[str, Layer, dict[str, str]]] = []
    weights: Weights = {}

    def forward(weights: Weights, x: Any) -> Any:
        values: dict[str, Any] = {}
        for name, layer, options in layers:
            others = [values[options["with"]]] if "with" in options else []
            x = values[name] = layer(x, *others, *weights[options.get("tie", name)])
        return x

    for name, line in lines.items():
        kind, *words = line.split()
        options = dict(word.split("=") for word in words if "=" in word)
        sizes = [int(word) for word in words if "=" not in word]
        width = jax.eval_shape(forward, weights, example).shape[-1]
        layer, weights[name] = make_layer(kind, sizes, options, width)
        layers.append((name, layer, options))
    return forward, weights


def time_steps(config: configparser.ConfigParser, steps: int) -> float:
    rows, classes = config.getint("train", "batch_size"), config.getint("data", "classes")
    first, *rest = map(int, config["data"]["shape"].split(","))
    shape, rate = (rows, *rest, first), config.getfloat("train", "lr")
    reads_tokens = next(iter(config["layers"].values())).startswith("embedding")
    batches = [
        (
            jnp.asarray(
                RANDOM.integers(classes, size=shape) if reads_tokens else RANDOM.uniform(-1, 1, shape)
            ),
            jnp.asarray(RANDOM.integers(classes, size=shape if reads_tokens else rows)),
        )
        for _ in range(config.getint("data", "samples") // rows)
    ]
    forward, weights = make_model(dict(config["layers"]), batches[0][0])

    def loss_of(weights: Weights, inputs: Any, labels: Any) -> Any:
        return -jnp.take_along_axis(
            jax.nn.log_softmax(forward(weights, inputs)), labels[..., None], -1
        ).mean()

    def adam_step(state: Any, step: int, inputs: Any, labels: Any) -> Any:
        weights, means, squares = state
        gradients = jax.grad(loss_of)(weights, inputs, labels)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
        size, correction = rate / (1 - 0.9**step), 1 - 0.999**step
        weights = jax.tree.map(
            lambda w, m, v: w - size * m / (jnp.sqrt(v / correction) + 1e-8), weights, means, squares
        )
        return weights, means, squares

    jitted, times = jax.jit(adam_step, donate_argnums=0), []
    state = weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights)
    for step in range(WARM_STEPS + steps):
        start = time.perf_counter()
        state = jax.block_until_ready(jitted(state, step + 1, *batches[step % len(batches)]))
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_STEPS:])


if __name__ == "__main__":
    workload = configparser.ConfigParser()
    workload.read(sys.argv[1])
    print(json.dumps({"step_ms": 1e3 * time_steps(workload, int(sys.argv[2])), "version": jax.__version__}))
