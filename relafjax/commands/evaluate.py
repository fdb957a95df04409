"""`relafjax evaluate`: a saved model on any dataset's test split."""

import argparse
import logging
from collections.abc import Mapping
from typing import Any

from relafjax import config as configs
from relafjax.commands import setup
from relafjax.data.datasets import Dataset
from relafjax.data.names import DatasetName
from relafjax.errors import UserError
from relafjax.evaluation import testing
from relafjax.evaluation.results import Run
from relafjax.inference.forward import Forward
from relafjax.ops import choice
from relafjax.runs.folder import RunFolder
from relafjax.runs.saved import SavedModel
from relafjax.system import runtime
from relafjax.system.hosts import leader_only
from relafjax.system.mesh import Devices

ADJUSTABLE = (
    "precision",
    "kernels",
    "data.faces.",
    "data.sampling.",
    "data.test_subsets",
    "data.records",
    "data.workers",
    "data.beam",
)

log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    is_leader, folder = runtime.start(), RunFolder(args.output)
    evaluate(SavedModel.load(args.model, args.model_class), args.dataset, args.source, folder, args.overrides)
    if is_leader:
        print(f"Report: {folder.report}")


def evaluate(
    saved: SavedModel, name: str, source: str, folder: RunFolder, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Prepares the dataset as the model's own data was, and adds its results to `folder`."""
    runtime.cache_compiled_code()
    card = saved.card
    config = configs.override(card.config(), {**overrides, f"sources.{DatasetName.parse(name).source_key}": source})
    if fixed := [key for key in overrides if not key.startswith(ADJUSTABLE)]:
        raise UserError(f"{fixed[0]} is fixed by the model. These can change: {', '.join(ADJUSTABLE)}")
    dataset = setup.catalogue(config).open_test_set(name, card.datasets)
    dataset.require("test")

    with folder.claimed():
        _check_output(folder, card.checksum, dataset)
        with setup.open_runner(config) as runner:
            records = dataset.records("test", runner)
        folder.write_record(card.config(), {}, replace=False)
        kernels = choice.agree(config.kernels, runtime.compute_dtype(config.precision).name)
        log.info("Scoring on %s, with %s", runtime.describe(), kernels)
        forward = Forward(
            saved.build(config.precision), config.model.size, kernels.for_scoring(config.precision), Devices()
        )
        weights = forward.place(saved.variables)
        testing.score_test_set(folder, dataset, records, forward, weights, card.checksum, card.training["caveats"])
        return testing.publish(folder)


@leader_only
def _check_output(folder: RunFolder, model_id: str, dataset: Dataset) -> None:
    """Results may join the same model's, but never replace another model's or another dataset's."""
    folder.record()
    run = Run(folder)
    if any(not result.details.get("origin", "").startswith(model_id) for result in run.results):
        raise UserError(f"{folder} holds another model's results. Choose another --output.")
    earlier = run.result(dataset.name)
    if earlier.files.scores.exists() and earlier.details["identity"] != dataset.identity():
        raise UserError(
            f"{folder} holds results for other clips under the name {dataset.name}. Choose another --output."
        )
