"""Runs by what shaped them. Those that differ only in seed are one recipe."""

from collections.abc import Sequence

from relafjax.evaluation.results import Run


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """The keys, but for the seed, on which these runs' models do not all agree."""
    known = [run.settings for run in runs if run.settings]
    keys = dict.fromkeys(key for settings in known for key in settings if key != "seed")
    return [key for key in keys if any(settings.get(key) != known[0].get(key) for settings in known)]
