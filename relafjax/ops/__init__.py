"""The operations in which Xception spends its time. Each has one signature, and picks its form by back end."""

from relafjax.ops.depthwise import depthwise, norm_relu_depthwise
from relafjax.ops.norm import Normed, moments
from relafjax.ops.pooling import max_pool, norm_pool_add

__all__ = ["Normed", "depthwise", "max_pool", "moments", "norm_pool_add", "norm_relu_depthwise"]
