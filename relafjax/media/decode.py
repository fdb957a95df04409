"""Images and videos as 8-bit RGB frames, the right way up."""

import abc
import errno
import os
import re
import struct
import warnings
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

# FFmpeg reads this once, on first use. Its complaints reach the user as `Unreadable` instead.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from relafjax.media.suffixes import IMAGE_SUFFIXES

MAX_PIXELS = 120_000_000
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
SEEK_BEYOND = 600  # frames; a shorter gap is decoded, which is exact and about as quick
MACHINE_ERRORS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EIO, errno.ESTALE, errno.ETIMEDOUT)
DECODABLE_SHARE = 0.9  # some codecs have a few packets that are not frames


class Unreadable(Exception):
    """A file that cannot be decoded. The message says why."""


class MachineFailure(Unreadable):
    """Reading failed for want of memory or some other resource, which says nothing about the file."""


def blame(error: Exception, message: str) -> Unreadable:
    """The exception for an error that came up while a file was read."""
    if isinstance(error, MachineFailure):
        return error
    exhausted = isinstance(error, MemoryError) or re.search("Insufficient memory|bad_alloc|out of memory", str(error))
    if exhausted or getattr(error, "errno", None) in MACHINE_ERRORS:
        return MachineFailure("the machine ran out of memory" if exhausted else f"the machine failed: {error}")
    return Unreadable(message)


class Frame(NamedTuple):
    number: int
    seconds: float | None  # None for a still
    rgb: np.ndarray  # uint8 [H, W, 3]


class Footage(abc.ABC):
    """`count` frames, best read in increasing order. A read that finds an early end lowers `count`.

    `note` names any defect that did not stop the reading.
    """

    count: int
    rate = Fraction(25)  # frames a second
    note: str = ""

    @abc.abstractmethod
    def read(self, position: int) -> Frame | None:
        """The frame at this position, or None if the footage ends before it."""

    @abc.abstractmethod
    def close(self) -> None: ...


def open_footage(paths: Sequence[Path]) -> Footage:
    """One image or video, known by its content and not its name, or several images that are one video's frames."""
    if len(paths) > 1:
        return Stills(paths)
    try:
        image = _open_image(paths[0])
    except UnidentifiedImageError:
        return Video(paths[0])
    # A JPEG's or TIFF's further pictures are previews and pages, not frames.
    if image.format in ("GIF", "WEBP", "PNG") and getattr(image, "is_animated", False):
        return Animation(image)
    image.close()
    return Stills(paths)


def frame_number(path: Path) -> int | None:
    """The last number in a frame's file name."""
    digits = re.findall(r"\d+", path.stem)
    return int(digits[-1]) if digits and len(digits[-1]) < 10 else None


class Stills(Footage):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self.count = paths, len(paths)
        named = {frame_number(path): path for path in paths}
        numbers = [number for number in named if number is not None]
        self._numbers = numbers if len(numbers) == len(paths) > 1 else list(range(len(paths)))

    def read(self, position: int) -> Frame | None:
        path = self._paths[position]
        try:
            with _open_image(path) as image:
                return Frame(self._numbers[position], None, _to_rgb(image))
        except Exception as error:  # Pillow's decoders raise many kinds.
            failure = blame(error, f"damaged image: {error}")
            if self.count == 1 or isinstance(failure, MachineFailure):
                raise failure from error
            self.note = f"{path.name} is unreadable: {error}"
            return None

    def close(self) -> None:
        """No file stays open between reads."""


class Animation(Footage):
    def __init__(self, image: Image.Image) -> None:
        self._image, self._position, self._seconds = image, 0, 0.0
        self.count = getattr(image, "n_frames", 1)

    def read(self, position: int) -> Frame | None:
        try:
            while self._position < position:
                self._image.load()  # WebP gives a frame's duration only then
                self._seconds += self._image.info.get("duration", 0) / 1000
                self._position += 1
                self._image.seek(self._position)
            return Frame(position, self._seconds, _to_rgb(self._image))
        except Exception as error:
            raise blame(error, f"damaged at frame {self._position}: {error}") from error

    def close(self) -> None:
        self._image.close()


class Video(Footage):
    def __init__(self, path: Path) -> None:
        # The header's count is only a hint. Counting packets is exact, and decodes nothing.
        packets = _open_capture(path, cv2.CAP_PROP_FORMAT, -1)
        declared = round(packets.get(cv2.CAP_PROP_FRAME_COUNT))
        _check_pixels(int(packets.get(cv2.CAP_PROP_FRAME_WIDTH)), int(packets.get(cv2.CAP_PROP_FRAME_HEIGHT)))
        self._path, self.count = path, sum(iter(packets.grab, False))
        if declared > self.count:
            if _is_cut_short(path):
                raise Unreadable(f"truncated: {self.count} of {declared} frames are there")
            if any(packets.grab() for _ in range(min(declared - self.count, 10_000))):
                raise Unreadable(f"damaged at frame {self.count}")
            if self.count < DECODABLE_SHARE * declared:
                self.note = f"its header promises {declared} frames, and it has {self.count}"
        packets.release()
        if self.count == 0:
            raise Unreadable("no video frames")
        # OpenCV seeks by the header's frame rate, so it can be trusted only if the header is.
        self._seekable = abs(declared - self.count) <= 1 + self.count // 100
        self._rewind()
        self.rate = Fraction(self._capture.get(cv2.CAP_PROP_FPS)).limit_denominator(1001) or self.rate

    def read(self, position: int) -> Frame | None:
        if position >= self.count:
            return None
        if position < self._next - 1:
            self._rewind()
        if self._seekable and position - self._next > SEEK_BEYOND:
            self._seek(position)
        while self._next <= position:
            if not self._capture.grab():
                self._end_early()
                return None
            self._next += 1
        decoded, bgr = self._capture.retrieve()
        if not decoded:
            raise Unreadable(f"damaged at frame {position}")
        return Frame(position, self._seconds(), cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))

    def close(self) -> None:
        self._capture.release()

    def _seconds(self) -> float:
        return self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000

    def _rewind(self) -> None:
        self._capture, self._next = _open_capture(self._path, cv2.CAP_PROP_N_THREADS, 1), 0
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)

    def _seek(self, position: int) -> None:
        """If the frame rate is too uneven for that to land near its time, decodes from the start instead."""
        self._capture.set(cv2.CAP_PROP_POS_FRAMES, position)
        self._next = position + 1
        if not self._capture.grab() or abs(self._seconds() - position / self.rate) > 1:
            self._seekable = False
            self._rewind()

    def _end_early(self) -> None:
        """A video that was trimmed without encoding has packets that it never shows. In a damaged one they fail."""
        self.note = f"{self._next} of its {self.count} frames are shown"
        enough = DECODABLE_SHARE * self.count
        if self._next == 0 or (self._next < enough and _frames_before_trimming(self._path) < enough):
            raise Unreadable(f"damaged: only {self._next} of {self.count} frames decode")
        self.count = self._next
        self._rewind()


def _open_capture(path: Path, *settings: int) -> cv2.VideoCapture:
    # Absolute, so that FFmpeg takes no name for a protocol; as bytes, because a name need not be valid text.
    name = os.fsencode(path.absolute())
    capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG, list(settings))  # type: ignore[call-overload]
    if not capture.isOpened():
        if _is_cut_short(path):
            raise Unreadable("truncated: the file ends before its index")
        kind = "an image" if path.suffix.lower() in IMAGE_SUFFIXES else "a video"
        raise Unreadable(f"not {kind} in a known format")
    return capture


def _frames_before_trimming(path: Path) -> int:
    variable = "OPENCV_FFMPEG_CAPTURE_OPTIONS"  # OpenCV takes FFmpeg's options in no other way.
    before, os.environ[variable] = os.environ.get(variable, ""), "ignore_editlist;1"
    try:
        return sum(iter(_open_capture(path).grab, False))
    finally:
        os.environ[variable] = before


def _is_cut_short(path: Path) -> bool:
    """Whether an MP4, MOV, AVI or Matroska file is shorter than its own structure says."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(128)
        if head.startswith(b"RIFF"):
            return size < int.from_bytes(head[4:8], "little") < 0xFFFFFFFF
        if head.startswith(b"\x1a\x45\xdf\xa3") and (segment := head.partition(b"\x18\x53\x80\x67\x01")[2]):
            return size < int.from_bytes(segment[:7]) < 2**56 - 1  # all ones is a stream of unknown length
        end = 0
        while head[4:8] == b"ftyp" and end + 16 <= size:
            file.seek(end)
            length, _, long_length = struct.unpack(">I4sQ", file.read(16))
            length = long_length if length == 1 else length
            if length < 8:
                return False
            end += length
        return end > size


def _open_image(path: Path) -> Image.Image:
    try:
        if not path.is_file():
            raise Unreadable("not a regular file" if path.exists() else "no such file")
        if path.stat().st_size == 0:
            raise Unreadable("empty file")
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=IMAGE_FORMATS)
    except Image.DecompressionBombError as error:
        raise Unreadable(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError:
        raise
    except OSError as error:
        raise blame(error, error.strerror or f"damaged image: {error}") from error
    _check_pixels(*image.size)
    return image


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{width}x{height} is more than the limit of {MAX_PIXELS:,} pixels")


def _to_rgb(image: Image.Image) -> np.ndarray:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    return np.asarray(image.convert("RGB"))
