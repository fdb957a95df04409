"""How a batch and the training state are laid out over the devices."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from relafjax.data.pipeline import Batching
from relafjax.errors import UserError

SMALLEST_SHARDED = 4096  # values; a smaller array costs more to gather than to copy


class Layout:
    """A mesh of (`data`, `shard`) axes. Batches are split over both; weights and optimiser state over `shard`."""

    def __init__(self, batch_size: int, shards: int = 1, accumulate: int = 1, devices: list[Any] | None = None) -> None:
        devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        if len(devices) % shards:
            raise UserError(f"train.shards is {shards}, which does not divide the {len(devices)} device(s).")
        # Each part of an accumulated batch takes whole real and fake pairs.
        unit = len(devices) if accumulate == 1 else accumulate * math.lcm(2, len(devices))
        if batch_size % unit:
            parts = f" in {accumulate} parts" if accumulate > 1 else ""
            raise UserError(
                f"A batch of {batch_size} cannot be spread over {len(devices)} device(s){parts}. "
                f"Use a multiple of {unit}, such as --config.train.batch_size={unit * math.ceil(batch_size / unit)}."
            )
        self.mesh = Mesh(np.array(devices).reshape(-1, shards), ("data", "shard"))
        self.by_row = NamedSharding(self.mesh, PartitionSpec(self.mesh.axis_names))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.batching = Batching(batch_size, jax.process_index(), jax.process_count())
        self.accumulate = accumulate
        self._replicate = jax.jit(lambda tree: tree, out_shardings=self.replicated)

    def shardings(self, tree: Any) -> Any:
        """Splits each large array along its last axis that `shard` divides."""

        def sharding(leaf: Any) -> NamedSharding:
            shards = self.mesh.shape["shard"]
            axes = [axis for axis, length in enumerate(leaf.shape) if length % shards == 0]
            if shards == 1 or leaf.size < SMALLEST_SHARDED or not axes:
                return self.replicated
            return NamedSharding(self.mesh, PartitionSpec(*[None] * axes[-1], "shard"))

        return jax.tree.map(sharding, tree)

    def place(self, tree: Any) -> Any:
        """Host arrays that every host has, onto the devices."""

        def put(x: np.ndarray, sharding: NamedSharding) -> jax.Array:
            return jax.make_array_from_callback(x.shape, sharding, lambda index: np.array(x[index]))

        return jax.tree.map(put, tree, self.shardings(tree))

    def place_batch(self, batch: dict[str, np.ndarray]) -> dict[str, jax.Array]:
        """This host's rows, as part of the global batch."""
        return jax.make_array_from_process_local_data(self.by_row, batch)

    def replicate(self, tree: Any) -> Any:
        return tree if self.mesh.shape["shard"] == 1 else self._replicate(tree)
