"""The score from which a model calls a file fake, and what is known about it."""

from typing import NamedTuple

from scipy.special import betaincinv

RULE = 2  # for turning faces' scores into a file's. Rule 1 was the mean of each frame's highest score.


class Threshold(NamedTuple):
    """`Threshold()` has been measured on nothing. A rate holds only under the rule that it was measured with.

    Attributes:
        spread: How slowly real people's log-odds thin out at the top. It sets the allowance for a crowd.
    """

    score: float = 0.5
    false_positive_rate: float = 0.0
    true_positive_rate: float = 0.0
    real_videos: int = 0
    fake_videos: int = 0
    rule: int = RULE
    spread: float = 1.0

    @property
    def is_measured(self) -> bool:
        return self.rule == RULE and self.real_videos > 0

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's, at 95%, for the false-positive rate."""
        flagged = round(self.false_positive_rate * self.real_videos)
        passed = self.real_videos - flagged
        low = betaincinv(flagged, passed + 1, 0.025) if flagged else 0
        return float(low), float(betaincinv(flagged + 1, passed, 0.975) if passed else 1)

    def __str__(self) -> str:
        text = f"A score of {self.score:.6g} or more is called fake."
        if not self.is_measured:
            why = "is uncalibrated" if self.rule == RULE else "was chosen under an earlier rule for scoring files"
            return f"{text} That threshold {why}, so its error rates are unknown. `relafjax calibrate` measures one."
        low, high = self.interval
        caught = f", and caught {self.true_positive_rate:.1%} of {self.fake_videos:,} fakes" * bool(self.fake_videos)
        return (
            f"{text} On {self.real_videos:,} real files that gave a false-positive rate of "
            f"{self.false_positive_rate:.2%} (95% interval {low:.2%} to {high:.2%}){caught}. "
            "Other footage may fare worse."
        )
