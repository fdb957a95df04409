"""DeepfakeBench's recipe on its own ready-made crops, which is closest to its leaderboard."""

from ml_collections import ConfigDict

from relafjax.config import load


def get_config() -> ConfigDict:
    config = load("deepfakebench")
    names = ("FaceForensics++", "Celeb-DF-v2", "DFDC", "DFDCP", "DeepFakeDetection")
    config.data.train = "deepfakebench/FaceForensics++"
    config.data.test = ",".join(f"deepfakebench/{name}" for name in names)
    return config
