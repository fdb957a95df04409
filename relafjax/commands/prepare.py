"""`relafjax prepare`: builds a dataset's records, and names each split's folder."""

import argparse

from relafjax import config as configs
from relafjax.commands import setup
from relafjax.data.clips import SPLITS


def run(args: argparse.Namespace) -> None:
    config = (
        configs.load(args.config, args.overrides)
        if args.config
        else configs.override(configs.defaults(), args.overrides)
    )
    if config.model.init_from:
        from relafjax.runs import settings  # It loads JAX, which preparing has no other use for.

        config = settings.from_parent(config, args.overrides)
    dataset = setup.catalogue(config).open(f"{args.dataset}@{args.source}", trained_on=True)
    with setup.open_runner(config) as runner:
        for split in args.split or [split for split in SPLITS if dataset.clips(split)]:
            print(f"{split}: {dataset.records(split, runner).folder}")
