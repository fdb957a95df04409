"""Tries each kernel on this card: is it right, and which of its tiles is fastest?"""

import concurrent.futures
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from relafjax.errors import first_line
from relafjax.ops import pooling
from relafjax.ops.attention import attention
from relafjax.ops.depthwise import depthwise
from relafjax.ops.form import Form, Tile
from relafjax.ops.maps import Normed
from relafjax.ops.separable import Separable

Shape = tuple[int, ...]
Candidates = Mapping[str, Sequence[Sequence[Tile | None]]]  # for each kernel, on small maps and on large ones

CANDIDATES: Candidates = {
    "depthwise_forward": ((Tile(19, 5, 3), Tile(10, 5, 2)), (Tile(37, 5, 3), Tile(21, 7, 1))),
    "depthwise_backward": ((Tile(19, 5, 1), Tile(19, 4, 2)), (Tile(37, 5, 1), Tile(37, 3, 3))),
    "pool_forward": ((Tile(10, 2, 1, 4), Tile(10, 4)),) * 2,
    "pool_backward": ((Tile(10, 2, 1, 4), Tile(10, 4)),) * 2,
    # None is the same work in stages, which must be beaten.
    "separable": ((Tile(38, 7, 1, teams=2), None), (Tile(38, 8, 2, teams=2), Tile(38, 8, 1), None)),
}
MAPS = (32, 19, 19, 728), (16, 148, 148, 128)  # an odd side and an even one, since they pool differently
TOLERANCE = {"float32": 1e-3, "bfloat16": 2e-2}  # of an array's largest value, in any of its values
REPEATS = 8  # in one program, so that starting it takes less time than running it
COMPILER_OPTIONS = (("xla_gpu_enable_triton_gemm", False),)

_CARD = threading.Lock()  # Programs compile side by side, but run one at a time, so that a small card holds them.


class Op(NamedTuple):
    """An op to try.

    Attributes:
        shapes: Of `function`'s arguments, given a map's. Those of four axes are in the compute type.
        forward, backward: Its kernels' names.
    """

    function: Callable[..., Any]
    shapes: Callable[[Shape], list[Shape]]
    forward: str = ""
    backward: str = ""
    maps: Sequence[Shape] = MAPS

    @property
    def kernels(self) -> list[str]:
        return [kernel for kernel in (self.forward, self.backward) if kernel]


def _depthwise(x: jax.Array, scale: jax.Array, shift: jax.Array, taps: jax.Array) -> jax.Array:
    return depthwise(Normed(x, scale, shift, relu=True), taps)


def _depthwise_shapes(shape: Shape) -> list[Shape]:
    return [shape, shape[-1:], shape[-1:], (3, 3, shape[-1])]


def _pool(x: jax.Array, gain: jax.Array) -> Any:
    return pooling.pool_and_sums(x, jnp.where(gain < 0, -1.0, 1.0)), pooling.max_pool(x)


def _separable(x: jax.Array, scale: jax.Array, shift: jax.Array, taps: jax.Array, kernel: jax.Array) -> Any:
    layer = Separable.of(Normed(x, scale, shift, relu=True), taps, kernel)
    (y, sums), pull = jax.vjp(lambda kernel: layer.replace(kernel=kernel).with_sums(), kernel)
    of_kernel = pull((y, jax.tree.map(jnp.zeros_like, sums)))  # which rests on the depthwise map that was saved
    return y, sums, of_kernel, layer.replace(pool=True).value()


OPS = {
    "depthwise": Op(_depthwise, _depthwise_shapes, "depthwise_forward", "depthwise_backward"),
    "pooling": Op(_pool, lambda shape: [shape, shape[-1:]], "pool_forward", "pool_backward"),
    "separable": Op(
        _separable,
        lambda shape: [*_depthwise_shapes(shape), (shape[-1],) * 2],
        "separable",
        maps=((16, 75, 75, 256), MAPS[1]),
    ),
    "attention": Op(lambda q, k, v: attention(q / 4, k, v), lambda shape: [shape] * 3, maps=((4, 257, 6, 64),)),
}


def ops_for(dtype: str, capability: float) -> dict[str, Op]:
    """Those that a card of Ampere's compute capability or higher can run in this type."""
    unsuited = {"separable": dtype != "bfloat16" or capability != 9, "attention": dtype != "bfloat16"}
    return {name: op for name, op in OPS.items() if not unsuited.get(name)}


def untried(ops: Mapping[str, Op], candidates: Candidates = CANDIDATES) -> Form:
    """With the first tiles of each kernel."""
    return Form(tuple((k, candidates[k][0][0], candidates[k][1][0]) for op in ops.values() for k in op.kernels))


def try_ops(
    ops: Mapping[str, Op], dtype: str, candidates: Candidates = CANDIDATES, interpret: bool = False
) -> tuple[Form, dict[str, str]]:
    """The fastest form of those ops that prove right with all of their tiles, and why each of the others failed."""
    draw = functools.cache(functools.partial(_draw, dtype))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        entries = {
            name: [
                entry
                for size in range(len(op.maps))
                for backward in (False, True)
                for entry in _enter(op, size, backward, draw, candidates, interpret, threads)
            ]
            for name, op in ops.items()
        }

    tiles, failures = [], {}
    for name, op in ops.items():
        try:
            times = {key: _seconds(run.result()) for key, run in entries[name]}
        except Exception as error:  # The compilers and the driver raise many kinds.
            failures[name] = first_line(error)
            continue
        for kernel in op.kernels:
            small, large = (min(candidates[kernel][s], key=lambda t: times[kernel, s, t]) for s in (0, 1))
            tiles.append((kernel, small, large))
    return Form(tuple(tiles), "attention" in ops.keys() - failures.keys(), interpret=interpret), failures


def known_options() -> tuple[tuple[str, str | bool], ...]:
    """Those of `COMPILER_OPTIONS` that this XLA has: they come and go between versions."""
    known = []
    for name, value in COMPILER_OPTIONS:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(jnp.negative, compiler_options={name: value}).lower(0.0).compile()
            known.append((name, value))
    return tuple(known)


def _enter(
    op: Op,
    size: int,
    backward: bool,
    draw: Callable[[Shape, int], jax.Array],
    candidates: Candidates,
    interpret: bool,
    threads: concurrent.futures.Executor,
) -> list[tuple[Any, concurrent.futures.Future[Callable[[], Any]]]]:
    """Starts to compile and check each tile of one kernel on one map."""
    kernel = op.backward if backward else op.forward
    if op.kernels and not kernel:
        return []
    inputs = [draw(shape, seed) for seed, shape in enumerate(op.shapes(op.maps[size]))]
    cotangent = jax.tree.map(lambda y: draw(y.shape, 9), jax.eval_shape(op.function, *inputs)) if backward else None

    def compute(form: Form, cotangent: Any, *inputs: jax.Array) -> Any:
        with form.in_use():
            return jax.vjp(op.function, *inputs)[1](cotangent) if backward else op.function(*inputs)

    def portable() -> Any:
        with jax.default_matmul_precision("highest"):
            run = _compiled(functools.partial(compute, Form()), cotangent, *inputs)
        with _CARD:
            return jax.block_until_ready(run())

    def check(tile: Tile | None) -> Callable[[], Any]:
        chosen = {name: tiles[size][0] for name, tiles in candidates.items()} | ({kernel: tile} if kernel else {})
        form = Form(tuple((name, tile, tile) for name, tile in chosen.items()), not kernel, interpret=interpret)
        # Given as separate arguments, the repeats cannot be merged.
        arguments = cotangent, inputs[0], [inputs[1]] * REPEATS, *inputs[2:]
        run = _compiled(lambda g, x, seconds, *rest: [compute(form, g, x, s, *rest) for s in seconds], *arguments)
        wanted = expected.result()
        compare = _largest_error.lower(wanted, wanted).compile()
        with _CARD:
            error = float(compare(run()[0], wanted))
        if not error <= TOLERANCE[inputs[0].dtype.name]:
            raise ArithmeticError(f"it differs from the portable form by {error:.1%}")
        return run

    expected = threads.submit(portable)
    return [((kernel, size, t), threads.submit(check, t)) for t in (candidates[kernel][size] if kernel else [None])]


def _compiled(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    return functools.partial(jax.jit(function).lower(*arguments).compile(), *arguments)


def _draw(dtype: str, shape: Shape, seed: int) -> jax.Array:
    """Multiples of 1/16: they often tie, and no rounding can put a ReLU's input on the other side of zero."""
    values = (np.arange(-32, 32) / 16).astype(jnp.dtype(dtype if len(shape) == 4 else "float32"))
    return jax.device_put(values[np.random.default_rng(seed).integers(len(values), size=shape, dtype=np.uint8)])


@jax.jit
def _largest_error(found: Any, expected: Any) -> jax.Array:
    def error(a: jax.Array, b: jax.Array) -> jax.Array:
        difference = jnp.nan_to_num(jnp.abs(a.astype(jnp.float32) - b.astype(jnp.float32)), nan=jnp.inf)
        return difference.max() / jnp.maximum(jnp.abs(b).max(), 1e-9)

    return jnp.stack(jax.tree.leaves(jax.tree.map(error, found, expected))).max()


def _seconds(run: Callable[[], Any]) -> float:
    def once() -> float:
        start = time.perf_counter()
        jax.block_until_ready(run())
        return time.perf_counter() - start

    return min(once() for _ in range(7))
