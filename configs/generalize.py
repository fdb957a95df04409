"""For forgeries that the model has never seen: a large frozen transformer, of which only the LayerNorms are tuned."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.model.update(name="vit", pretrained="facebook/dinov2-large", size=224)
    config.data.faces.update(detector="yunet", crop="aligned")
    config.data.sampling.update(frames=32, window=0, spacing="even")
    config.train.update(epochs=5, learning_rate=1e-3, schedule="cosine")
    return config
