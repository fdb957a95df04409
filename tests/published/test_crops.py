import numpy as np
import pytest
from helpers import normal
from PIL import Image

from relafjax.media.crop import crop_face, resize
from relafjax.media.detect import Face
from relafjax.media.settings import FaceSettings

GEND = np.array([[0.34, 0.46], [0.66, 0.46], [0.5, 0.64], [0.37, 0.82], [0.63, 0.82]])
FRAME = (128 + 50 * normal(1100, 1100, 3)).clip(0, 255).astype(np.uint8)


def cut(landmarks, crop, size):
    return crop_face(FRAME, Face(np.zeros(4), landmarks), FaceSettings("yunet", crop, size))


@pytest.mark.parametrize("face", [100, 800])
@pytest.mark.parametrize("stray", [False, True])
def test_gends_crop_is_the_faces_own_pixels_with_a_margin_and_then_pillows_resize(face, stray):
    landmarks, side = (GEND + 0.15) * face + (30, 20), round(1.3 * face)
    if stray:  # It moves the nose too little to change the side, and enough to shift a least-squares fit.
        landmarks[2, 0] += 1.5
    expected = Image.fromarray(FRAME[20 : 20 + side, 30 : 30 + side]).resize((224, 224), Image.Resampling.BICUBIC)
    assert np.abs(cut(landmarks, "gend", 224).astype(int) - expected).mean() < 0.1


def test_deepfakebenchs_crop_is_cut_at_256_whatever_the_model_reads():
    landmarks = GEND * 300 + 100
    stored = cut(landmarks, "template", 256)
    np.testing.assert_array_equal(cut(landmarks, "deepfakebench", 256), stored)
    np.testing.assert_array_equal(cut(landmarks, "deepfakebench", 224), resize(stored, 224, "deepfakebench"))


def test_deepfakebenchs_resize_is_bicubic_without_smoothing():
    torch = pytest.importorskip("torch")
    image = FRAME[:299, :299]
    expected = torch.nn.functional.interpolate(torch.tensor(image.T[None] / 1), 256, mode="bicubic")[0].numpy().T
    assert np.abs(resize(image, 256, "deepfakebench") - expected.clip(0, 255)).max() < 1
