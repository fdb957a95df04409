"""How alike two pictures look: the root-mean-square difference, from 0 to 255, between their tiny thumbnails."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from relafjax.media.footage import MAX_PIXELS
from relafjax.media.images import FORMATS

SIDE = 16


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    """uint8 [SIDE * SIDE * 3]. In two steps, since OpenCV averages quickly only over whole pixels."""
    return cv2.resize(cv2.resize(rgb, (4 * SIDE,) * 2), (SIDE,) * 2, interpolation=cv2.INTER_AREA).ravel()


def of_file(path: Path) -> np.ndarray | None:
    """None if it cannot be read, which preparing it will report."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            image.draft("RGB", (4 * SIDE,) * 2)
            return thumbnail(np.asarray(image.convert("RGB"))) if image.width * image.height <= MAX_PIXELS else None
    except Exception:  # Pillow's decoders raise many kinds.
        return None


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each of one stack of thumbnails and each of another."""
    first, second = first.astype(np.float32) - 128, second.astype(np.float32) - 128
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    return np.sqrt(squares.clip(0) / first.shape[1])
