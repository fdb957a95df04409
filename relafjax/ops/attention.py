"""Multi-head attention."""

import jax
import jax.numpy as jnp

from relafjax.ops import form


def attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Each is [N, tokens, heads, depth], and the result has `query`'s shape."""
    _, tokens, _, depth = query.shape
    fits = query.dtype == jnp.bfloat16 and tokens > 1 and depth % 8 == 0 and depth <= 128
    if fits and form.current().cudnn_attention:
        return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
    return jax.lax.platform_dependent(query, key, value, cpu=_by_head, default=jax.nn.dot_product_attention)


def _by_head(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """On a CPU, JAX's own form transposes and divides every score. This one does both to the far smaller result."""
    queries, keys, values = (x.astype(jnp.float32).swapaxes(1, 2) for x in (query, key, value))
    scores = queries * query.shape[-1] ** -0.5 @ keys.mT
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return (weights @ values / weights.sum(-1, keepdims=True)).swapaxes(1, 2).astype(query.dtype)
