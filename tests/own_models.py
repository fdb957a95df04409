"""Models as a user would write them. They also compile far faster than the real ones."""

import flax.linen as nn

from relafjax.models import Output


class Tiny(nn.Module):
    features: int = 8

    @nn.compact
    def __call__(self, images, train):
        x = nn.Conv(self.features, (3, 3), 2, use_bias=False)(images)
        x = nn.relu(nn.BatchNorm(not train, momentum=0.5)(x))
        x = nn.relu(nn.Conv(64, (3, 3), 2)(x)).mean((1, 2))
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(x))


class Linear(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(1)(images.reshape(len(images), -1))[:, 0]


class TwoLogits(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(2)(images.mean((1, 2)))


class WithFeatures(nn.Module):
    """With `penalty`, it has one loss that it returns and one that it sows."""

    penalty: float = 0.3
    collection: str = "losses"

    @nn.compact
    def __call__(self, images, train):
        features = nn.tanh(nn.Dense(5)(images.reshape(len(images), -1)))
        logits = nn.Dense(1)(features)[:, 0]
        if not (train and self.penalty):
            return Output(logits, features)
        self.sow(self.collection, "small_logits", self.penalty * logits**2)
        return Output(
            logits, features, {"small_features": self.penalty * nn.Dense(3, name="only_in_training")(features) ** 2}
        )
