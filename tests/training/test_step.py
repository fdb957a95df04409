import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from helpers import TOY, assert_trees_close
from own_models import Linear

from relafjax import config as configs
from relafjax.data.augment import Augmentation
from relafjax.errors import UserError
from relafjax.models import registry, relaf_net, wavelet_csa
from relafjax.training.mesh import Layout
from relafjax.training.schedule import Schedule
from relafjax.training.step import Totals, Trainer, unchanging

VARIANTS = [("relaf_net", v) for v in relaf_net.VARIANTS] + [("wavelet_csa", v) for v in wavelet_csa.VARIANTS]


def batch_of(count, size):
    images = np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)
    return {"image": images, "label": np.arange(count, dtype=np.int32) % 2, "index": np.arange(count, dtype=np.uint32)}


def advance(trainer, batch, steps=1):
    layout, variables = trainer.layout, trainer.initial_variables({})
    state, totals = trainer.initial_state(variables), layout.place(jax.device_get(Totals.empty()))
    for _ in range(steps):
        state, totals = trainer.step(trainer.prepare(unchanging(variables)), state, totals, layout.place_batch(batch))
    return jax.device_get((state, totals.compute()))


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_every_parameter_of_every_variant_gets_a_gradient(name, variant):
    config = configs.load("in_dataset", {**TOY, "model.name": name, "model.variant": variant})
    size = 168 if variant == "d" else 96  # On a last map of one position, batch norm would cancel some biases.
    # Without decay, Adam's first moment holds gradients alone.
    optimizer = Schedule(configs.override(config, {"train.weight_decay": 0}).train, 8).optimizer()
    trainer = Trainer(registry.build(config.model.to_dict()), size, optimizer, Augmentation(), Layout(8), 0)
    state, metrics = advance(trainer, batch_of(8, size), steps=2)  # ReLAM's output projections start at zero.
    assert np.isfinite(metrics["loss"])
    moments = jax.tree.leaves_with_path(optax.tree.get(state.optimizer, "mu"))
    assert [jax.tree_util.keystr(path) for path, moment in moments if not np.abs(moment).max() > 1e-9] == []


def test_a_step_on_four_devices_equals_the_step_on_one():
    subprocess.run([sys.executable, __file__], check=True)


def compare_meshes():
    jax.config.update("jax_num_cpu_devices", 4)
    model = registry.build({"name": "relaf_net", "width": 0.06, "depth": 0})
    layouts = Layout(8, devices=jax.devices()[:1]), Layout(8, shards=2)
    # Plain SGD shows the gradient itself, where Adam would magnify the rounding of a small one.
    one, four = (
        advance(Trainer(model, 48, optax.sgd(0.01), Augmentation(), layout, 0), batch_of(8, 48)) for layout in layouts
    )
    assert_trees_close(four, one, 1e-4)


def test_accumulating_gives_the_whole_batchs_gradient():
    whole, parts = (
        advance(Trainer(Linear(), 8, optax.sgd(0.1), Augmentation(), Layout(12, accumulate=count), 0), batch_of(12, 8))
        for count in (1, 3)
    )
    assert_trees_close(parts, whole, 1e-5)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("name", ["xception", "relaf_net", "wavelet_csa"])
def test_the_step_lowers_for_accelerators_with_their_own_ops(name, platform):
    model = registry.build({"name": name, "depth": 1}, "bfloat16")
    trainer = Trainer(model, 299, optax.adam(1e-3), Augmentation(), Layout(2), 0)
    shapes = trainer.state_shapes
    text = (
        trainer.step.trace([], shapes, Totals.empty(), batch_of(2, 299)).lower(lowering_platforms=(platform,)).as_text()
    )
    assert "feature_group_count = 728" in text
    assert "tf.aliasing_output" in text  # the state is donated


def test_a_batch_that_does_not_fit_is_told_one_that_does():
    with pytest.raises(UserError, match=r"train\.batch_size=36"):
        Layout(32, accumulate=3)
    with pytest.raises(UserError, match="does not divide"):
        Layout(32, shards=2)


def test_the_papers_schedule():
    schedule = Schedule(configs.defaults().train, larger_class=144_000)
    assert schedule.steps == 50 * 9000
    rates = [schedule.learning_rate()(step) for step in (0, 44_999, 45_000, 449_999)]
    np.testing.assert_allclose(rates, [2e-4, 2e-4, 1e-4, 2e-4 / 2**9], rtol=1e-5)
    assert [step for step in range(1, 20_000) if schedule.validates_at(step)] == [9000, 18_000]


def test_a_set_number_of_steps_scales_the_schedule():
    schedule = Schedule(configs.load("in_dataset", {"train.steps": 350}).train, larger_class=144_000)
    np.testing.assert_allclose([schedule.learning_rate()(step) for step in (34, 35)], [2e-4, 1e-4], rtol=1e-5)
    assert [step for step in range(1, 351) if schedule.validates_at(step)] == [117, 234, 350]


def test_weight_decay_is_coupled_as_in_pytorch():
    train = configs.load("in_dataset", {"train.weight_decay": 0.5, "train.learning_rate": 0.1}).train
    optimizer, weight = Schedule(train, 99).optimizer(), np.float32(2)
    # The gradient becomes -0.5 + 0.5 * 2 > 0, and Adam's first step is the rate against its sign.
    assert optimizer.update(np.float32(-0.5), optimizer.init(weight), weight)[0] == pytest.approx(-0.1, rel=1e-4)


if __name__ == "__main__":
    compare_meshes()
