"""Which form each op takes. It is read while a function is traced, so models and their variables know nothing of it."""

import contextlib
import dataclasses
from typing import Any, NamedTuple, Self

import jax
from jax.sharding import Mesh

THREADS = 128  # that work through a strip together
SMALL_MAP = 40  # rows, up to which a map takes the tile for small maps


class Tile(NamedTuple):
    """How a kernel divides a map into strips.

    Attributes:
        rows, columns: The most in one strip.
        group: Rows that are loaded together, while the group before is worked on.
        vector: Channels that each thread holds.
        teams: Strips that share one copy of a product's weights.
    """

    rows: int
    columns: int
    group: int = 1
    vector: int = 2
    teams: int = 1

    def unit(self, channels: int) -> tuple[int, int]:
        """The images and the channels of one pixel that a strip's threads hold between them."""
        lanes = min(256, 1 << channels.bit_length() - 1)
        return THREADS * self.vector // lanes, lanes


class Launch(NamedTuple):
    """All that a kernel needs to know, apart from its arrays."""

    tile: Tile
    mesh: Mesh | None = None
    interpret: bool = False


@dataclasses.dataclass(frozen=True)
class Form:
    """By default, the portable form of every op.

    Attributes:
        tiles: Each kernel in use: its name, its tile for small maps, and its tile for large ones. None means
            that the op is faster without it.
        cudnn_attention: Whether attention is cuDNN's.
        bfloat16_products: Whether float32 operands of matrix products are rounded, which some CPUs multiply faster.
        strides_as_cells: Whether a convolution of stride 2 is padded to one of stride 1 over 2x2 cells.
        compiler_options: For XLA, in each program that holds a network.
        interpret: Runs the kernels in Pallas's interpreter, on any device.
        mesh: The devices over which batches are split by row.
    """

    tiles: tuple[tuple[str, Tile | None, Tile | None], ...] = ()
    cudnn_attention: bool = False
    bfloat16_products: bool = False
    strides_as_cells: bool = True
    compiler_options: tuple[tuple[str, str | bool], ...] = ()
    interpret: bool = False
    mesh: Mesh | None = None

    def on(self, mesh: Mesh) -> Self:
        return dataclasses.replace(self, mesh=mesh if mesh.size > 1 else None)

    def in_use(self) -> contextlib.AbstractContextManager[Any]:
        return _in_use(self)

    def launch(self, kernel: str, shape: tuple[int, ...], large: bool | None = None) -> Launch | None:
        """None if that kernel is not in use, or does not fit a map of this shape."""
        (batch, height, _, channels), devices = shape, self.mesh.size if self.mesh else 1
        tiles = {name: pair for name, *pair in self.tiles}.get(kernel, (None, None))
        tile = tiles[height > SMALL_MAP if large is None else large]
        if not tile or channels % 8 or batch % (devices * tile.unit(channels)[0]):
            return None
        return Launch(tile, self.mesh, self.interpret)


# Unlike a plain context variable, this is part of the key of JAX's caches of traced functions.
_in_use = jax.make_user_context(Form())


def current() -> Form:
    return _in_use.value
