"""Small checkpoints with random values, under the names that each published detector's own network gives its arrays.

`fixtures/published_outputs.json` has the probabilities that those networks, reduced to these sizes, give for `crops`.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy
import scipy.fft
from helpers import portrait
from PIL import Image

SIZES = {"gend-clip": 224, "effort": 224}  # The others read 256.
NARROW = {32: 8, 64: 8, 128: 8, 256: 8, 728: 24, 1024: 32, 1536: 48, 2048: 64}  # Xception's channels


def stored(name):
    return json.loads((Path(__file__).parent / "fixtures/published_outputs.json").read_text())[name]


def crops(name):
    size = SIZES.get(name, 256)
    noise = np.random.RandomState(0).randint(0, 256, (4, size, size, 3))
    faces = np.stack([Image.fromarray(portrait(n)).resize((size, size), Image.Resampling.NEAREST) for n in range(4)])
    share = np.reshape([1, 2, 4, 8], (4, 1, 1, 1))
    return ((faces * (8 - share) + noise * share) // 8).astype(np.uint8)


def write(path, arrays):
    safetensors.numpy.save_file({name: np.array(array, order="C") for name, array in arrays.items()}, path)
    return path


def arrays(name):
    shapes = {
        "gend-clip": _gend,
        "effort": _effort,
        "deepfakebench-xception": lambda: _xception(3),
        "deepfakebench-spsl": lambda: _xception(4),
        "deepfakebench-f3net": _f3net,
        "deepfakebench-mesoinception": _mesoinception,
    }[name]()
    return {key: draw(key, shape) if isinstance(shape, tuple) else shape for key, shape in shapes.items()}


def draw(name, shape):
    """Scaled so that the signal neither dies nor explodes on the way through."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("num_batches_tracked"):
        return np.array(100)
    if len(shape) == 1 and name.endswith(("weight", "running_var", "S_residual")):
        return random.uniform(0.6, 1.4, shape).astype(np.float32)
    spread = 0.1 if len(shape) == 1 else 1 if "learnable" in name else np.prod(shape[1:]) ** -0.5
    if shape[1:] == (4, 3, 3) and name == "backbone.conv1.weight":  # SPSL's phase image is faint.
        spread *= np.reshape([1, 1, 1, 100], (4, 1, 1))
    return random.normal(0, spread * (4 if name == "model.linear.weight" else 1), shape).astype(np.float32)


def _layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _norm(name, channels):
    moments = {f"{name}.running_{moment}": (channels,) for moment in ("mean", "var")}
    return _layer(name, channels) | moments | {f"{name}.num_batches_tracked": ()}


def _under(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def _clip(width=128):
    shapes = {"class_embedding": (width,), "position_embedding.weight": (257, width)}
    shapes = _under("embeddings.", shapes | {"patch_embedding.weight": (width, 3, 14, 14)})
    block = _layer("layer_norm1", width) | _layer("layer_norm2", width)
    block |= _layer("mlp.fc1", 96, width) | _layer("mlp.fc2", width, 96)
    for name in ("q", "k", "v", "out"):
        block |= _layer(f"self_attn.{name}_proj", width, width)
    shapes |= _under("encoder.layers.0.", block) | _under("encoder.layers.1.", block)
    return shapes | _layer("pre_layrnorm", width) | _layer("post_layernorm", width)


def _gend():
    tower = _under("vision_model.", _clip()) | {"visual_projection.weight": (16, 128)}
    return _under("feature_extractor.", tower) | _layer("model.linear", 2, 128)


def _effort():
    shapes = _clip()
    for name in [name for name in shapes if name.endswith("_proj.weight")]:
        factors = {"weight_main": shapes.pop(name)}
        for part, rank in (("r", 126), ("residual", 2)):
            factors |= {f"U_{part}": (128, rank), f"S_{part}": (rank,), f"V_{part}": (rank, 128)}
        shapes |= _under(name.removesuffix("weight"), factors)
    return _under("backbone.", shapes) | _layer("head", 2, 128)


def _xception(inputs, head="last_linear"):
    def separable(conv, norm, before, after):
        before, after = NARROW[before], NARROW[after]
        kernels = {f"{conv}.conv1.weight": (before, 1, 3, 3), f"{conv}.pointwise.weight": (after, before, 1, 1)}
        return kernels | _norm(norm, after)

    shapes = {"conv1.weight": (8, inputs, 3, 3), "conv2.weight": (8, 8, 3, 3)} | _norm("bn1", 8) | _norm("bn2", 8)
    flows = [(64, 128, 128), (128, 256, 256), (256, 728, 728), *[(728,) * 4] * 8, (728, 728, 1024)]
    for number, widths in enumerate(flows, start=1):
        block = {}
        for place, before, after in zip((0, 3) if number == 1 else (1, 4, 7), widths, widths[1:], strict=False):
            block |= separable(f"rep.{place}", f"rep.{place + 1}", before, after)
        if len(widths) == 3:
            block |= {"skip.weight": (NARROW[after], NARROW[widths[0]], 1, 1)} | _norm("skipbn", NARROW[after])
        shapes |= _under(f"block{number}.", block)
    shapes |= separable("conv3", "bn3", 1024, 1536) | separable("conv4", "bn4", 1536, 2048) | _layer(head, 2, 64)
    return _under("backbone.", shapes | _layer("adjust_channel.0", 16, 64, 1, 1) | _norm("adjust_channel.1", 16))


def _f3net():
    dct = scipy.fft.dct(np.eye(256, dtype=np.float32), norm="ortho", axis=0)
    diagonal, fixed = np.indices((256, 256)).sum(0), {"_DCT_all": dct, "_DCT_all_T": dct.T}
    for index, (start, end) in enumerate([(0, 90), (90, 128), (128, 512), (0, 512)]):
        fixed[f"filters.{index}.base"] = np.float32((diagonal >= start) & (diagonal <= end))
        fixed[f"filters.{index}.learnable"] = (256, 256)
    return _xception(12, "last_linear.1") | _under("FAD_head.", fixed)


def _mesoinception():
    shapes = {"conv1.weight": (16, 12, 5, 5), "conv2.weight": (16, 16, 5, 5)} | _norm("bn1", 16)
    for number, inputs in ((1, 3), (2, 11)):
        module = {"conv1.weight": (number, inputs, 1, 1)} | _norm("bn", 10 + number)
        for branch, width in ((2, 4), (3, 4), (4, 2)):
            module |= {f"conv{branch}_1.weight": (width, inputs, 1, 1), f"conv{branch}_2.weight": (width, width, 3, 3)}
        shapes |= _under(f"Incption{number}_", module)
    return _under("backbone.", shapes | _layer("fc1", 16, 1024) | _layer("fc2", 2, 16))
