"""`relafjax evaluate`: a saved model on any dataset's test split."""

import logging
from collections.abc import Mapping
from typing import Any

from etils import epath

from relafjax import config as configs
from relafjax import hosts, runtime
from relafjax.data import datasets
from relafjax.data.runners import open_runner
from relafjax.errors import UserError
from relafjax.evaluation import testing
from relafjax.evaluation.forward import Forward
from relafjax.evaluation.results import Run
from relafjax.inference.saved import SavedModel
from relafjax.ops import choice
from relafjax.training import workdir as workdirs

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


def evaluate(
    model: str, name: str, source: str, output: epath.Path, overrides: Mapping[str, Any], model_class: str | None = None
) -> dict[str, Any]:
    """Prepares the dataset as the model's own data was, and adds its results to `output`."""
    runtime.cache_compiled_code()
    saved = SavedModel.load(model, model_class)
    config = configs.override(saved.card.config(), {**overrides, f"sources.{datasets.source_key(name)}": source})
    if fixed := [key for key in overrides if not key.startswith(ADJUSTABLE)]:
        raise UserError(f"{fixed[0]} is fixed by the model. These can change: {', '.join(ADJUSTABLE)}")
    dataset = datasets.open_test_set(name, config, saved.card.training["dataset"])
    dataset.require("test")

    with workdirs.claimed(output):
        hosts.on_leader(lambda: _check_output(output, saved.card.checksum, name, dataset.identity()))
        with open_runner(config) as runner:
            records = dataset.records("test", runner)
        hosts.on_leader(
            lambda: None if workdirs.read_config(output) else workdirs.write_config(output, saved.card.config(), {})
        )
        kernels = choice.agree(config.kernels, runtime.compute_dtype(config.precision).name)
        log.info("Scoring on %s, with %s", runtime.describe(), kernels)
        form = runtime.scoring_form(kernels.form, config.precision)
        forward = Forward(saved.build(config.precision), config.model.size, form)
        weights, caveats = forward.place(saved.variables), saved.card.training["caveats"]
        testing.score_test_set(output, dataset, records, forward, weights, saved.card.checksum, caveats)
        return hosts.on_leader(lambda: testing.publish(output))


def _check_output(folder: epath.Path, model_id: str, name: str, identity: dict[str, str]) -> None:
    """Results may join the same model's, but never replace another model's or another dataset's."""
    workdirs.read_config(folder)
    run = Run(folder)
    if any(not result.details.get("origin", "").startswith(model_id) for result in run.results):
        raise UserError(f"{folder} holds another model's results. Choose another --output.")
    earlier = run.result(name)
    if earlier.files[0].exists() and earlier.details["identity"] != identity:
        raise UserError(f"{folder} holds results for other clips under the name {name}. Choose another --output.")
