"""Which files in a folder are media."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

_IMAGES = "jpg jpeg jpe jfif mpo png apng webp gif bmp tif tiff heic heif hif avif jp2 ppm pgm pnm"
_VIDEOS = (
    "mp4 m4v mov qt 3gp 3g2 f4v mkv webm avi divx wmv asf flv ogv mxf dv rm rmvb y4m ivf "
    "ts mts m2ts m2t mpg mpeg mpe m2v vob h264 264 h265 265 hevc"
)
IMAGE_SUFFIXES, VIDEO_SUFFIXES = (frozenset(f".{name}" for name in names.split()) for names in (_IMAGES, _VIDEOS))
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_media(
    folder: Path, suffixes: frozenset[str] = MEDIA_SUFFIXES, passed_over: Callable[[str], object] = lambda kind: None
) -> Iterator[Path]:
    """The media at any depth, in order of name. Hidden files, such as macOS's `._name.mp4`, are not media.

    `passed_over` hears what kind of thing each of the others is.
    """
    seen = set()
    walk = os.walk(folder, onerror=lambda _: passed_over("folder that cannot be opened"), followlinks=True)
    for parent, folders, names in walk:
        real = os.path.realpath(parent)
        if real in seen:  # a link that leads back
            folders.clear()
            continue
        seen.add(real)
        for name in [name for name in folders if name.startswith(".")]:
            folders.remove(name)
            passed_over("hidden folder")
        folders.sort()
        for name in sorted(names):
            path = Path(parent, name)
            if name.startswith("."):
                passed_over("hidden file")
            elif path.suffix.lower() in suffixes:
                yield path
            else:
                passed_over(path.suffix.lower() or "no extension")
