import numpy as np
import pytest
from helpers import portrait, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from relafjax.media import decode, extract
from relafjax.media.decode import Unreadable, open_footage
from relafjax.media.settings import Sampling
from relafjax.media.suffixes import find_media


def numbered_frames(count):
    """Each frame shows its number in binary, as stripes."""
    return [
        np.tile(np.uint8(255 * (n >> np.arange(12) & 1)).repeat(8)[None, :, None], (16, 1, 3)) for n in range(count)
    ]


def number_shown(frame):
    return int((frame.rgb[8, 4::8, 1] > 128) @ (1 << np.arange(12)))


def test_images_and_videos_are_rgb(tmp_path):
    red = np.full((16, 16, 3), (250, 0, 0), np.uint8)
    Image.fromarray(red).save(tmp_path / "a.png")
    for path in (tmp_path / "a.png", write_video(tmp_path / "a.mp4", [red])):
        np.testing.assert_allclose(open_footage([path]).read(0).rgb, red, atol=4)


@pytest.mark.parametrize("times", [None, [n if n < 700 else 3 * n for n in range(1500)]], ids=["even", "variable"])
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_far_frames_are_the_ones_asked_for(tmp_path, suffix, times):
    footage = open_footage([write_video(tmp_path / f"long.{suffix}", numbered_frames(1500), times=times, crf="20")])
    assert footage.count == 1500
    for position in (0, 3, 750, 1499):
        frame = footage.read(position)
        assert number_shown(frame) == position
        assert frame.seconds == pytest.approx((times[position] if times else position) / 25)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("b.mp4", {"movflags": "faststart"}), ("c.mkv", {}), ("d.avi", {})]
)
def test_a_truncated_video_is_named_as_such(tmp_path, name, options):
    frames = list(np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8))
    path = write_video(tmp_path / name, frames, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Unreadable, match="truncated"):
        open_footage([path])


def test_a_trimmed_video_is_sampled_over_the_frames_that_it_shows(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(40), times=range(-30, 10))
    found = extract.read([path], lambda footage: extract.ready_made(footage, 4, 96))
    assert [(crop.frame, number_shown(crop)) for crop in found.crops] == [(0, 30), (3, 33), (6, 36), (9, 39)]


def test_a_video_that_is_damaged_partway_is_unreadable(tmp_path):
    frames = list(np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8))
    content = bytearray(write_video(tmp_path / "a.mp4", frames).read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(Unreadable, match="damaged"):
        open_footage([tmp_path / "a.mp4"]).read(39)


def test_too_many_pixels_are_refused_before_decoding(tmp_path, monkeypatch):
    Image.new("1", (12_000, 11_000)).save(tmp_path / "huge.png")
    monkeypatch.setattr(decode, "_to_rgb", None)
    with pytest.raises(Unreadable, match="limit of 120,000,000 pixels"):
        open_footage([tmp_path / "huge.png"])


def test_one_bad_frame_does_not_lose_a_run_of_images(tmp_path):
    Image.fromarray(portrait()).save(tmp_path / "014.png")
    (tmp_path / "003.png").write_bytes(b"junk")
    footage = open_footage([tmp_path / "003.png", tmp_path / "014.png"])
    assert (footage.read(0), footage.read(1).number) == (None, 14)
    assert "003.png" in footage.note


def test_folders_are_searched_once_and_hidden_files_are_passed_over(tmp_path):
    for name in ("b/X.JPG", "a.mp4", "._a.mp4", ".trash/c.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert list(find_media(tmp_path)) == [tmp_path / "a.mp4", tmp_path / "b/X.JPG"]


@given(st.integers(1, 2000), st.integers(1, 60), st.sampled_from([0, 300]), st.sampled_from(["random", "even"]))
def test_sampled_frames_are_distinct_ordered_and_inside_the_window(count, frames, window, spacing):
    positions = Sampling(frames, window, spacing).positions(count, "key")
    limit = min(count, window or count)
    assert positions == sorted(set(positions))
    assert len(positions) == min(frames, limit)
    assert 0 <= positions[0] <= positions[-1] < limit


def test_the_presets_sample_as_their_sources_do():
    assert Sampling(32, 0, "even").positions(460, "") == np.linspace(0, 459, 32, dtype=int).tolist()
    paper = Sampling()
    assert paper.positions(900, "a") == paper.positions(400, "a") != paper.positions(400, "b")
