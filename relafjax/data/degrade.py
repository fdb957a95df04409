"""JPEG, blur and rescaling of one float32 [H, W, 3] image of 0 to 255, on the device, at any strength."""

import functools
import io

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax.typing import ArrayLike
from PIL import Image, JpegImagePlugin

TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32)
DCT = scipy.fft.dct(np.eye(8, dtype=np.float32), axis=0, norm="ortho")


def blur(image: jax.Array, sigma: ArrayLike) -> jax.Array:
    def weights(length: int) -> jax.Array:
        distance = jnp.arange(length)[:, None] - jnp.arange(length)
        return jax.nn.softmax(-0.5 * jnp.square(distance / sigma))

    return _separable(image, weights(image.shape[0]), weights(image.shape[1]))


def rescale(image: jax.Array, factor: ArrayLike) -> jax.Array:
    """Shrinks by `factor` and enlarges again, both bilinearly."""

    def weights(length: int) -> jax.Array:
        small, pixel = jnp.round(length / factor), jnp.arange(length)
        down = _interpolation((pixel + 0.5) * length / small - 0.5, length, length)
        return _interpolation((pixel + 0.5) * small / length - 0.5, small, length) @ down

    return _separable(image, weights(image.shape[0]), weights(image.shape[1]))


def zoom_and_shift(image: jax.Array, zoom: jax.Array, shift: jax.Array) -> jax.Array:
    """About the centre. Both are (down, across), and `shift` is a share of the side."""

    def weights(axis: int) -> jax.Array:
        length = image.shape[axis]
        centre = (length - 1) / 2
        return _interpolation(
            (jnp.arange(length) - centre - shift[axis] * length) / zoom[axis] + centre, length, length
        )

    return _separable(image, weights(0), weights(1))


def jpeg(image: jax.Array, quality: ArrayLike) -> jax.Array:
    """What libjpeg does to the pixels, with chroma at half size."""
    height, width, _ = image.shape
    x = jnp.pad(image - 128, ((0, -height % 16), (0, -width % 16), (0, 0)), "edge")
    x = jnp.matmul(x, TO_YCBCR.T, precision="highest")
    percent = jnp.where(jnp.less(quality, 50), jnp.floor_divide(5000, quality), 200 - 2 * quality)
    luma_steps, chroma_steps = jnp.clip((_quantisation_tables() * percent + 50) // 100, 1, 255)

    chroma = x[..., 1:].reshape(x.shape[0] // 2, 2, x.shape[1] // 2, 2, 2).mean((1, 3))
    chroma = jax.image.resize(_quantise(chroma, chroma_steps), x[..., 1:].shape, "bilinear")
    x = jnp.concatenate([_quantise(x[..., :1], luma_steps), chroma], -1)[:height, :width]
    return jnp.clip(jnp.matmul(x, np.linalg.inv(TO_YCBCR).T, precision="highest") + 128, 0, 255)


def _quantise(planes: jax.Array, steps: jax.Array) -> jax.Array:
    blocks = planes.reshape(planes.shape[0] // 8, 8, planes.shape[1] // 8, 8, -1)
    spectra = jnp.einsum("ui,aibjc,vj->abcuv", DCT, blocks, DCT, precision="highest")
    return jnp.einsum("ui,abcuv,vj->aibjc", DCT, jnp.round(spectra / steps) * steps, DCT, precision="highest").reshape(
        planes.shape
    )


@functools.cache
def _quantisation_tables() -> np.ndarray:
    """The standard's two tables, which libjpeg uses unscaled at quality 50."""
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8)).save(buffer, "JPEG", quality=50)
    return np.reshape(
        list(JpegImagePlugin.JpegImageFile(io.BytesIO(buffer.getvalue())).quantization.values()), (2, 8, 8)
    )


def _interpolation(positions: jax.Array, valid: ArrayLike, length: int) -> jax.Array:
    """[len(positions), length]: linear weights over the first `valid` samples, whose ends are repeated."""
    return jax.nn.relu(1 - jnp.abs(jnp.clip(positions, 0, valid - 1)[:, None] - jnp.arange(length)))


def _separable(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    # Matrices keep every shape fixed whatever the strength, and suit an accelerator.
    return jnp.einsum("ih,hwc,jw->ijc", rows, image, columns, precision="highest")
