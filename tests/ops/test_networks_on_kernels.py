"""Whole networks and the main job, on the interpreted kernels, against the portable form."""

import importlib.util

import jax
import numpy as np
import pytest
from helpers import TINY, flags, normal, read_csv, read_json, variables_for

from experiments.local_pod import LocalPod
from relafjax.inference.grad_cam import grad_cam
from relafjax.main import main
from relafjax.models import contract, registry
from relafjax.ops import choice


def test_training_testing_and_accumulating_on_four_devices_follow_the_portable_form(crops, tmp_path):
    settings = {
        **TINY,
        "model.name": "xception",
        "model.width": 0.125,
        "model.depth": 0,
        "model.size": 40,
        "data.train": crops,
    }
    settings |= {"train.batch_size": 32, "train.accumulate": 2, "train.steps": 3, "train.learning_rate": 1e-4}
    assert main(["--config=in_dataset", f"--workdir={tmp_path}/portable", *flags(settings)]) == 0
    arguments = ["--config=in_dataset", f"--workdir={tmp_path}/kernels", *flags({**settings, "kernels": "interpreted"})]
    statuses, (output,) = LocalPod(arguments, hosts=1, devices=4).wait()
    assert (statuses, "4 x cpu on 1 host(s), with the kernels depthwise_forward" in output) == ([0], True), output

    runs = tmp_path / "kernels", tmp_path / "portable"
    ours, theirs = (read_json(run / "history.json")["train/loss"] for run in runs)
    assert ours != theirs  # They sum in another order.
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    scores = ([float(row["score"]) for row in read_csv(next(run.glob("scores/*.csv")))] for run in runs)
    np.testing.assert_allclose(*scores, atol=1e-3)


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
