"""The papers' equations, written as printed, in NumPy."""

import numpy as np
from scipy.special import expit, softmax


def conv3x3(x, kernel, spec):
    padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
    return sum(np.einsum(spec, padded[i : i + len(x), j : j + x.shape[1]], kernel[i, j]) for i, j in np.ndindex(3, 3))


def depthwise(x, kernel):
    return conv3x3(x, kernel, "hwc,c->hwc")


def dense(x, p):
    return x @ p["kernel"] + p.get("bias", 0)


def layer_norm(x, p):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def batch_norm(x, p, stats):
    return (x - stats["mean"]) / np.sqrt(stats["var"] + 1e-3) * p["scale"] + p["bias"]


def dcffm(rgb, frequency, p, stats):
    both = np.concatenate([rgb, frequency], -1)
    v = np.maximum(batch_norm(dense(both, p["hidden"]), p["norm"], stats["norm"]), 0)
    a = expit(conv3x3(v, p["gate"]["kernel"], "hwc,co->hwo") + p["gate"]["bias"])
    return both + both * np.repeat(a, rgb.shape[-1], -1)


def multi_head(tokens, p, heads):
    tokens = layer_norm(tokens, p["norm"]) if "norm" in p else tokens
    q, k, v = (np.split(dense(tokens, p[name]), heads, -1) for name in ("query", "key", "value"))
    each = [softmax(q[h] @ k[h].T / np.sqrt(q[h].shape[-1]), -1) @ v[h] for h in range(heads)]
    return dense(np.concatenate(each, -1), p["out"])


def relam(x, p, heads):
    def peg(x, p):
        return x + depthwise(x, p["kernel"]) + p["bias"]

    grid = (len(x) + 1) // 2, (x.shape[1] + 1) // 2
    windows = {(i, j): np.s_[2 * i : 2 * i + 2, 2 * j : 2 * j + 2] for i, j in np.ndindex(grid)}
    x = peg(x, p["local_position"])
    attention = np.zeros_like(x)
    for window in windows.values():
        attention[window] = multi_head(x[window].reshape(-1, x.shape[-1]), p["local"], heads).reshape(x[window].shape)
    x = peg(x + x * attention, p["global_position"])

    sub, z = p["subsample"], np.zeros((*grid, x.shape[-1]))
    for place, window in windows.items():
        z[place] = (x[window] * sub["depthwise0"][: len(x[window]), : x[window].shape[1]]).sum((0, 1))
    z = np.maximum(dense(z, sub["pointwise0"]), 0)
    z = np.maximum(dense(depthwise(z, sub["depthwise1"]), sub["pointwise1"]), 0)
    between = multi_head(z.reshape(-1, x.shape[-1]), p["global"], heads).reshape(z.shape)
    for place, window in windows.items():
        attention[window] = between[place]
    return x + x * attention


def csa(first, second, p):
    def attention(q, k):
        return softmax(q @ k.T / np.sqrt(q.shape[-1]), -1)

    f, s = first.reshape(-1, first.shape[-1]), second.reshape(-1, first.shape[-1])
    (qf, kf), (qs, ks) = (
        [dense(layer_norm(x, p[name]["norm"]), p[name][part]) for part in ("query", "key")]
        for x, name in ((f, "first"), (s, "second"))
    )
    cross = attention(np.hstack([qf, qs]), np.hstack([kf, ks]))
    f1, s1 = f + attention(qf, kf) @ f, s + attention(qs, ks) @ s
    return (f1 + cross @ s1).reshape(first.shape), (s1 + cross @ f1).reshape(first.shape)


def bilinear(first, second):
    x = np.mean([np.outer(first[place], second[place]) for place in np.ndindex(first.shape[:2])], 0).ravel()
    x = np.sign(x) * np.sqrt(np.abs(x))
    return x / np.linalg.norm(x)
