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
from relafjax.ops import Form
from relafjax.ops.hoist import Hoisted
from relafjax.progress import progress_bar
from relafjax.threads import map_ahead

ACCELERATOR_BATCH = 128  # for each device
CPU_BATCH_PIXELS = 2**17  # a CPU is fastest when the maps stay in its cache
IN_FLIGHT = 4  # batches
COPYING_THREADS = 3  # one is slower than a card

Weights = list[jax.Array]  # a model's variables, ready to score with


def crop_logits(model: nn.Module, variables: registry.Variables, crops: jax.Array) -> jax.Array:
    """uint8 RGB [N, H, W, 3] to [N]."""
    return registry.logits(model, variables, normalise(crops))


class Forward:
    """Scores crops in batches of one fixed shape, spread over `devices` (by default, all of them)."""

    def __init__(
        self,
        model: nn.Module,
        size: int,
        form: Form,
        devices: Sequence[jax.Device] = (),
        device_batch: int = ACCELERATOR_BATCH,
    ) -> None:
        devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        mesh = Mesh(np.array(devices), "data")
        if devices[0].platform == "cpu":
            device_batch = max(1, min(32, CPU_BATCH_PIXELS // size**2))
        hosts = len({device.process_index for device in devices})
        self._batching = pipeline.Batching(device_batch * mesh.size, jax.process_index() % hosts, hosts)
        self.by_row, self.replicated = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
        self.batch = jax.ShapeDtypeStruct((self._batching.size, size, size, 3), np.uint8, sharding=self.by_row)
        self._model, self._form = model, form.on(mesh)
        self._network: Hoisted | None = None
        self.prepare = jax.jit(
            lambda variables: self._traced(variables).prepare(variables), out_shardings=self.replicated
        )
        self.logits = jax.jit(self._logits, out_shardings=self.replicated, compiler_options=dict(form.compiler_options))

    def place(self, variables: registry.Variables) -> Weights:
        """Folds the norms and casts the kernels, once for all that is then scored with them."""

        def everywhere(x: np.ndarray | jax.Array) -> jax.Array:
            return (
                x if isinstance(x, jax.Array) else jax.make_array_from_callback(x.shape, self.replicated, x.__getitem__)
            )

        return self.prepare(jax.tree.map(everywhere, variables))

    def score_crops(self, weights: Weights, crops: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
        size = self._batching.size

        def batch(start: int) -> jax.Array:
            rows = np.asarray(crops[start : start + size])
            return self._to_device(rows if len(rows) == size else np.resize(rows, self.batch.shape))

        batches = map_ahead(batch, range(0, len(crops), size), COPYING_THREADS, ahead=1)
        return np.concatenate([np.empty(0), *self._run(weights, batches)])[: len(crops)]

    def score_records(self, weights: Weights, records: Records, rows: np.ndarray, title: str) -> Scores:
        """Each of `rows`, exactly once. Every host reads its share, and gets all of the scores."""
        parts = [np.empty(0)]
        if len(rows):
            with (
                contextlib.closing(pipeline.evaluation_batches(records, rows, self._batching)) as batches,
                progress_bar(title, len(rows), "face", leave=False) as bar,
            ):
                for part in self._run(weights, (self._to_device(batch["image"]) for batch in batches)):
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

    def _traced(self, variables: registry.Variables) -> Hoisted:
        if self._network is None:
            with self._form.in_use():
                self._network = Hoisted(functools.partial(crop_logits, self._model), variables, self.batch)
        return self._network

    def _logits(self, weights: Weights, crops: jax.Array) -> jax.Array:
        assert self._network, "weights come from `place`"
        return self._network(weights, crops)

    def _to_device(self, rows: np.ndarray) -> jax.Array:
        return jax.make_array_from_process_local_data(self.by_row, rows)

    def _run(self, weights: Weights, batches: Iterable[jax.Array]) -> Iterator[np.ndarray]:
        pending: collections.deque[jax.Array] = collections.deque()
        for batch in batches:
            pending.append(self.logits(weights, batch))
            if len(pending) > IN_FLIGHT:
                yield _probabilities(pending.popleft())
        yield from map(_probabilities, pending)


def _probabilities(logits: jax.Array) -> np.ndarray:
    # In float32, every logit above 17 would tie at 1.
    values = np.asarray(logits).astype(np.float64)
    if not np.isfinite(values).all():
        raise UserError("The model's output is not finite, so it has no score. Its weights have diverged.")
    return expit(values)
