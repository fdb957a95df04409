"""Clips of drawn faces, and of one drawn face blended into another, for the demo and the tests."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

SIDE = 160


@dataclasses.dataclass(frozen=True)
class Person:
    """A drawn face. The same number always gives the same one."""

    number: int

    def draw(self) -> np.ndarray:
        """float32 RGB [SIDE, SIDE, 3]."""
        random = np.random.default_rng([1, self.number])
        skin = np.array([235, 190, 160]) * random.uniform(0.6, 1.0) + random.uniform(-10, 10, 3)
        canvas = np.full((SIDE, SIDE, 3), random.uniform(40, 220, 3), np.float32)
        width, eyes, mouth = (int(random.integers(*span)) for span in ((42, 48), (17, 21), (13, 19)))

        def ellipse(x: int, y: int, across: int, down: int, colour: np.ndarray) -> None:
            cv2.ellipse(canvas, (80 + x, 80 + y), (across, down), 0, 0, 360, colour.tolist(), -1)

        ellipse(0, -14, width + 6, 56, random.uniform(15, 90) * np.array([1, 0.8, 0.6]))  # hair
        ellipse(0, 2, width, 58, skin)
        for side in (-1, 1):
            ellipse(side * eyes, -13, 13, 8, skin * 0.75)  # socket
            ellipse(side * eyes, -24, 12, 2, skin * 0.3)  # brow
            ellipse(side * eyes, -12, 8, 4, np.full(3, 215.0))
            ellipse(side * eyes, -12, 4, 4, random.uniform(10, 60, 3))
        ellipse(0, 2, 4, 14, np.minimum(skin * 1.1, 255))  # nose
        ellipse(0, 14, 10, 3, skin * 0.6)
        ellipse(0, 31, mouth, 5, skin * (0.7, 0.4, 0.4))
        pores = cv2.GaussianBlur(random.normal(0, 16, (SIDE, SIDE)), (0, 0), 0.7)
        return (cv2.GaussianBlur(canvas, (0, 0), 1.2) + pores[..., None]).astype(np.float32)


def swap(target: Person, donor: Person) -> np.ndarray:
    """The donor's inner face on the target's head, made at low resolution and blended in, as a face swap is."""
    head, face = target.draw(), donor.draw()
    face = cv2.resize(cv2.resize(face, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), (SIDE, SIDE))
    mask = np.zeros((SIDE, SIDE), np.float32)
    cv2.ellipse(mask, (80, 86), (34, 42), 0, 0, 360, (1,), -1)
    inside = mask > 0
    face = face + 0.8 * (head[inside].mean(0) - face[inside].mean(0))
    return head + cv2.GaussianBlur(mask, (0, 0), 2)[..., None] * (face - head)


def film(picture: np.ndarray, seed: int, frames: int) -> Iterator[np.ndarray]:
    """uint8 frames of a picture that sways and flickers."""
    random = np.random.default_rng([2, seed])
    phase = random.uniform(0, 2 * np.pi, 3)
    for index in range(frames):
        across, down, light = np.sin(phase + index / 3)
        moved = np.roll(picture, (round(5 * down), round(8 * across)), axis=(0, 1))
        yield np.clip(moved * (1 + 0.05 * light) + random.normal(0, 1.5, picture.shape), 0, 255).astype(np.uint8)


def write_clip(path: Path, target: int, donor: int | None = None, frames: int = 12) -> None:
    """Person `target` on film, wearing `donor`'s face if there is one."""
    picture = Person(target).draw() if donor is None else swap(Person(target), Person(donor))
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (SIDE, SIDE))
    for frame in film(picture, target, frames):
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
