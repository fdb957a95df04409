"""The first-use trial, with the kernels interpreted and a stand-in for the card."""

import functools
import logging
import types

import jax
import pytest

from relafjax.ops import Form, choice, trial
from relafjax.ops.form import Tile
from relafjax.ops.kernels import depthwise, pooling, separable

MAPS = (2, 3, 5, 128), (2, 4, 4, 128)
OPS = {name: op._replace(maps=MAPS) for name, op in trial.OPS.items() if op.kernels}
ONE_TILE = {kernel: [[Tile(4, 3)]] * 2 for kernel in trial.CANDIDATES}


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    monkeypatch.setattr(trial, "REPEATS", 1)


def test_right_kernels_pass_and_the_fastest_tile_is_kept(monkeypatch):
    tiles = [Tile(4, 3), Tile(2, 2)]
    times = iter([2, 1, 1, 1, 2, 1])  # forward twice, then backward, on each map
    monkeypatch.setattr(trial, "_seconds", lambda run: next(times))
    candidates = {**ONE_TILE, "depthwise_forward": [tiles] * 2}
    form, failures = trial.try_ops({"depthwise": OPS["depthwise"]}, "float32", candidates, interpret=True)
    assert failures == {}
    assert form.tiles == (("depthwise_forward", tiles[1], tiles[0]), ("depthwise_backward", tiles[0], tiles[0]))


def spoil(kernel, pick):
    """One value of one result is off by a tenth of the largest."""

    def spoiled(*arguments):
        leaves, tree = jax.tree.flatten(kernel(*arguments))
        leaves[pick] = leaves[pick].at[(-1,) * leaves[pick].ndim].add(abs(leaves[pick]).max() / 10)
        return jax.tree.unflatten(tree, leaves)

    return spoiled


@pytest.mark.parametrize(
    ("op", "module", "kernel", "pick"),
    [
        ("depthwise", depthwise, "depthwise_forward", 0),
        ("depthwise", depthwise, "depthwise_backward", 2),
        ("pooling", pooling, "pool_forward", -1),
        ("pooling", pooling, "pool_backward", 0),
        ("separable", separable, "separable", 0),
    ],
)
def test_a_kernel_with_one_wrong_value_is_caught(op, module, kernel, pick, monkeypatch):
    ops = {op: OPS[op]._replace(maps=MAPS[:1])}
    monkeypatch.setattr(module, kernel, spoil(getattr(module, kernel), pick))
    form, failures = trial.try_ops(ops, "bfloat16", ONE_TILE, interpret=True)
    assert form.tiles == ()
    assert "differs from the portable form by" in failures[op]


def test_in_bfloat16_right_kernels_pass_and_one_that_cannot_compile_is_left_out():
    ops = {"separable": OPS["separable"], "attention": trial.OPS["attention"]._replace(maps=[(1, 5, 2, 8)])}
    form, failures = trial.try_ops(ops, "bfloat16", ONE_TILE, interpret=True)  # A CPU has no cuDNN.
    assert ([name for name, *_ in form.tiles], form.cudnn_attention, list(failures)) == (
        ["separable"],
        False,
        ["attention"],
    )


@pytest.fixture
def card(monkeypatch, tmp_path):
    """Records each trial's candidates. The first wins on small maps, and the last on large ones."""
    client = types.SimpleNamespace(platform_version="PJRT C API\ncuda 13000")
    device = types.SimpleNamespace(
        device_kind="A card", compute_capability="9.0", client=client, trials=[], failures={}
    )

    def try_ops(ops, dtype, candidates):
        device.trials.append(candidates)
        tiles = tuple((k, candidates[k][0][0], candidates[k][1][-1]) for op in ops.values() for k in op.kernels)
        return Form(tiles, "attention" in ops), device.failures

    monkeypatch.setenv("RELAFJAX_CACHE", str(tmp_path))
    monkeypatch.setattr(
        choice, "jax", types.SimpleNamespace(devices=lambda: [device], local_devices=lambda: [device], __version__="1")
    )
    monkeypatch.setattr(trial, "try_ops", try_ops)
    return device


def test_the_trial_runs_once_for_each_card_and_jax(card):
    choose = functools.partial(choice.choose, "auto", "bfloat16")
    first = choose()
    assert (choose(), len(card.trials)) == (first, 1)
    assert "separable, cudnn_attention (checked on this card)" in str(first)
    choice.jax.__version__ = "2"
    choose()
    card.device_kind, card.compute_capability = "Another", "8.0"
    assert ("separable" not in str(choose()), len(card.trials)) == (True, 3)

    assert choice.choose("portable", "bfloat16").form == Form()
    card.compute_capability = "7.5"
    assert (str(choose()), len(card.trials)) == (
        "the portable form (the kernels need an NVIDIA card, Ampere or newer)",
        3,
    )


def test_a_resumed_run_keeps_its_tiles_on_the_same_card_and_has_a_new_jax_check_them(card, tmp_path, monkeypatch):
    resume = functools.partial(choice.agree, "auto", "bfloat16", tmp_path / "run.json")
    first = resume()
    monkeypatch.setenv("RELAFJAX_CACHE", str(tmp_path / "another machine"))
    monkeypatch.setattr(trial, "CANDIDATES", ONE_TILE)
    assert (resume(), len(card.trials)) == (first, 1)
    choice.jax.__version__ = "2"
    assert (resume().form, len(card.trials)) == (first.form, 2)
    card.device_kind = "Another"
    assert resume().form != first.form


def test_a_failure_is_named_and_a_full_card_is_tried_again(card, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("relafjax"), "propagate", True)
    card.failures = {"pooling": "RESOURCE_EXHAUSTED: out of memory"}
    assert "pooling failed its check, so it is portable: RESOURCE_EXHAUSTED" in str(choice.choose("auto", "float32"))
    assert "pooling failed" in caplog.text
    card.failures = {}
    assert "checked on this card" in str(choice.choose("auto", "float32"))


def test_an_option_that_xla_has_dropped_is_left_out(monkeypatch):
    options = trial.COMPILER_OPTIONS
    monkeypatch.setattr(trial, "COMPILER_OPTIONS", (*options, ("xla_gpu_no_such_option", True)))
    assert trial.known_options() == options
