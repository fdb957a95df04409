"""Normalisation and augmentation, on the device. Neither ever sees a label."""

import dataclasses

import jax
import jax.numpy as jnp


def normalise(images: jax.Array) -> jax.Array:
    """Values of 0 to 255, to float32 in [-1, 1]."""
    return images.astype(jnp.float32) / 127.5 - 1


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """A flip, a crop and a change of colour.

    Attributes:
        shift: The crop's largest move, as a share of the side. It moves by whole pixels, because any resampling
            would weaken the high frequencies that these models read, and in training only.
        colour: The largest relative change of brightness, contrast and saturation.
    """

    flip: bool = True
    shift: float = 0.05
    colour: float = 0.1

    def __call__(self, key: jax.Array, image: jax.Array) -> jax.Array:
        """One uint8 [H, W, 3] image to float32 values of 0 to 255."""
        flip_key, shift_key, colour_key = jax.random.split(key, 3)
        if self.flip:
            image = jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)
        if reach := round(self.shift * image.shape[0]):
            padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="reflect")
            top, left = jax.random.randint(shift_key, (2,), 0, 2 * reach + 1)
            image = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
        x = image.astype(jnp.float32)
        if self.colour:
            brightness, contrast, saturation = 1 + self.colour * jax.random.uniform(colour_key, (3,), minval=-1)
            grey = x.mean(-1, keepdims=True)
            x = grey + saturation * (x - grey)
            x = jnp.clip(brightness * (grey.mean() + contrast * (x - grey.mean())), 0, 255)
        return x
