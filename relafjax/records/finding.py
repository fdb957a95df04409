"""Finds the crops of a request among records that are finished, so that no clip is prepared twice."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from etils import epath

from relafjax.records import version1
from relafjax.records.reading import Records
from relafjax.records.request import CROPS_REVISION, Request
from relafjax.records.shards import blames_the_clip_wrongly, outcome_of
from relafjax.system import buckets, locks, storage

ORIGIN_FILE = "origin.json"  # the settings, and each clip's fingerprint
# Revision 1's crops differ only by decoder and search, and stay in use. Its records of every face are never adopted.
REVISIONS = (1, CROPS_REVISION)

log = logging.getLogger(__name__)


class Held(NamedTuple):
    """Where a clip's crops are."""

    records: Records
    clip: int


class Selection(Records):
    """A request's records, as clips of other sets of records."""

    def __init__(self, request: Request, held: list[Held]) -> None:
        donors = list(dict.fromkeys(records for records, _ in held))
        self.folder, self.split, self.version = donors[0].folder, request.split, donors[0].version
        self.outcomes = [
            dataclasses.replace(records.outcomes[index], group=clip.group)
            for clip, (records, index) in zip(request.clips, held, strict=True)
        ] + [outcome_of(clip, "missing") for clip in request.missing]

        self.shards, places = [], {}
        for records in donors:
            ends = np.cumsum([len(outcome.frames) for outcome in records.outcomes])
            places[records] = np.split(records.places + np.array([len(self.shards), 0]), ends)
            self.shards += records.shards
        self.places = np.concatenate([places[records][index] for records, index in held])


def find(request: Request) -> Iterator[Records]:
    """Each finished set of records that has this request's crops, the oldest revision first."""
    if not (request.files.absent or request.recipe.every_face) and (records := adopt(request)) is not None:
        yield records
    if (records := finished(request.folder)) is not None:
        yield records
    for revision in REVISIONS:
        if held := _held(request, revision):
            selection, donor = Selection(request, held), held[0].records
            yield donor if (donor.split, donor.outcomes) == (request.split, selection.outcomes) else selection


def whole(request: Request) -> Records | None:
    """Its records as a folder of their own, which TFDS can open."""
    return next((records for records in find(request) if not isinstance(records, Selection)), None)


def finished(folder: epath.Path) -> Records | None:
    try:
        records = Records(folder)
    except (FileNotFoundError, ValueError):
        return None
    return records if records.has_all_shards() and not any(map(blames_the_clip_wrongly, records.outcomes)) else None


def adopt(request: Request) -> Records | None:
    """Format version 1's records of these files as they lie. From now on they are known by the files' content."""
    folder = version1.folder_of(request)
    is_adopted = (folder / ORIGIN_FILE).exists
    if (records := finished(folder)) is not None and not is_adopted():
        with unless_read_only(), locks.held(folder, lambda: None, unless=is_adopted):
            if not is_adopted():
                write_origin(request, folder, revision=1)
    return records


def unadopted(request: Request) -> Iterator[Records]:
    """Format version 1's records of clips with these names. Nothing shows what the files then held."""
    listing = [(clip.key, clip.label) for clip in (*request.clips, *request.missing)]
    for folder in _folders(request):
        records = None if (folder / ORIGIN_FILE).exists() else finished(folder)
        if records is not None and [(outcome.video, outcome.label) for outcome in records.outcomes] == listing:
            yield records


def write_origin(request: Request, folder: epath.Path, revision: int) -> None:
    origin = {"revision": revision, "settings": request.settings, "clips": request.fingerprints}
    storage.write_json(folder / ORIGIN_FILE, origin, indent=None)


@contextlib.contextmanager
def unless_read_only() -> Iterator[None]:
    """Finished records may be used from a place where nothing can be written."""
    try:
        with buckets.plain_errors():
            yield
    except OSError as error:
        log.warning("These records will go on needing their source files, as nothing could be added to them: %s", error)


def _held(request: Request, revision: int) -> list[Held]:
    """Where each of the request's clips is, if they all are somewhere. Landmarks that are not asked for do no harm."""
    wanted, offers = set(request.fingerprints), []
    for folder in _folders(request):
        with contextlib.suppress(FileNotFoundError, ValueError):
            origin = storage.read_json(folder / ORIGIN_FILE)
            suits = origin["settings"] in (request.settings, request.settings | {"landmarks": True})
            if suits and origin["revision"] == revision:
                offers.append((folder, origin["clips"]))
    found: dict[str, Held] = {}
    for folder, clips in sorted(offers, key=lambda offer: (-len(wanted.intersection(offer[1])), len(offer[1]))):
        if wanted.intersection(clips) and (records := finished(folder)) is not None:
            found |= {clip: Held(records, index) for index, clip in enumerate(clips) if clip in wanted}
            wanted.difference_update(clips)
    return [] if wanted else [found[clip] for clip in request.fingerprints]


def _folders(request: Request) -> list[epath.Path]:
    return [path for path in storage.files_in(request.home, "") if "-" in path.name and not path.name.startswith(".")]
