"""Multi-head attention."""

import jax
import jax.numpy as jnp

from relafjax.ops import form


def attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Each is [N, tokens, heads, depth], and the result has `query`'s shape."""
    _, tokens, _, depth = query.shape
    fits = query.dtype == jnp.bfloat16 and tokens > 1 and depth % 8 == 0 and depth <= 128
    fused = fits and form.current().cudnn_attention
    return jax.nn.dot_product_attention(query, key, value, implementation="cudnn" if fused else "xla")
