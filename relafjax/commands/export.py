"""`relafjax export`."""

import argparse

from etils import epath

from relafjax.inference.export import export
from relafjax.runs.saved import SavedModel


def run(args: argparse.Namespace) -> None:
    export(SavedModel.load(args.model, args.model_class), epath.Path(args.out), args.format)
    print(f"Exported to {args.out}")
