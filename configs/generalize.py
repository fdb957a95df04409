"""For forgeries that the model has never seen: a large, mostly frozen transformer, and self-blended fakes."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.model.update(name="vit", pretrained="facebook/dinov2-large", size=224)
    config.data.faces.update(detector="yunet", crop="aligned")
    config.data.sampling.update(frames=32, window=0, spacing="even")
    config.data.augment.self_blend = 0.5
    config.train.update(epochs=5, learning_rate=1e-3, schedule="cosine")
    return config
