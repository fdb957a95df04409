"""Keeps to one person through a clip, by where faces are and when they are seen together."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from relafjax.media.detect import Face


class Sighting(NamedTuple):
    frame: int
    face: Face
    forged: float = 0.0  # the share of its box that a forgery mask covers


def main_person(sightings: Sequence[Sighting]) -> list[int]:
    """The indices of one person's sightings, at most one a frame. `sightings` are in order of frame.

    That person is the one under the mask or, without one, the one with the most face area over the clip. A track
    that is on screen only before or after theirs, at a like size, is taken to be them after a move or a cut.
    """

    def prominence(track: list[int]) -> tuple[float, float]:
        return sum(sightings[i].forged for i in track), sum(sightings[i].face.side ** 2 for i in track)

    def side(track: list[int]) -> float:
        return statistics.median(sightings[i].face.side for i in track)

    def overlap(one: list[int], other: list[int]) -> bool:
        start = max(sightings[one[0]].frame, sightings[other[0]].frame)
        return start <= min(sightings[one[-1]].frame, sightings[other[-1]].frame)

    chosen: list[list[int]] = []
    for track in sorted(_link(sightings), key=prominence, reverse=True):
        if not chosen or (side(track) >= side(chosen[0]) / 2 and not any(overlap(track, other) for other in chosen)):
            chosen.append(track)
    return sorted(index for track in chosen for index in track)


def _link(sightings: Sequence[Sighting]) -> list[list[int]]:
    """Joins each face to the nearest earlier one of about its place and size."""
    tracks: list[list[int]] = []
    for index, (frame, face, _) in enumerate(sightings):
        candidates = [
            (face.distance(last.face), track)
            for track in tracks
            if (last := sightings[track[-1]]).frame < frame and 0.5 < face.side / last.face.side < 2
        ]
        distance, nearest = min(candidates, default=(1.0, []))
        if distance < 1:
            nearest.append(index)
        else:
            tracks.append([index])
    return tracks
