"""From the scores of faces to the scores of videos."""

import numpy as np


def video_means(video_of: np.ndarray, frames: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The mean over each video's frames. A frame with several faces counts once, by its highest score."""
    stride = int(frames.max(initial=0)) + 1
    distinct, place = np.unique(video_of.astype(np.int64) * stride + frames, return_inverse=True)
    highest = np.zeros(len(distinct))
    np.maximum.at(highest, place, scores)
    return np.bincount(distinct // stride, highest) / np.bincount(distinct // stride)
