"""DeepfakeBench's sampling, crops and Xception recipe, from the datasets' own videos."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.model.update(name="xception", size=256)
    config.data.test = "faceforensics/c23,celeb_df_v2,dfdc,dfdc_preview,dfd/c23"
    config.data.faces.update(detector="yunet", crop="template")
    config.data.sampling.update(frames=32, window=0, spacing="even")
    config.train.update(epochs=10, weight_decay=5e-4, schedule="constant")
    return config
