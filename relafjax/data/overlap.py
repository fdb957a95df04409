"""Benchmarks that are made from the same videos. Their files differ, so digests cannot show it."""

from collections.abc import Collection, Iterable

from relafjax.data.digests import Identity


def made_from(datasets: Iterable[Identity], footage: Collection[str]) -> list[str]:
    """The benchmarks among these that hold any of this footage."""
    return [
        identity["benchmark"]
        for identity in datasets
        if set(identity.get("footage", identity["benchmark"]).split(",")) & set(footage)
    ]
