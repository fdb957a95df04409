"""Xception's 3x3, stride-2, `SAME` max pooling, with a gradient that gathers where XLA's would scatter."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from relafjax.ops.norm import Normed


def norm_pool_add(main: Normed, shortcut: Normed) -> jax.Array:
    """`max_pool(main) + shortcut`: the end of a downsampling block."""
    return max_pool(main.value()) + shortcut.value()


@jax.jit
def max_pool(x: jax.Array) -> jax.Array:
    """[N, H, W, C] to [N, ceil(H / 2), ceil(W / 2), C]. Of equal values, the first takes the gradient."""
    return _max_pool(x, x.shape[1], x.shape[2])


def _taps(x: jax.Array) -> list[jax.Array]:
    """The nine values of every window, row by row."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (height % 2, 1), (width % 2, 1), (0, 0)), constant_values=-jnp.inf)
    return [padded[:, i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_pool(x: jax.Array, height: int, width: int) -> jax.Array:
    return functools.reduce(jnp.maximum, _taps(x))


def _forward(x: jax.Array, height: int, width: int) -> tuple[jax.Array, jax.Array]:
    best, *others = _taps(x)
    winner = jnp.zeros(best.shape, jnp.int8)
    for index, tap in enumerate(others, start=1):
        best, winner = jnp.maximum(best, tap), jnp.where(tap > best, jnp.int8(index), winner)
    return best, winner


def _backward(height: int, width: int, winner: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
    """Each 2x2 cell of the padded input lies in four windows: its own, and those above it and to its left."""
    batch, rows, columns, channels = cotangent.shape
    tap_numbers = np.full((4, 4), -1, np.int8)
    tap_numbers[:3, :3] = np.arange(9).reshape(3, 3)
    margins = ((0, 0), (1, 1), (1, 1), (0, 0))
    winner, cotangent = lax.optimization_barrier((jnp.pad(winner, margins), jnp.pad(cotangent, margins)))

    cells = jnp.zeros((), cotangent.dtype)
    for up in (0, 1):
        for left in (0, 1):
            windows = np.s_[:, 1 - up : rows + 2 - up, None, 1 - left : columns + 2 - left, None]
            taps = tap_numbers[2 * up : 2 * up + 2, None, 2 * left : 2 * left + 2, None]
            cells += jnp.where(winner[windows] == taps, cotangent[windows], 0)
    padded = cells.reshape(batch, 2 * rows + 2, 2 * columns + 2, channels)
    return (padded[:, height % 2 : height % 2 + height, width % 2 : width % 2 + width],)


_max_pool.defvjp(_forward, _backward)
