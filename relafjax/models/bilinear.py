"""Bilinear pooling (Lin, RoyChowdhury and Maji, 2015)."""

import jax
import jax.numpy as jnp
import numpy as np

EPSILON = 1e-8


def bilinear_pool(first: jax.Array, second: jax.Array) -> jax.Array:
    """[N, H, W, A] and [N, H, W, B] to [N, A * B]: the mean outer product, its signed root, at unit length."""
    outer = jnp.einsum("nhwa,nhwb->nab", first, second, preferred_element_type=jnp.float32)
    x = jax.lax.collapse(outer, 1) / (first.shape[1] * first.shape[2])
    x *= jax.lax.rsqrt(jnp.abs(x) + EPSILON)  # sign(x) sqrt(|x|), with a finite slope at zero
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + EPSILON)


def average_to(x: jax.Array, height: int, width: int) -> jax.Array:
    """Adaptive average pooling of [N, H, W, C] to [N, height, width, C]."""

    def weights(size: int, target: int) -> jax.Array:
        edges, position = np.arange(target + 1)[:, None] * size / target, np.arange(size)
        covered = (position >= np.floor(edges[:-1])) & (position < np.ceil(edges[1:]))
        return jnp.asarray(covered / covered.sum(1, keepdims=True), x.dtype)

    return jnp.einsum("ih,jw,nhwc->nijc", weights(x.shape[1], height), weights(x.shape[2], width), x)
