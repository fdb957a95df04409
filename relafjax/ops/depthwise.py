"""The 3x3 depthwise convolution: a grouped convolution on accelerators, shifted multiply-adds on a CPU."""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import lax

from relafjax.ops.norm import Normed


def norm_relu_depthwise(normed: Normed, kernel: jax.Array) -> jax.Array:
    """`depthwise(relu(normed), kernel)`."""
    return depthwise(jax.nn.relu(normed.value()), kernel)


@jax.custom_vjp
@jax.jit
def depthwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Correlates [N, H, W, C] with a [3, 3, C] kernel, with zero padding. The result has `x`'s shape and type."""
    return lax.platform_dependent(x, kernel, cpu=shifted, default=grouped)


def grouped(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel[:, :, None].astype(x.dtype),
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
    )


def grouped_kernel_gradient(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    kernel = jax.ShapeDtypeStruct((3, 3, x.shape[-1]), jnp.float32)
    return jax.linear_transpose(functools.partial(grouped, x), kernel)(cotangent)[0]


def shifted(x: jax.Array, kernel: jax.Array) -> jax.Array:
    _, height, width, _ = x.shape
    padded = _pad(x)
    products = (padded[:, i : i + height, j : j + width] * kernel[i, j] for i in range(3) for j in range(3))
    return functools.reduce(operator.add, products).astype(x.dtype)


def shifted_kernel_gradient(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    """Accumulates row by row, in cache: nine whole-map reductions would each copy the map first."""
    batch, height, width, channels = x.shape
    padded = _pad(x)

    def add_row(row: jax.Array, totals: list[jax.Array]) -> list[jax.Array]:
        near = lax.dynamic_slice_in_dim(padded, row, 3, axis=1)
        weight = lax.dynamic_slice_in_dim(cotangent, row, 1, axis=1).astype(jnp.float32)
        return [total + near[:, :, j : j + width] * weight for j, total in enumerate(totals)]

    totals = lax.fori_loop(0, height, add_row, [jnp.zeros((batch, 3, width, channels))] * 3)
    return jnp.stack([total.sum((0, 2)) for total in totals], axis=1)


def _pad(x: jax.Array) -> jax.Array:
    # Without the barrier, XLA recomputes the norm, the ReLU and the padding for each of the nine taps.
    return lax.optimization_barrier(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))))


def _forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return depthwise(x, kernel), (x, kernel)


@jax.jit
def _backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    gradient = lax.platform_dependent(x, cotangent, cpu=shifted_kernel_gradient, default=grouped_kernel_gradient)
    return depthwise(cotangent, kernel[::-1, ::-1]), gradient.astype(kernel.dtype)


depthwise.defvjp(_forward, _backward)
