"""Opens images and videos, known by their content and not their names."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from PIL import UnidentifiedImageError

from relafjax.media import images
from relafjax.media.footage import Footage
from relafjax.media.video import Video


def open_footage(paths: Sequence[Path]) -> Footage:
    """One image or video, or several images that are one video's frames."""
    if len(paths) > 1:
        return images.Stills(paths)
    with contextlib.suppress(UnidentifiedImageError):
        image = images.open_image(paths[0])
        if images.is_animated(image):
            return images.Animation(image)
        image.close()
        return images.Stills(paths)
    return Video(paths[0])
