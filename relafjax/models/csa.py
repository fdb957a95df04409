"""The wavelet network's cross self-attention."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from relafjax.models.layers import Pointwise


def attention_map(query: jax.Array, key: jax.Array) -> jax.Array:
    """softmax(q k^T / sqrt(d)): two [N, positions, d] to [N, positions, positions]."""
    logits = jnp.einsum("npd,nqd->npq", query, key, preferred_element_type=jnp.float32)
    return jax.nn.softmax(logits / query.shape[-1] ** 0.5).astype(query.dtype)


class QueryKey(nn.Module):
    """[N, positions, C] to a query and a key of C / 8 channels."""

    @nn.compact
    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = max(1, x.shape[-1] // 8)
        x = nn.LayerNorm(1e-5, dtype=x.dtype, name="norm")(x)
        return Pointwise(features, use_bias=True, name="query")(x), Pointwise(features, name="key")(x)


class CSA(nn.Module):
    """Eq. 1-4: two [N, H, W, C] maps each attend to themselves, then to each other. Keeps their shapes."""

    @nn.compact
    def __call__(self, first: jax.Array, second: jax.Array) -> tuple[jax.Array, jax.Array]:
        shape = first.shape
        f, s = jax.lax.collapse(first, 1, 3), jax.lax.collapse(second, 1, 3)
        query_f, key_f = QueryKey(name="first")(f)
        query_s, key_s = QueryKey(name="second")(s)

        cross = attention_map(jnp.concatenate([query_f, query_s], -1), jnp.concatenate([key_f, key_s], -1))  # Eq. 1
        f += attention_map(query_f, key_f) @ f  # Eq. 2
        s += attention_map(query_s, key_s) @ s
        return (f + cross @ s).reshape(shape), (s + cross @ f).reshape(shape)  # Eq. 3-4
