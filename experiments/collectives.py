"""Counts what devices exchange in one training step, from the program compiled for simulated devices.

python -m experiments.collectives [--model=relaf_net] [--devices=8] [--shards 1 8]
"""

import argparse
import collections
import math
import re

import jax
import numpy as np
import optax

from relafjax import tables
from relafjax.data.augment import Augmentation
from relafjax.models import registry
from relafjax.training.mesh import Layout
from relafjax.training.step import Totals, Trainer

COLLECTIVE = re.compile(r" = (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(")
ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")


def exchanged(program: str) -> dict[str, list[int]]:
    """For each kind of collective, the bytes of each one's result."""
    sizes = collections.defaultdict(list)
    for result, kind in COLLECTIVE.findall(program):
        arrays = ARRAY.findall(result)
        sizes[kind].append(
            sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for bits, shape in arrays)
        )
    return sizes


def compiled_step(name: str, shards: int) -> str:
    count = 2 * jax.device_count()
    trainer = Trainer(registry.build({"name": name}), 299, optax.adam(2e-4), Augmentation(), Layout(count, shards), 0)
    batch = {
        "image": np.zeros((count, 299, 299, 3), np.uint8),
        "label": np.zeros(count, np.int32),
        "index": np.zeros(count, np.uint32),
    }
    shapes = trainer.state_shapes
    return trainer.compile(shapes).trace(shapes, Totals.empty(), batch).lower().compile().as_text() or ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="relaf_net")
    parser.add_argument("--devices", type=int, default=8)
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 8])
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", options.devices)
    rows: list[list[object]] = [["train.shards", "collective", "count", "under 64 KB", "MB"]]
    for shards in options.shards:
        for kind, sizes in exchanged(compiled_step(options.model, shards)).items():
            rows.append([shards, kind, len(sizes), sum(size < 2**16 for size in sizes), f"{sum(sizes) / 1e6:.1f}"])
    print(tables.align(rows))


if __name__ == "__main__":
    main()
