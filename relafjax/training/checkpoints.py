"""Orbax checkpoints, written in the background. One holds all that resuming needs, and restores on any mesh."""

import contextlib
import dataclasses
import functools
import logging
import uuid
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from relafjax import hosts, storage
from relafjax.errors import UserError, first_line
from relafjax.models.registry import Variables
from relafjax.training.step import State

FORMAT_VERSION = 2
KEPT = 2

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Progress:
    """What the loop knows beyond the `State`."""

    step: int = 0
    best_step: int = 0
    best_auc: float = -1.0
    best_loss: float = 0.0
    validations_since_best: int = 0
    history: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Snapshot:
    state: State
    best: Variables  # on the host
    frozen: Variables  # on the host. Only their checksums are saved, since a run can fetch or draw them again
    progress: Progress


class Checkpoints:
    """Every host makes every call."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = storage.absolute(folder)
        options = ocp.CheckpointManagerOptions(max_to_keep=KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._saving():
            self._manager.close()

    def latest_step(self) -> int | None:
        with self._saving():
            self._manager.wait_until_finished()
        return self._manager.latest_step()

    def save(self, snapshot: Snapshot) -> None:
        arrays = {"state": snapshot.state, "best": snapshot.best}
        facts = {
            "format_version": FORMAT_VERSION,
            "checksums": _checksums(arrays),
            "frozen": _checksums(snapshot.frozen),
            **dataclasses.asdict(snapshot.progress),
        }
        items = ocp.args.Composite(arrays=ocp.args.StandardSave(arrays), progress=ocp.args.JsonSave(facts))
        with self._saving():
            self._manager.save(snapshot.progress.step, args=items, force=True)

    def restore(self, shapes: State, frozen: Variables) -> Snapshot | None:
        """The newest checkpoint that is whole, as host arrays. Newer ones are set aside."""
        damaged = {}
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                snapshot = self._read(step, shapes, frozen)
            except (UserError, MemoryError):
                raise
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                damaged[step] = first_line(error)
                continue
            for newer, cause in damaged.items():
                place = hosts.on_leader(functools.partial(self._set_aside, newer))
                log.warning("The checkpoint of step %d is damaged (%s). It is now in %s.", newer, cause, place)
            self._manager.reload()
            return snapshot
        if damaged:
            causes = "; ".join(f"step {step}: {cause}" for step, cause in damaged.items())
            raise UserError(
                f"No checkpoint in {self._folder} can be read ({causes}). Move that folder away to start afresh."
            )
        return None

    def _read(self, step: int, shapes: State, frozen: Variables) -> Snapshot:
        # Each host reads all of it, so that all of them meet the same damage.
        facts = storage.read_json(self._folder / str(step) / "progress" / "metadata")
        if (version := facts.pop("format_version")) > FORMAT_VERSION:
            raise UserError(f"{self._folder} was written by a newer relafjax. Upgrade to resume it.")
        state = shapes.replace(others=shapes.others | frozen) if version == 1 else shapes  # which held frozen weights
        target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), {"state": state, "best": shapes.variables})
        with ocp.StandardCheckpointer() as checkpointer:
            arrays = checkpointer.restore(self._folder / str(step) / "arrays", target)
        if facts.pop("checksums") != _checksums(arrays):
            raise ValueError("its checksums differ")
        if version == 1:
            frozen = {name: arrays["state"].others.pop(name) for name in frozen}
        elif facts.pop("frozen") != _checksums(frozen):
            raise UserError(
                f"The frozen weights are not those that {self._folder} was trained with: the pretrained files have "
                "changed. Put the earlier ones back to resume it, or choose another --workdir."
            )
        return Snapshot(arrays["state"], arrays["best"], frozen, Progress(**facts))

    def _set_aside(self, step: int) -> str:
        place = self._folder.parent / "damaged" / f"{step}-{uuid.uuid4().hex[:6]}"
        storage.move(self._folder / str(step), place)
        return str(place)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UserError(
                f"A checkpoint could not be written to {self._folder} ({first_line(error)}). Earlier ones are kept: "
                "make room if the disk is full, and repeat the command to resume."
            ) from error


def _checksums(tree: Any) -> list[int]:
    """Each array's bits, summed with wrap-around, which gives the same on any mesh and on the host."""
    leaves = jax.tree.leaves(tree)
    on_device = iter(jax.device_get(_device_sums([leaf for leaf in leaves if isinstance(leaf, jax.Array)])))
    return [int(next(on_device) if isinstance(leaf, jax.Array) else _sum_bits(leaf)) for leaf in leaves]


def _sum_bits(x: Any) -> Any:
    return x.view(f"uint{8 * x.dtype.itemsize}").sum(dtype=jnp.uint32)


_device_sums = jax.jit(functools.partial(jax.tree.map, _sum_bits))
