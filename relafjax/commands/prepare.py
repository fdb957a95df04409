"""`relafjax prepare`: builds a dataset's records, and names each split's folder."""

import argparse
import dataclasses
import logging

from relafjax import config as configs
from relafjax.commands import setup
from relafjax.data.clips import SPLITS

log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    config = (
        configs.load(args.config, args.overrides)
        if args.config
        else configs.override(configs.defaults(), args.overrides)
    )
    if config.model.init_from:
        from relafjax.runs import settings  # It loads JAX, which preparing has no other use for.

        config = settings.from_parent(config, args.overrides)
    catalogue = dataclasses.replace(setup.catalogue(config), recalls=False)
    dataset = catalogue.open(f"{args.dataset}@{args.source}", trained_on=True)
    with setup.open_runner(config) as runner:
        for split in args.split or [split for split in SPLITS if dataset.clips(split)]:
            print(f"{split}: {dataset.prepare(split, runner).folder}")
            # Training measures its threshold on val. Calibrating does too, or on all of a dataset that has no splits.
            for_threshold = args.every_face or split == "val" or not dataset.builder.has_own_splits
            if for_threshold and not dataset.builder.ready_made:
                records = dataset.records_as_predicted(split, runner)
                log.info("%s %s, every face: %s", dataset.name, split, records.summary())
