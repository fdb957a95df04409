"""The command line. Each verb imports what it needs when it runs, so that `--help` is instant."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from relafjax.errors import UserError

OVERRIDE = "--config."


def train(args: argparse.Namespace) -> None:
    from relafjax import config

    settings = config.load(args.config, args.overrides)
    workdir = args.workdir or f"runs/{Path(args.config).stem}"
    leader = _start_jax()
    from relafjax.training.run import train_and_evaluate

    train_and_evaluate(settings, workdir)
    if leader:
        print(f"Report: {workdir.rstrip('/')}/report.html")


def inspect(args: argparse.Namespace) -> None:
    from relafjax import config
    from relafjax.data import commands, datasets

    builder = datasets.open_dataset(f"{args.dataset}@{args.source}", config.defaults(), trained_on=True).builder
    print(commands.describe(builder))
    if args.output:
        commands.write_manifest(builder, args.output)


def prepare(args: argparse.Namespace) -> None:
    from relafjax import config
    from relafjax.data import commands, datasets, runners

    settings = (
        config.load(args.config, args.overrides) if args.config else config.override(config.defaults(), args.overrides)
    )
    dataset = datasets.open_dataset(f"{args.dataset}@{args.source}", settings, trained_on=True)
    with runners.open_runner(settings) as runner:
        for line in commands.prepare_splits(dataset, args.split, runner):
            print(line)


def evaluate(args: argparse.Namespace) -> None:
    leader = _start_jax()
    from etils import epath

    from relafjax.training.evaluate import evaluate

    evaluate(args.model, args.dataset, args.source, epath.Path(args.output), args.overrides, args.model_class)
    if leader:
        print(f"Report: {args.output.rstrip('/')}/report.html")


def predict(args: argparse.Namespace) -> int:
    from relafjax import runtime
    from relafjax.inference.predict import predict

    runtime.tune_for_cpu()
    all_read = predict(
        args.model,
        args.paths,
        args.frames,
        args.output,
        args.heatmaps,
        args.model_class,
        args.detector,
        args.precision,
        args.kernels,
    )
    return 0 if all_read else 1


def export(args: argparse.Namespace) -> None:
    from etils import epath

    from relafjax.inference.export import export
    from relafjax.inference.saved import SavedModel

    export(SavedModel.load(args.model, args.model_class), epath.Path(args.out), args.format)
    print(f"Exported to {args.out}")


def report(args: argparse.Namespace) -> None:
    from relafjax.evaluation.report import write_report
    from relafjax.evaluation.results import find_runs

    runs = [run for folder in args.runs for run in find_runs(folder)]
    path = args.output or (f"{args.runs[0].rstrip('/')}/report.html" if len(args.runs) == 1 else "report.html")
    if len(runs) == 1 and not args.output:
        runs[0].write_metrics()
    write_report(runs, path)
    print(f"Report: {path}")


def sweep(args: argparse.Namespace) -> None:
    from relafjax.sweeps.runner import Runner

    runner = Runner(args.sweep, args.workdir, args.seeds, args.overrides)
    if args.list:
        print(runner.listing())
    elif args.table:
        print(runner.write_tables())
    else:
        leader = _start_jax()
        runner.run(args.job)
        if leader:
            print(runner.write_tables())


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="relafjax", description="Face-forgery detection in JAX.", allow_abbrev=False)
    verbs = top.add_subparsers(dest="verb", required=True, metavar="VERB")

    def verb(
        function: Callable[..., object], summary: str, *positionals: str, overrides: bool = False
    ) -> argparse.ArgumentParser:
        epilog = f"Any setting can be changed with {OVERRIDE}KEY=VALUE." if overrides else None
        sub = verbs.add_parser(function.__name__, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        sub.set_defaults(function=function, takes_overrides=overrides)
        for positional in positionals:
            sub.add_argument(positional, metavar=positional.upper(), help=_POSITIONALS[positional])
        if "model" in positionals:
            sub.add_argument("--model_class", metavar="pkg.mod:Class", help="lets a model of your own class be opened")
        return sub

    sub = verb(train, "prepare what is missing, train or resume, test, and report", overrides=True)
    sub.add_argument("--config", required=True, help="a built-in config's name, such as demo, or a config file")
    sub.add_argument("--workdir", help="the run's folder (default: runs/CONFIG)")

    sub = verb(inspect, "count a dataset's labels, splits and gaps, without decoding", "dataset", "source")
    sub.add_argument("--output", metavar="CSV", help="also list the clips, as a manifest")

    sub = verb(prepare, "build a dataset's records of face crops", "dataset", "source", overrides=True)
    sub.add_argument("--config", help="the config whose sampling and face settings to use")
    sub.add_argument(
        "--split", action="append", choices=("train", "val", "test"), help="only this split; may be repeated"
    )

    sub = verb(evaluate, "score a model on a dataset's test split", "model", "dataset", "source", overrides=True)
    sub.add_argument("--output", required=True, metavar="DIR", help="where the scores, metrics and report go")

    sub = verb(predict, "score photos and videos", "model")
    sub.add_argument("paths", nargs="+", metavar="PATH", help="files, and folders to search")
    sub.add_argument("--output", type=Path, metavar="FILE", help="also write a .csv or .json file")
    sub.add_argument("--frames", type=int, default=32, help="frames to sample from each video (default: 32)")
    sub.add_argument("--detector", choices=("dlib", "yunet"), help="the face detector (default: the model's)")
    sub.add_argument("--precision", default="auto", help="auto (the default), float32 or bfloat16")
    sub.add_argument("--kernels", default="auto", help="auto (the default), or portable to use no GPU kernel of ours")
    sub.add_argument("--heatmaps", type=Path, metavar="DIR", help="write Grad-CAM overlays and score timelines")

    sub = verb(export, "write a model as a folder of its own", "model", "out")
    sub.add_argument("--format", choices=("orbax", "stablehlo"), default="orbax")

    sub = verb(report, "write one HTML page for one run or several")
    sub.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, or a folder of runs")
    sub.add_argument("--output", metavar="HTML", help="default: report.html, in RUN if there is only one")

    sub = verb(sweep, "run every experiment of a paper's table, and write the table", "sweep", overrides=True)
    sub.add_argument("--workdir", default="runs/sweeps", help="shared by all sweeps (default: runs/sweeps)")
    sub.add_argument("--seeds", type=int, nargs="+", default=[], metavar="SEED", help="cells become a mean over these")
    only = sub.add_mutually_exclusive_group()
    only.add_argument("--list", action="store_true", help="only list the jobs")
    only.add_argument("--job", type=int, metavar="K", help="run only job K, counted from 0")
    only.add_argument("--table", action="store_true", help="only write the table, from the runs that are done")
    return top


_POSITIONALS = {
    "model": "a run's folder, or an exported model",
    "dataset": "such as faceforensics/c23, celeb_df_v2, folder or manifest, or a builder file",
    "source": "where the dataset lies",
    "out": "a new folder",
    "sweep": "a built-in sweep's name, such as cross_dataset, or a sweep file",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    rest, overrides, words = [], {}, iter(arguments)
    for word in words:
        if word.startswith(OVERRIDE):
            key, equals, value = word.removeprefix(OVERRIDE).partition("=")
            if not equals and (value := next(words, "--")).startswith("--"):
                raise UserError(f"{word} needs a value: {word}=VALUE.")
            overrides[key] = value
        else:
            rest.append(word)
    if rest and rest[0].startswith("--") and rest[0] != "--help":
        rest.insert(0, "train")
    args = parser().parse_args(rest, argparse.Namespace(overrides=overrides))
    if overrides and not args.takes_overrides:
        raise UserError(f"relafjax {args.verb} takes no {OVERRIDE}KEY options.")
    return args


def main(arguments: Sequence[str]) -> int:
    """The exit status: 0; 1 if a file could not be read or written; 2 for a wrong call; 143 if told to stop."""
    try:
        args = parse(arguments)
        _start_logging()
        return args.function(args) or 0
    except UserError as error:
        _complain(error)
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        _complain(error)
        return 1
    except KeyboardInterrupt:
        return 130


def run() -> NoReturn:
    # After a failed read or write, which has its own message, Orbax's other transfers each report a closed loop.
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else report(event)
    sys.exit(main(sys.argv[1:]))


def _complain(error: Exception) -> None:
    from relafjax.tables import printable

    print("relafjax:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)


def _start_logging() -> None:
    from relafjax.progress import LogHandler

    log = logging.getLogger("relafjax")
    log.handlers, log.propagate = [LogHandler()], False
    log.setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs, with tracebacks, the errors that it also raises.


def _start_jax() -> bool:
    """Returns whether this host is the one that speaks."""
    from relafjax import hosts, runtime

    hosts.connect()
    runtime.tune_for_cpu()
    if not hosts.is_leader():
        logging.getLogger("relafjax").setLevel(logging.ERROR)
    return hosts.is_leader()


if __name__ == "__main__":
    run()
