"""The score from which a model calls a file fake, and what is known about it."""

from typing import NamedTuple

RULE = 2  # for turning faces' scores into a file's. Rule 1 was the mean of each frame's highest score.


class Threshold(NamedTuple):
    """`Threshold()` has been measured on nothing. A rate holds only under the rule that it was measured with."""

    score: float = 0.5
    false_positive_rate: float = 0.0
    true_positive_rate: float = 0.0
    real_videos: int = 0
    fake_videos: int = 0
    rule: int = RULE
