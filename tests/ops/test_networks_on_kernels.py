"""Whole networks and the main job, on the interpreted kernels, against the portable form."""

import importlib.util

import jax
import numpy as np
import pytest
from helpers import TINY, flags, normal, read_csv, read_json, trainer_for, variables_for

from experiments.local_pod import LocalPod
from relafjax.inference.forward import Forward
from relafjax.inference.grad_cam import grad_cam
from relafjax.main import main
from relafjax.models import contract, registry
from relafjax.ops import choice
from relafjax.system.mesh import Devices


def test_training_testing_and_accumulating_on_four_devices_follow_the_portable_form(crops, tmp_path):
    settings = {
        **TINY,
        "model.name": "xception",
        "model.width": 0.125,
        "model.depth": 0,
        "model.size": 40,
        "data.train": crops,
    }
    settings |= {
        "train.batch_size": 32,
        "train.accumulate": 2,
        "train.steps": 3,
        "precision": "float32",
        "train.learning_rate": 1e-4,
    }
    assert main(["--config=in_dataset", f"--workdir={tmp_path}/portable", *flags(settings)]) == 0
    arguments = ["--config=in_dataset", f"--workdir={tmp_path}/kernels", *flags({**settings, "kernels": "interpreted"})]
    statuses, (output,) = LocalPod(arguments, hosts=1, devices=4).wait()
    assert (statuses, "4 x cpu on 1 host(s), with the kernels depthwise_forward" in output) == ([0], True), output

    runs = tmp_path / "kernels", tmp_path / "portable"
    ours, theirs = (read_json(run / "history.json")["train/loss"] for run in runs)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    scores = ([float(row["score"]) for row in read_csv(next(run.glob("scores/*.csv")))] for run in runs)
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_the_chosen_kernels_reach_the_step_and_the_forward_pass():
    model, form = registry.build({"name": "xception", "depth": 0}), choice.choose("interpreted", "float32").form
    trainer, forward = trainer_for(model, 40, form=form, train__batch_size=8), Forward(model, 40, form, Devices())
    batch = {
        "image": np.zeros((8, 40, 40, 3), np.uint8),
        "label": np.zeros(8, np.int32),
        "index": np.zeros(8, np.uint32),
    }
    step = str(trainer.step.trace(trainer.prepared_shapes, trainer.state_shapes, trainer.no_totals(), batch).jaxpr)
    scoring = str(forward.logits.trace(forward.prepare.eval_shape(contract.shapes(model, 40)), forward.batch).jaxpr)
    assert all(f"name={name}" in step for name, *_ in form.tiles)
    assert ("name=depthwise_forward" in scoring, "name=portable" in step + scoring) == (True, False)


def test_heat_maps_and_bfloat16_scores_on_the_kernels_equal_the_portable_ones():
    model = registry.build({"name": "xception", "width": 0.5, "depth": 0}, "bfloat16")
    crops = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
    variables = variables_for(model, normal(*crops.shape), train=False, spread=0.1)
    both = jax.jit(lambda v, x: (contract.logits(model, v, x / 127.5 - 1), grad_cam(model, v, x)))
    expected = both(variables, crops)
    with choice.choose("interpreted", "bfloat16").form.in_use():
        assert "name=separable" in str(both.trace(variables, crops).jaxpr)
        found = both(variables, crops)
    assert expected[1].max() == 1
    np.testing.assert_allclose(found[0], expected[0], atol=0.01)
    np.testing.assert_allclose(found[1], expected[1], atol=0.1)


@pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda13_plugin"), reason="`make offline` installs the CUDA compiler"
)
def test_a_step_compiles_for_eight_h100s_with_no_spill_and_no_gathered_map(monkeypatch):
    from experiments.speed import cases, offline

    monkeypatch.setitem(cases.MODELS, "xception", {"name": "xception", "size": 64, "depth": 0})
    text, clean = offline.describe(cases.Case("xception", "train:4"), offline.KERNELS, 8, 1, detail=True)
    assert (clean, "mosaic_gpu" in text, "all-reduce" in text) == (True, True, True), text
    assert offline.exchanges("%a = bf16[32,9,9,8]{3,2,1,0} all-gather(%b)", 32)[0].holds_a_map
