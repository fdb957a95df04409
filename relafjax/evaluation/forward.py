"""The one compiled forward pass, which validation, testing and prediction share."""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scipy.special import expit

from relafjax.data import pipeline
from relafjax.data.augment import normalise
from relafjax.data.records import Records
from relafjax.errors import UserError
from relafjax.evaluation.scores import Scores
from relafjax.models import registry
from relafjax.progress import progress_bar

ACCELERATOR_BATCH = 128  # for each device
CPU_BATCH_PIXELS = 2**17  # a CPU is fastest when the maps stay in its cache
IN_FLIGHT = 4  # batches


def crop_logits(model: nn.Module, variables: registry.Variables, crops: jax.Array) -> jax.Array:
    """uint8 RGB [N, H, W, 3] to [N]."""
    return registry.logits(model, variables, normalise(crops))


class Forward:
    """Scores crops in batches of one fixed shape, spread over `devices` (by default, all of them)."""

    def __init__(
        self, model: nn.Module, size: int, devices: Sequence[jax.Device] = (), device_batch: int = ACCELERATOR_BATCH
    ) -> None:
        devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        mesh = Mesh(np.array(devices), "data")
        if devices[0].platform == "cpu":
            device_batch = max(1, min(32, CPU_BATCH_PIXELS // size**2))
        hosts = len({device.process_index for device in devices})
        self._batching = pipeline.Batching(device_batch * mesh.size, jax.process_index() % hosts, hosts)
        self._by_row, self.replicated = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
        self._logits = jax.jit(functools.partial(crop_logits, model), out_shardings=self.replicated)

    def place(self, variables: registry.Variables) -> registry.Variables:
        """Host arrays, copied to every device."""
        return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, self.replicated, x.__getitem__), variables)

    def score_crops(self, variables: registry.Variables, crops: Sequence[np.ndarray]) -> np.ndarray:
        starts = range(0, len(crops), self._batching.size)
        batches = (
            np.stack([crops[min(start + row, len(crops) - 1)] for row in range(starts.step)]) for start in starts
        )
        return np.concatenate([np.empty(0), *self._run(variables, batches)])[: len(crops)]

    def score_records(self, variables: registry.Variables, records: Records, rows: np.ndarray, title: str) -> Scores:
        """Each of `rows`, exactly once. Every host reads its share, and gets all of the scores."""
        parts = [np.empty(0)]
        if len(rows):
            with (
                contextlib.closing(pipeline.evaluation_batches(records, rows, self._batching)) as batches,
                progress_bar(title, len(rows), "face", leave=False) as bar,
            ):
                for part in self._run(variables, (batch["image"] for batch in batches)):
                    parts.append(part)
                    bar.update(min(len(part), len(rows) - bar.n))
        clips, video_of = np.unique(records.clip_of_row[rows], return_inverse=True)
        outcomes = [records.outcomes[clip] for clip in clips]
        frames = np.array([frame for outcome in records.outcomes for frame in outcome.frames], np.int64)
        return Scores(
            [outcome.video for outcome in outcomes],
            [outcome.method for outcome in outcomes],
            np.array([outcome.label for outcome in outcomes], np.int64),
            video_of,
            frames[rows],
            np.concatenate(parts)[: len(rows)],
        )

    def _run(self, variables: registry.Variables, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        pending: collections.deque[jax.Array] = collections.deque()
        for batch in batches:
            pending.append(self._logits(variables, jax.make_array_from_process_local_data(self._by_row, batch)))
            if len(pending) > IN_FLIGHT:
                yield _probabilities(pending.popleft())
        yield from map(_probabilities, pending)


def _probabilities(logits: jax.Array) -> np.ndarray:
    # In float32, every logit above 17 would tie at 1.
    values = np.asarray(logits).astype(np.float64)
    if not np.isfinite(values).all():
        raise UserError("The model's output is not finite, so it has no score. Its weights have diverged.")
    return expit(values)
