"""Kills runs at random moments, and checks that each then finishes with the uninterrupted run's weights and scores.

    python -m experiments.faults [--kills=30] [--seed=0] [--config.KEY=VALUE ...]

Runs alternate between one host and two. Each is killed while preparing, while training and while saving.
"""

import argparse
import itertools
import json
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from experiments.local_pod import LocalPod

SMALL_RUN = [
    "--config=demo",
    "--config.model.name=xception",
    "--config.model.size=32",
    "--config.model.width=0.03",
    "--config.model.depth=0",
    "--config.data.sampling.frames=2",
    "--config.train.steps=60",
    "--config.train.batch_size=8",
    "--config.train.min_validation_gap=15",
    "--config.train.patience=0",
    "--config.train.checkpoint_every=7",
]


def count(folder: Path, pattern: str) -> int:
    try:
        return len(list(folder.glob(pattern)))
    except FileNotFoundError:  # something was renamed under the search
        return 0


def newest_step(folder: Path) -> int:
    return max((int(path.name) for path in folder.glob("run/checkpoints/*") if path.name.isdigit()), default=0)


def moment(phase: str, folder: Path, draw: random.Random) -> tuple[Callable[[], bool], float]:
    """A sign that the phase has begun, and a random time to wait after it."""
    if phase == "preparing":
        shards = draw.randint(1, 15)
        return lambda: count(folder, "records/*/*/*/shards/*.json") >= shards, draw.uniform(0, 0.1)
    before = newest_step(folder)
    if phase == "training":
        return lambda: newest_step(folder) > before, draw.uniform(0, 0.2)
    unfinished = "run/checkpoints/*.orbax-checkpoint-tmp*"
    return lambda: newest_step(folder) > before and count(folder, unfinished) > 0, draw.uniform(0, 0.02)


def launch(folder: Path, hosts: int, arguments: Sequence[str]) -> LocalPod:
    return LocalPod(
        [*arguments, f"--workdir={folder}/run", f"--config.data.records={folder}/records"], hosts, devices=1
    )


def finish(folder: Path, hosts: int, arguments: Sequence[str]) -> tuple[str, list[bytes]]:
    statuses, outputs = launch(folder, hosts, arguments).wait()
    if any(statuses):
        raise SystemExit("A run did not finish:\n" + "\n".join(outputs))
    weights = json.loads((folder / "run/model/model.json").read_text())["checksum"]
    # The last checkpoint's checksums stand for the final weights and optimiser state, which may not be the best.
    final = json.loads((folder / f"run/checkpoints/{newest_step(folder)}/progress/metadata").read_text())["checksums"]
    return f"{weights} {final}", [path.read_bytes() for path in sorted(folder.glob("run/scores/*.csv"))]


def kill_once(folder: Path, hosts: int, arguments: Sequence[str], phase: str, draw: random.Random) -> None:
    begun, delay = moment(phase, folder, draw)
    pod, victim = launch(folder, hosts, arguments), draw.randrange(hosts)
    while pod.running() and not begun():
        time.sleep(0.002)
    time.sleep(delay)
    alive = pod.running()
    pod.processes[victim].kill()
    # A survivor has a moment to do damage, before it is ended as a scheduler would end it.
    outputs = pod.wait(timeout=1)[1]
    if not alive:
        raise SystemExit(f"The run ended before it could be killed while {phase}:\n" + "\n".join(outputs))
    half_saved = count(folder, "run/checkpoints/*.orbax-checkpoint-tmp*")
    print(
        f"  killed host {victim} of {hosts} while {phase}: step {newest_step(folder)} saved, {half_saved} half saved",
        flush=True,
    )


def run(kills: int, seed: int, arguments: Sequence[str], root: Path, host_counts: Sequence[int] = (1, 2)) -> None:
    draw, expected = random.Random(seed), {}
    for trial, hosts in enumerate(itertools.cycle(host_counts)):
        phases = ["preparing", *draw.sample(["training", "saving"], 2)][:kills]
        if not phases:
            return
        if hosts not in expected:
            expected[hosts] = finish(root / f"uninterrupted{hosts}", hosts, arguments)
        for phase in phases:
            kill_once(root / str(trial), hosts, arguments, phase, draw)
        if finish(root / str(trial), hosts, arguments) != expected[hosts]:
            raise SystemExit(f"Run {trial} finished with other weights or scores.")
        print(f"Run {trial}, on {hosts} host(s), finished with the same weights and scores, bit for bit", flush=True)
        kills -= len(phases)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options, overrides = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(options.kills, options.seed, [*SMALL_RUN, *overrides], Path(scratch))
