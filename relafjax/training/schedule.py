"""How long training lasts, when it validates, and its optimiser."""

import dataclasses
import math

import optax
from ml_collections import ConfigDict


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A config's `train` section, for a training set whose larger class has this many examples."""

    train: ConfigDict
    larger_class: int

    @property
    def steps(self) -> int:
        """An epoch is twice the larger class, since the classes are sampled equally."""
        return self.train.steps or self.train.epochs * math.ceil(2 * self.larger_class / self.train.batch_size)

    def validates_at(self, step: int) -> bool:
        """After each epoch, or as often as `min_validation_gap` allows; always at the end."""
        count = max(1, min(self.train.epochs, self.steps // self.train.min_validation_gap))
        return step * count // self.steps > (step - 1) * count // self.steps

    def learning_rate(self) -> optax.Schedule:
        if self.train.schedule == "cosine":
            return optax.cosine_decay_schedule(self.train.learning_rate, self.steps)
        if self.train.schedule == "constant":
            return optax.constant_schedule(self.train.learning_rate)
        period = math.ceil(self.steps * self.train.halve_every / self.train.epochs)
        return optax.exponential_decay(self.train.learning_rate, period, 0.5, staircase=True)

    def optimizer(self) -> optax.GradientTransformation:
        """PyTorch's Adam, whose weight decay is added to the gradient."""
        return optax.chain(optax.add_decayed_weights(self.train.weight_decay), optax.adam(self.learning_rate()))
