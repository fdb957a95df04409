"""Where shards are built: in this machine's processes, or on Apache Beam."""

import contextlib
import functools
import importlib.util
import shlex
from collections.abc import Callable, Iterator, Sequence

from ml_collections import ConfigDict

from relafjax.data.shards import Shard, build_shard
from relafjax.errors import UserError
from relafjax.media.workers import Workers

# Builds these shards, and reports finished clips.
Runner = Callable[[Sequence[Shard], Callable[[int], object]], None]


@contextlib.contextmanager
def open_runner(config: ConfigDict) -> Iterator[Runner]:
    if not config.data.beam:
        with local_runner(config.data.workers) as runner:
            yield runner
    elif importlib.util.find_spec("apache_beam") is None:
        raise UserError('data.beam needs Apache Beam: pip install ".[beam]".')
    else:
        from relafjax.data import beam

        yield functools.partial(beam.build_shards, shlex.split(config.data.beam))


@contextlib.contextmanager
def local_runner(count: int = 0) -> Iterator[Runner]:
    def run(shards: Sequence[Shard], advance: Callable[[int], object]) -> None:
        build = functools.partial(build_shard, workers=workers, on_clip=lambda: advance(1))
        for _ in workers.map(build, shards, ahead=len(shards)):
            pass

    with Workers(count) as workers:
        yield run
