import jax
import jax.numpy as jnp
import literal
import numpy as np
import pytest
import scipy.fft
from helpers import assert_trees_close, normal, variables_for

from relafjax.models import ALFEM, DCFFM, ReLAFNet, ReLAM, contract, registry
from relafjax.models.alfem import band_masks


def literal_alfem(params, image, stats, stretch):
    """Eq. 1-2 in float64, with the whole tiled spectrum built."""
    grey = np.pad(image @ np.array([0.299, 0.587, 0.114]), 4)
    rows, columns = ((length - 10) // 2 + 1 for length in grey.shape)
    span, diagonal = (19 if stretch else 10), np.add.outer(np.arange(10), np.arange(10))
    masks = np.stack([((k - 1) * span <= 6 * diagonal) & (6 * diagonal < k * span) for k in range(1, 7)], -1)
    tiled = np.zeros((rows * 10, columns * 10, 6))
    for i, j in np.ndindex(rows, columns):
        spectrum = scipy.fft.dctn(grey[2 * i : 2 * i + 10, 2 * j : 2 * j + 10], norm="ortho")
        tiled[10 * i : 10 * i + 10, 10 * j : 10 * j + 10] = masks * spectrum[..., None]
    bands = np.einsum("iujvk,uvk->ijk", tiled.reshape(rows, 10, columns, 10, 6), params["depthwise"])
    return np.maximum(literal.batch_norm(bands @ params["pointwise"], params["norm"], stats["norm"]), 0)


@pytest.mark.parametrize("stretch", [False, True])
def test_folded_alfem_equals_the_equations_in_value_and_gradient(stretch):
    module, image = ALFEM(features=4, stretch_bands=stretch), normal(13, 16, 3)
    variables = variables_for(module, image[None], train=False)
    stats = variables["batch_stats"]
    value, pull = jax.vjp(
        lambda p, x: module.apply({**variables, "params": p}, x[None], False)[0], variables["params"], image
    )
    np.testing.assert_allclose(value, literal_alfem(variables["params"], image, stats, stretch), atol=2e-5)

    # Every entry of every gradient, against central differences of the literal form.
    cotangent = normal(*value.shape, seed=1)
    leaves, tree = jax.tree.flatten(jax.tree.map(np.float64, (variables["params"], image)))
    for leaf, gradient in zip(leaves, jax.tree.leaves(pull(cotangent)), strict=True):
        expected = np.zeros(leaf.shape)
        for place in np.ndindex(leaf.shape):
            for move, weight in ((1e-6, 1), (-2e-6, -1), (1e-6, 0)):
                leaf[place] += move
                if weight:
                    expected[place] += (
                        weight * (literal_alfem(*tree.unflatten(leaves), stats, stretch) * cotangent).sum() / 2e-6
                    )
        np.testing.assert_allclose(gradient, expected, atol=2e-4)


def test_printed_bands_leave_out_45_coefficients():
    assert (band_masks(10, 6, stretch=False).sum(), band_masks(10, 6, stretch=True).sum()) == (55, 100)


def test_dcffm_equals_the_equations():
    rgb, frequency = normal(2, 4, 5, 6), normal(2, 4, 5, 6, seed=1)
    v = variables_for(DCFFM(), rgb, frequency, train=False)
    expected = [literal.dcffm(*pair, v["params"], v["batch_stats"]) for pair in zip(rgb, frequency, strict=True)]
    assert_trees_close(DCFFM().apply(v, rgb, frequency, train=False), np.stack(expected), 1e-5)


@pytest.mark.parametrize(("height", "width", "norm"), [(4, 6, True), (4, 4, False), (5, 3, True), (1, 1, True)])
def test_relam_equals_the_equations_on_maps_that_the_window_may_not_divide(height, width, norm):
    module, x = ReLAM(heads=2, norm=norm), normal(2, height, width, 8)
    variables = variables_for(module, x, spread=0.2)
    expected = np.stack([literal.relam(one.astype(float), variables["params"], 2) for one in x])
    assert_trees_close(jax.jit(module.apply)(variables, x), expected, 1e-4)


def test_shapes_are_the_papers():
    model, images = ReLAFNet(), jnp.zeros((1, 299, 299, 3))
    captured = jax.eval_shape(
        lambda v: model.apply(v, images, False, capture_intermediates=True), contract.shapes(model, 299)
    )
    shapes = {name: captured[1]["intermediates"][name]["__call__"][0].shape[1:] for name in ("alfem", "dcffm", "relam")}
    assert shapes == {"alfem": (149, 149, 32), "dcffm": (10, 10, 2048), "relam": (10, 10, 1024)}


@pytest.mark.parametrize("name", ["relaf_net", "wavelet_csa"])
@pytest.mark.parametrize("size", [32, 70, 101, 224, 256])
def test_any_input_size_fits(name, size):
    assert "params" in contract.shapes(registry.build({"name": name, "width": 0.03, "depth": 0}), size)
