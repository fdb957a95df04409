"""The training loop: step, log, validate, save; and carry on from a checkpoint if there is one."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath

from relafjax import hosts
from relafjax.data import pipeline
from relafjax.errors import UserError
from relafjax.evaluation import metrics
from relafjax.evaluation.scores import Scores
from relafjax.models.registry import Variables
from relafjax.progress import progress_bar
from relafjax.training.checkpoints import Checkpoints, Progress, Snapshot
from relafjax.training.curves import Curves
from relafjax.training.preemption import Preempted, stop_requests
from relafjax.training.schedule import Schedule
from relafjax.training.step import Totals, Trainer, all_finite, changing, unchanging

SAVE_SECONDS = 900  # however few steps that is

log = logging.getLogger(__name__)


def fit(
    trainer: Trainer,
    schedule: Schedule,
    pretrained: Variables,
    batches_from: Callable[[int], pipeline.Batches],
    validate: Callable[[Variables], Scores],
    workdir: epath.Path,
) -> tuple[Variables, Progress]:
    """Trains to the end of the schedule, or until validation stops improving. Returns the best variables."""
    layout, settings, shapes = trainer.layout, schedule.train, trainer.state_shapes
    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(Checkpoints(workdir / "checkpoints"))
        initial = trainer.initial_variables(pretrained)
        now = checkpoints.restore(shapes, unchanging(initial))
        if now is None:
            now = Snapshot(trainer.initial_state(initial), changing(initial), unchanging(initial), Progress())
        else:
            now.state = layout.place(now.state)
            log.info("Resuming from step %d of %d", now.progress.step, schedule.steps)
        progress = now.progress

        train_step = functools.partial(trainer.step, trainer.prepare(now.frozen))
        no_totals = layout.place(_to_host(Totals.empty()))
        batches = stack.enter_context(contextlib.closing(batches_from(progress.step)))
        curves = stack.enter_context(Curves(workdir / "tensorboard", progress.history, progress.step))
        bar = stack.enter_context(progress_bar("Training", schedule.steps, "step", progress.step))
        must_stop = stack.enter_context(stop_requests())
        totals, last_save = no_totals, time.monotonic()

        while progress.step < schedule.steps and not _out_of_patience(progress, settings.patience):
            batch = layout.place_batch(next(batches))
            if jax.default_backend() == "cpu":  # Running ahead gains nothing there, and the bar would be minutes early.
                jax.block_until_ready(totals)
            now.state, totals = train_step(now.state, totals, batch)
            step = progress.step = progress.step + 1
            bar.update()

            stopping, validating = must_stop(step), schedule.validates_at(step)
            saving = stopping or validating or step % settings.checkpoint_every == 0
            if not saving and step % settings.log_every:
                continue  # Only what follows waits for an accelerator.

            means = {name: float(value) for name, value in _to_host(totals).compute().items()}
            totals = no_totals
            saving = saving or hosts.on_leader(functools.partial(_overdue, last_save))
            if not math.isfinite(means["loss"]) or (saving and not all_finite(now.state)):
                raise _diverged(step, checkpoints.latest_step())
            curves.add(step, {f"train/{name}": value for name, value in means.items()})
            bar.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
            if validating:
                variables = layout.replicate(now.state.variables)
                curves.add(step, _keep_if_best(now, variables, validate(variables | now.frozen)))
            if saving:
                checkpoints.save(now)
                last_save = time.monotonic()
            if stopping:
                raise Preempted(f"Stopped on request, with step {step} saved. Repeat the command to resume.")

    if progress.step < schedule.steps:
        log.info("Stopped early, after %d validations without a gain", progress.validations_since_best)
    if not progress.best_step:
        raise UserError(
            f"The run is at step {progress.step}, past its last, and has never validated. Raise train.steps."
        )
    return now.best | now.frozen, progress


def _keep_if_best(now: Snapshot, variables: Variables, scores: Scores) -> dict[str, float]:
    """Frame AUC decides; between equal AUCs, the loss does."""
    progress = now.progress
    auc = float(metrics.Counts.of(scores.labels, scores.scores).metrics()["auc"])
    loss = float(-np.log(np.abs(1 - scores.labels - scores.scores).clip(1e-15)).mean())
    improved = (auc, -loss) > (progress.best_auc, -progress.best_loss)
    progress.validations_since_best = 0 if auc > progress.best_auc else progress.validations_since_best + 1
    if improved:
        now.best = _to_host(variables)
        progress.best_step, progress.best_auc, progress.best_loss = progress.step, auc, loss
    log.info("Step %d: validation AUC %.4f, loss %.4f%s", progress.step, auc, loss, " (best)" * improved)
    return {"validation/auc": auc, "validation/loss": loss}


def _to_host(tree: Any) -> Any:
    """Copies, since on a CPU a view would pin memory that the next step is to reuse."""
    return jax.tree.map(np.array, tree)


def _out_of_patience(progress: Progress, patience: int) -> bool:
    return 0 < patience <= progress.validations_since_best


def _overdue(last_save: float) -> bool:
    return time.monotonic() - last_save > SAVE_SECONDS


def _diverged(step: int, saved: int | None) -> UserError:
    kept = (
        "No checkpoint had been saved yet" if saved is None else f"The last good checkpoint, of step {saved}, is kept"
    )
    return UserError(
        f"The loss or the weights were no longer finite by step {step}. {kept}. Try a lower train.learning_rate."
    )
