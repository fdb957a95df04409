"""`relafjax sweep`: runs the jobs that are not done, and writes the table."""

import argparse
import logging

from relafjax import config as configs
from relafjax.commands import setup
from relafjax.commands.preflight import files_used
from relafjax.commands.train import train_and_evaluate
from relafjax.data.digests import Seen
from relafjax.errors import Problems, UserError
from relafjax.runs import saved, settings
from relafjax.sweeps.jobs import Job
from relafjax.sweeps.sweep import Sweep
from relafjax.system import hosts, runtime, storage
from relafjax.system.preemption import Preempted

log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    is_leader = args.list or args.table or runtime.start()
    sweep = Sweep(args.sweep, args.workdir, args.seeds, args.overrides)
    if not (args.list or args.table):
        run_jobs(sweep, args.job)
    if is_leader:
        print(sweep.listing() if args.list else sweep.write_tables())


def run_jobs(sweep: Sweep, only: int | None = None) -> None:
    """Jobs and test sets whose data is not there are named at the start, and left out."""
    jobs = sweep.jobs
    if only is not None and not 0 <= only < len(jobs):
        raise UserError(f"There is no job {only}: this sweep's are 0 to {len(jobs) - 1}.")
    log.info("%s", sweep.listing())
    absent = Problems()
    ready = [(job, digests) for job in (jobs if only is None else [jobs[only]]) if (digests := _available(job, absent))]
    if not ready:
        absent.raise_any()
    for message in absent.messages:
        log.warning("Left out: %s", message)

    failed = Problems()
    for job, digests in ready:
        with failed.check(unless=Preempted):
            if digests.items() <= hosts.on_leader(job.tested).items():
                config = settings.resolve(job.config, job.folder.begun().get("model"))
                job.folder.check_resumable(config, saved.fingerprint_of(config, train=True))  # Its class may be edited.
                continue
            log.info("Running %s", job.folder)
            train_and_evaluate(configs.override(job.config, {"data.test": ",".join(digests)}), job.folder.path)
            job.mark_tested(digests)
    if failed.messages:
        hosts.on_leader(sweep.write_tables)
        failed.raise_any()


def _available(job: Job, absent: Problems) -> dict[str, str]:
    """For each of the job's test sets that is there, a digest of the files to train and test on."""
    digests = {}
    with absent.check():
        catalogue, parent = setup.catalogue(job.config, job.folder.begun()), job.config.model.init_from
        train = catalogue.open(job.config.data.train, trained_on=True)
        train.require("train")
        keys, seen = [train.key("train"), train.key("val")], Seen()
        if parent:
            seen = saved.Card.read(saved.find_folder(parent)).seen(saved.find_folder(parent))
        seen = seen.including(train.identity(), files_used(train, configs.comma_separated(job.config.data.methods)))
        for name in job.tests:
            with absent.check():
                test = catalogue.open_test_set(name, seen)
                test.require("test")
                digests[name] = storage.digest([*keys, test.key("test")])
    return digests
