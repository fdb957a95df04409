import jax
import numpy as np
import pytest
from helpers import normal, variables_for

from relafjax.models import registry

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(("name", "size"), [("xception", 70), ("relaf_net", 107), ("wavelet_csa", 107)])
def test_each_twin_gives_our_logits_from_the_same_weights(name, size):
    from experiments.speed.twins import Twin

    model, images = registry.build({"name": name, "width": 0.06, "depth": 1}), normal(4, size, size, 3).clip(-1, 1)
    variables = variables_for(model, images, train=False, spread=0.2)
    both = jax.jit(
        lambda v, x: (registry.logits(model, v, x), registry.training_logits(model, v, x, jax.random.key(0))[0])
    )
    inference, training = both(variables, images)
    assert training.std() > 0.01
    for folded in (True, False):
        for train, expected in ((False, inference), (True, training)):
            logits = Twin(model, variables, folded).train(train)(torch.tensor(images).permute(0, 3, 1, 2))
            np.testing.assert_allclose(logits.detach(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("family", "activation"), [("dinov2", "gelu"), ("clip", "quick_gelu")])
def test_the_transformers_twin_gives_our_logits(family, activation):
    from experiments.speed.twins import Twin

    sizes = {"size": 28, "features": 16, "hidden": 24, "layers": 2, "heads": 2}
    model, images = (
        registry.build({"name": "vit", "family": family, "activation": activation, **sizes}),
        normal(4, 28, 28, 3),
    )
    variables = variables_for(model, images, train=False)
    logits = Twin(model, variables)(torch.tensor(images).permute(0, 3, 1, 2)).detach()
    assert logits.std() > 0.01
    np.testing.assert_allclose(logits, registry.logits(model, variables, images), atol=1e-4)


@pytest.mark.parametrize("name", ["relaf_net", "wavelet_csa"])
def test_every_training_gradient_equals_pytorchs(name):
    from experiments.speed.twins import Twin

    model, images = registry.build({"name": name, "width": 0.06, "depth": 1}), normal(4, 107, 107, 3).clip(-1, 1)
    variables, weights = variables_for(model, images, train=False, spread=0.2), normal(4, seed=1)

    def loss(params, images):
        return registry.training_logits(model, {**variables, "params": params}, images, jax.random.key(0))[0] @ weights

    ours = Twin(model, {**variables, "params": jax.device_get(jax.jit(jax.grad(loss))(variables["params"], images))})
    twin = Twin(model, variables).train()
    (twin(torch.tensor(images).permute(0, 3, 1, 2)) @ torch.tensor(weights)).backward()
    for path, gradient in ours.named_parameters():
        expected = twin.get_parameter(path).grad
        assert (gradient - expected).norm() <= 0.02 * expected.norm() + 1e-5, path
