"""Pictures whose source is known: frames of one source look alike, and other sources do not."""

import cv2
import numpy as np


def picture(source, frame=0, fake=False, size=32):
    """A fake differs from its source in the middle. A frame differs by noise."""
    image = cv2.resize(np.random.default_rng(source).uniform(40, 215, (5, 5, 3)), (size, size))
    image[size // 3 : -size // 3, size // 3 : -size // 3, 2] += 15 * fake
    return (
        (image + np.random.default_rng([source, frame, int(fake)]).normal(0, 3, image.shape))
        .clip(0, 255)
        .astype(np.uint8)
    )


def write(path, source, frame=0, fake=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, picture(source, frame, fake))[1].tobytes())
    return path


def photos(root, count, pattern="{label}/{number}.png", first=0):
    """Unrelated ones, real and fake in turn."""
    for number in range(first, first + count):
        label = ("real", "fake")[number % 2]
        write(root / pattern.format(label=label, number=number, digit=number % 2), number, fake=number % 2)
    return root


def frames(root, pattern, sources=20, count=5, real="{source:03}", fake="{source:03}_{donor}"):
    """A real and a fake clip of each source. Returns each file's source."""
    written = {}
    for source, frame, (label, video) in (
        (s, f, n) for s in range(sources) for f in range(count) for n in (("real", real), ("fake", fake))
    ):
        video = video.format(source=source, donor=source + 500, letters="abcdefghijklmnopqrstuvwxyz"[source % 26] * 3)
        stamp = {
            "frame": frame,
            "time": 40 * frame + source,
            "hash": f"{np.random.default_rng([source, frame]).integers(2**62):016x}",
        }
        path = root / pattern.format(label=label, video=video, serial=source * count + frame, **stamp)
        written[write(path, source, frame, label == "fake")] = source
    return written
