"""The operations in which the networks spend their time.

Each has one signature. Behind it are a portable form, and for some a GPU kernel: the `Form` in use says which runs.
"""

from relafjax.ops.attention import attention
from relafjax.ops.depthwise import depthwise
from relafjax.ops.form import Form
from relafjax.ops.linear import Convolution, Linear, Pointwise, affine, product
from relafjax.ops.maps import Map, Normed, add, channels, every_other, relu, value
from relafjax.ops.norm import Norm, batch_norm, fixed_norm
from relafjax.ops.separable import Separable

__all__ = [
    "Convolution",
    "Form",
    "Linear",
    "Map",
    "Norm",
    "Normed",
    "Pointwise",
    "Separable",
    "add",
    "affine",
    "attention",
    "batch_norm",
    "channels",
    "depthwise",
    "every_other",
    "fixed_norm",
    "product",
    "relu",
    "value",
]
