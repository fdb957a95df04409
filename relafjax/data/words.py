"""What the words in a file's or a folder's name say about it."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from relafjax.data.clips import FAKE, REAL, SPLIT_NAMES

LABEL_WORDS = {"real": REAL, "reals": REAL, "fake": FAKE, "fakes": FAKE}
# These also name datasets and methods, so they are read as labels only where the plain ones are not enough.
OTHER_LABEL_WORDS = dict.fromkeys(("original", "originals", "authentic", "genuine", "pristine"), REAL) | dict.fromkeys(
    ("deepfake", "deepfakes", "forged", "manipulated", "synthetic", "generated"), FAKE
)
FILLERS = frozenset(
    f"{word}{ending}"
    for word in ("frame", "face", "image", "img", "photo", "video", "crop", "set", "data", "dataset")
    for ending in ("", "s")
)

_WORD = re.compile(r"[0-9a-f]{12,}|\d+|[^\W\d_]+")  # A long run of hexadecimal digits is one random name.


class Meaning(NamedTuple):
    label: int | None = None
    split: str = ""


def words(name: str) -> list[str]:
    """`Vid12_frame003` has `vid`, `12`, `frame` and `003`."""
    return _WORD.findall(name.lower())


def telling(parts: list[str]) -> tuple[str, ...]:
    """Those words that can tell one source from another."""
    return tuple(word for word in parts if word not in FILLERS and word not in LABEL_WORDS)


@functools.lru_cache(2**12)
def meaning(folder: str, loosely: bool = False) -> Meaning:
    """Of a name such as `0_real`, `training_fake` or `RealVideos`. One with any other word in it means nothing."""
    known: Mapping[str, int] = LABEL_WORDS | OTHER_LABEL_WORDS if loosely else LABEL_WORDS
    parts = [word for word in words(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", folder)) if word not in FILLERS]
    if len(parts) > 1 and parts[0].isdigit():
        del parts[0]
    labels, splits = (
        {known[word] for word in parts if word in known},
        {SPLIT_NAMES[w] for w in parts if w in SPLIT_NAMES},
    )
    if len(labels) > 1 or len(splits) > 1 or any(word not in known and word not in SPLIT_NAMES for word in parts):
        return Meaning()
    return Meaning(next(iter(labels), None), "".join(splits))


def is_filler(folder: str) -> bool:
    return bool(parts := words(folder)) and FILLERS.issuperset(parts)
