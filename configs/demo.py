"""A small ReLAF-Net on generated clips. It needs no download, and shows the pipeline, not accuracy."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.model.update(pretrained="none", size=96, width=0.125, depth=1)
    config.data.train = "demo"
    config.data.faces.crop = "square"
    config.data.sampling.frames = 8
    config.train.update(
        steps=200, batch_size=16, learning_rate=2e-3, schedule="cosine", min_validation_gap=50, log_every=10
    )
    return config
