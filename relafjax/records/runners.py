"""Where shards are built: in this machine's processes, or on Apache Beam."""

import contextlib
import functools
import importlib.util
import shlex
from collections.abc import Callable, Iterator, Sequence

from relafjax.errors import UserError
from relafjax.media.workers import Workers
from relafjax.records.shards import Shard, build_shard

# Builds these shards, and reports finished clips.
Runner = Callable[[Sequence[Shard], Callable[[int], object]], None]


@contextlib.contextmanager
def open_runner(workers: int, beam_options: str) -> Iterator[Runner]:
    if not beam_options:
        with local_runner(workers) as runner:
            yield runner
    elif importlib.util.find_spec("apache_beam") is None:
        raise UserError('data.beam needs Apache Beam: pip install ".[beam]".')
    else:
        from relafjax.records import beam

        yield functools.partial(beam.build_shards, shlex.split(beam_options))


@contextlib.contextmanager
def local_runner(count: int = 0) -> Iterator[Runner]:
    def run(shards: Sequence[Shard], advance: Callable[[int], object]) -> None:
        build = functools.partial(build_shard, workers=workers, on_clip=lambda: advance(1))
        for _ in workers.map(build, shards, ahead=len(shards)):
            pass

    with Workers(count) as workers:
        yield run
