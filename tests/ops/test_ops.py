import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_trees_close, normal
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from relafjax import ops

forms = importlib.import_module("relafjax.ops.depthwise")
shapes = st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.integers(1, 5))


def lax_depthwise(x, kernel):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel[:, :, None], (1, 1), "SAME", None, None, numbers, x.shape[-1])


def lax_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def assert_same_function(ours, reference, *inputs):
    def everything(function):
        value, pull = jax.vjp(function, *inputs)
        return function(*inputs), value, pull(normal(*value.shape, seed=9))

    assert_trees_close(*jax.jit(lambda: (everything(ours), everything(reference)))(), 2e-5)


@settings(max_examples=8)
@given(shapes)
def test_norm_relu_depthwise_equals_lax(shape):
    channels = shape[-1]
    assert_same_function(
        lambda x, scale, shift, kernel: ops.norm_relu_depthwise(ops.Normed(x, scale, shift), kernel),
        lambda x, scale, shift, kernel: lax_depthwise(jnp.maximum(x * scale + shift, 0), kernel),
        *(normal(*size, seed=seed) for seed, size in enumerate([shape, [channels], [channels], (3, 3, channels)])),
    )


@pytest.mark.parametrize("form", ["grouped", "shifted"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 0.08)])
def test_each_back_ends_form_equals_lax(form, dtype, tolerance):
    x, kernel, cotangent = normal(2, 5, 6, 3), normal(3, 3, 3, seed=1), normal(2, 5, 6, 3, seed=2)
    expected, pull = jax.vjp(lax_depthwise, x, kernel)
    value = getattr(forms, form)(jnp.asarray(x, dtype), kernel)
    gradient = getattr(forms, f"{form}_kernel_gradient")(jnp.asarray(x, dtype), jnp.asarray(cotangent, dtype))
    assert (value.dtype, gradient.dtype) == (dtype, jnp.float32)
    assert_trees_close((value.astype(jnp.float32), gradient), (expected, pull(cotangent)[1]), tolerance)


@settings(max_examples=10)
@given(shapes, st.booleans())
def test_max_pool_equals_lax_even_with_ties(shape, ties):
    assert_same_function(ops.max_pool, lax_pool, normal(*shape).round(0 if ties else 6))


def test_norm_pool_add_equals_lax():
    sizes = [(2, 7, 6, 3), [3], [3], (2, 4, 3, 3), [3], [3]]
    assert_same_function(
        lambda *parts: ops.norm_pool_add(ops.Normed(*parts[:3]), ops.Normed(*parts[3:])),
        lambda x, a, b, y, c, d: lax_pool(x * a + b) + y * c + d,
        *(normal(*size, seed=seed) for seed, size in enumerate(sizes)),
    )


def test_pooling_gradient_has_no_scatter():
    assert "scatter" not in jax.jit(jax.grad(lambda x: ops.max_pool(x).sum())).lower(normal(1, 9, 9, 2)).as_text()


def test_moments_are_float32_for_bfloat16_maps():
    x = jnp.asarray(3 + normal(8, 20, 20, 4), jnp.bfloat16)
    exact = np.asarray(x, np.float64)
    assert_trees_close(ops.moments(x), (exact.mean((0, 1, 2)), exact.var((0, 1, 2))), 1e-4)
