"""Notices that a model's code has changed, by what it computes. Comments, names and other classes do not count."""

import functools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from relafjax.models import contract

TOLERANCE = 2e-3  # of the largest value: above what another device's rounding changes


def fingerprint(model: nn.Module, size: int, train: bool) -> list[float]:
    """Its outputs for fixed images and weights. With `train`, also its losses and statistics in training."""
    shapes = contract.shapes(model, size)
    variables = jax.tree_util.tree_map_with_path(_draw, shapes)
    images = np.random.RandomState(0).uniform(-1, 1, (4, size, size, 3)).astype(np.float32)
    images *= np.linspace(0.25, 1, 4, dtype=np.float32)[:, None, None, None]

    def outputs(variables: contract.Variables, images: jax.Array) -> list[jax.Array]:
        found = [contract.logits(model, variables, images)]
        if train:
            output, statistics = contract.training_output(model, variables, images, jax.random.key(0))
            found += [output.logits, *output.losses.values(), *map(jnp.mean, jax.tree.leaves(statistics))]
        return found

    with jax.default_matmul_precision("highest"):
        values = np.concatenate([np.ravel(value) for value in jax.jit(outputs)(variables, images)])
    return np.nan_to_num(values).tolist()


def same(first: Sequence[float], second: Sequence[float]) -> bool:
    largest = max(map(abs, first), default=0)
    close = functools.partial(math.isclose, abs_tol=TOLERANCE * min(largest, 1), rel_tol=TOLERANCE)
    return len(first) == len(second) and all(map(close, first, second))


def _draw(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
    """From NumPy's legacy generator, whose numbers never change."""
    noise = np.random.RandomState(zlib.crc32("/".join(str(getattr(key, "key", "")) for key in path).encode()))
    values = noise.standard_normal(leaf.shape)
    if leaf.ndim > 1:
        return (values / math.sqrt(math.prod(leaf.shape[:-1]))).astype(leaf.dtype)
    return (values / 10 + (getattr(path[-1], "key", "") in ("scale", "var"))).astype(leaf.dtype)
