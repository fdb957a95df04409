"""The main job: prepare what is missing, train or resume, export the best model, test it, and report."""

import dataclasses
import functools
import logging
from typing import Any

from clu import parameter_overview
from etils import epath
from ml_collections import ConfigDict

from relafjax import hosts, runtime, storage
from relafjax.data import pipeline
from relafjax.data.augment import Augmentation
from relafjax.data.clips import is_selected, sample_each_class
from relafjax.data.prepare import prepare
from relafjax.data.records import Records
from relafjax.data.runners import Runner, open_runner
from relafjax.evaluation import testing
from relafjax.evaluation.forward import Forward
from relafjax.evaluation.metrics import choose_threshold
from relafjax.evaluation.scores import Scores
from relafjax.inference import saved
from relafjax.inference.detector import sampling_for
from relafjax.models.registry import Variables
from relafjax.ops import choice
from relafjax.training import workdir as workdirs
from relafjax.training.checkpoints import Progress
from relafjax.training.loop import fit
from relafjax.training.preflight import Plan, preflight, training_labels
from relafjax.training.schedule import Schedule
from relafjax.training.step import Trainer

THRESHOLD_CLIPS = 500  # of each class

log = logging.getLogger(__name__)


def train_and_evaluate(config: ConfigDict, workdir: epath.PathLike) -> dict[str, Any]:
    """Returns what it writes to `metrics.json`. Work that is already done is not repeated."""
    runtime.cache_compiled_code()
    workdir, plan = epath.Path(workdir), preflight(config)
    config = plan.config

    with workdirs.claimed(workdir):
        hosts.on_leader(lambda: workdirs.check_resumable(workdir, config))
        with open_runner(config) as runner:
            train, val = plan.train.records("train", runner), plan.train.records("val", runner)
            data = {"train": train.content, "val": val.content}
            hosts.on_leader(lambda: workdirs.check_resumable(workdir, config, data))
            as_predicted = _validation_as_predict_sees_it(plan, val, runner)
            tests = [dataset.records("test", runner) for dataset in plan.tests]
        for records in (val, as_predicted):
            pipeline.rows_by_class(records, records.rows(plan.methods))
        hosts.on_leader(lambda: workdirs.write_config(workdir, config, data))

        kernels = choice.agree(config.kernels, runtime.compute_dtype(config.precision).name, workdir / "kernels.json")
        forward = Forward(plan.model, config.model.size, runtime.scoring_form(kernels.form, config.precision))
        best, progress = _train(plan, kernels, train, val, forward, workdir)
        weights = forward.place(best)
        model_id = saved.checksum(best)
        if not hosts.on_leader(lambda: _keep_model(workdir, model_id)):
            scores = forward.score_records(
                weights, as_predicted, as_predicted.rows(plan.methods), "Choosing a threshold"
            )
            threshold = choose_threshold(scores.video_labels, scores.video_scores)
            card = saved.Card(saved.portable_settings(config), threshold, _provenance(plan, progress), model_id)
            saved.SavedModel(card, best).save(workdir / "model")

        for dataset, records in zip(plan.tests, tests, strict=True):
            testing.score_test_set(workdir, dataset, records, forward, weights, model_id, plan.caveats())
        hosts.on_leader(lambda: storage.write_json(workdir / "history.json", progress.history, indent=None))
        return hosts.on_leader(lambda: testing.publish(workdir))


def _train(
    plan: Plan, kernels: choice.Choice, train: Records, val: Records, forward: Forward, workdir: epath.Path
) -> tuple[Variables, Progress]:
    config, classes = plan.config, pipeline.rows_by_class(train, train.rows(plan.methods), training_labels(plan.config))
    schedule = Schedule(config.train, max(map(len, classes)))
    augment = Augmentation(**config.data.augment)
    trainer = Trainer(
        plan.model, config.model.size, schedule.optimizer(), augment, plan.layout, config.seed, kernels.form
    )
    log.info(
        "Training %s (%s parameters; pretrained: %s) for %s steps, in %s on %s, with %s",
        config.model.name,
        f"{parameter_overview.count_parameters(trainer.state_shapes.params):,}",
        config.model.pretrained,
        f"{schedule.steps:,}",
        runtime.compute_dtype(config.precision),
        runtime.describe(),
        kernels,
    )
    batches_from = functools.partial(
        pipeline.training_batches,
        train,
        classes,
        config.seed,
        plan.layout.batching,
        schedule.steps,
        self_blend=augment.self_blend,
    )

    def validate(variables: Variables) -> Scores:
        return forward.score_records(forward.place(variables), val, val.rows(plan.methods), "Validating")

    return fit(trainer, schedule, plan.pretrained, batches_from, validate, workdir)


def _validation_as_predict_sees_it(plan: Plan, val: Records, runner: Runner) -> Records:
    """A threshold's false-positive rate holds only under the rule for frames and faces that it was measured with."""
    builder = plan.train.builder
    if builder.ready_made:
        return val
    recipe = dataclasses.replace(plan.train.recipe_for("val"), sampling=sampling_for(), every_face=True)
    usable = [clip for clip in builder.clips("val") if is_selected(clip.label, clip.method, plan.methods)]
    return prepare(builder, "val", recipe, sample_each_class(usable, THRESHOLD_CLIPS), runner)


def _keep_model(workdir: epath.Path, model_id: str) -> bool:
    """Whether `model/` already holds these weights. Other weights are set aside."""
    if not (workdir / "model" / saved.CARD_FILE).exists():
        return False
    if saved.Card.read(workdir / "model").checksum == model_id:
        return True
    workdirs.set_aside_outputs(workdir)
    return False


def _provenance(plan: Plan, progress: Progress) -> dict[str, Any]:
    return {
        "step": progress.best_step,
        "validation_auc": progress.best_auc,
        "dataset": plan.train.identity(),
        "caveats": plan.caveats(),
    }
