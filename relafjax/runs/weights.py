"""A model folder's weights: NumPy arrays, as an Orbax checkpoint."""

import hashlib

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util

from relafjax.errors import UserError
from relafjax.models.contract import Variables
from relafjax.system import storage


def check_unused(folder: epath.Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists. Choose a new or empty folder.")


def write(folder: epath.Path, variables: Variables) -> None:
    """Every host calls this."""
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(storage.absolute(folder) / "weights", variables, force=True)


def read(folder: epath.Path, shapes: Variables) -> Variables:
    target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(storage.absolute(folder) / "weights", target)


def checksum(variables: Variables) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(traverse_util.flatten_dict(variables, sep="/").items()):
        digest.update(name.encode())
        digest.update(value.tobytes())
    return digest.hexdigest()
