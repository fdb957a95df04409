import json

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from helpers import TINY, flags, normal, portrait, read_csv, read_json

import relafjax
from relafjax.data.augment import Augmentation
from relafjax.errors import UserError
from relafjax.inference.grad_cam import grad_cam
from relafjax.main import main
from relafjax.models import hub, registry
from relafjax.models.vit import INPUT_MOMENTS, ViT
from relafjax.training.mesh import Layout
from relafjax.training.step import Trainer

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}


def assert_features_equal(source, size, reference):
    torch = pytest.importorskip("torch")
    model, images = ViT(size, **hub.architecture(source)), normal(2, size, size, 3).clip(-1, 1)
    variables = model.load_pretrained(source)
    variables["params"]["head"] = {"logit": {"kernel": normal(model.features, 1), "bias": normal(1)}}
    captured = jax.jit(lambda v, x: model.apply(v, x, False, capture_intermediates=True)[1])(variables, images)
    mean, deviation = np.float32(INPUT_MOMENTS[model.family])
    with torch.no_grad():
        expected = reference(torch.tensor(((images + 1) / 2 - mean) / deviation).permute(0, 3, 1, 2)).pooler_output
    np.testing.assert_allclose(captured["intermediates"]["norm"]["__call__"][0], expected, atol=1e-4)


@pytest.mark.hub
def test_dinov2_equals_hugging_faces_with_its_real_weights():
    transformers = pytest.importorskip("transformers")
    try:
        hub.locate("facebook/dinov2-small", "model.safetensors")
    except UserError as error:
        pytest.skip(str(error))
    assert_features_equal("facebook/dinov2-small", 224, transformers.AutoModel.from_pretrained("facebook/dinov2-small"))


@pytest.mark.parametrize("size", [32, 52])
def test_clip_equals_hugging_faces_with_random_weights(tmp_path, size):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    layers = {**SMALL, "intermediate_size": 24}
    clip = transformers.CLIPModel(
        transformers.CLIPConfig(vision_config=layers, text_config={"num_hidden_layers": 1})
    ).eval()
    for index, parameter in enumerate(clip.vision_model.parameters()):
        parameter.data = torch.tensor(0.4 * normal(*parameter.shape, seed=index))
    clip.save_pretrained(tmp_path)
    assert_features_equal(str(tmp_path), size, lambda x: clip.vision_model(x, interpolate_pos_encoding=True))


@pytest.fixture
def backbone(tmp_path):
    """A small DINOv2, in the hub's layout."""
    shapes = {
        "embeddings.cls_token": (1, 1, 16),
        "embeddings.position_embeddings": (1, 10, 16),
        "embeddings.patch_embeddings.projection.weight": (16, 3, 8, 8),
        "embeddings.patch_embeddings.projection.bias": (16,),
        "layernorm.weight": (16,),
        "layernorm.bias": (16,),
    }
    for block in ("encoder.layer.0", "encoder.layer.1"):
        shapes |= {f"{block}.layer_scale{k}.lambda1": (16,) for k in (1, 2)}
        for name in hub.BLOCK_NAMES["dinov2"].values():
            shapes |= {f"{block}.{name}.weight": (16,) if "norm" in name else (16, 16), f"{block}.{name}.bias": (16,)}
    folder = tmp_path / "backbone"
    folder.mkdir()
    arrays = {name: 0.3 * normal(*shape, seed=index) for index, (name, shape) in enumerate(shapes.items())}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    config = {**SMALL, "model_type": "dinov2", "mlp_ratio": 1, "hidden_act": "gelu", "layer_norm_eps": 1e-6}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_only_layer_norms_and_the_head_have_gradients_or_optimiser_state():
    state = Trainer(ViT(), 224, optax.adam(1e-3), Augmentation(), Layout(2), 0).state_shapes
    trained = 25 * 2 * 384 + 385
    assert sum(leaf.size for leaf in jax.tree.leaves(state.params)) == trained
    assert sum(leaf.size for leaf in jax.tree.leaves(state.optimizer)) == 2 * trained + 1


def test_it_trains_and_then_needs_its_backbone_no_more(backbone, crops, tmp_path):
    settings = {
        **TINY,
        "model.name": "vit",
        "model.pretrained": backbone,
        "data.train": crops,
        "data.augment.compression": 0.5,
        "data.augment.self_blend": 0,
    }
    assert main(["--config=generalize", f"--workdir={tmp_path}/run", *flags(settings)]) == 0
    assert read_json(tmp_path / "run/metrics.json")[crops]["frame"]["auc"] > 0.9
    original = ViT(32, **hub.architecture(str(backbone))).load_pretrained(str(backbone))
    (backbone / "model.safetensors").unlink()

    assert main(["export", str(tmp_path / "run"), str(tmp_path / "hlo"), "--format=stablehlo"]) == 0
    detector = relafjax.load(tmp_path / "run")
    np.testing.assert_equal(jax.device_get(detector.variables[registry.FROZEN]), original[registry.FROZEN])
    assert (
        detector.variables["params"]["block0"]["mlp_norm"]["scale"] != original["params"]["block0"]["mlp_norm"]["scale"]
    ).all()
    assert grad_cam(detector.model, detector.variables, np.stack([portrait(n)[::5, ::5] for n in range(4)])).max() == 1


def test_the_leave_one_out_sweep_reaches_its_table(data_root, tmp_path, monkeypatch, yunet):
    monkeypatch.setenv("RELAFJAX_DATA", str(data_root))
    assert main(["sweep", "leave_one_out", f"--workdir={tmp_path}", *flags({**TINY, "train.steps": 2})]) == 0
    *cells, mean = (float(row["ours"]) for row in read_csv(next(tmp_path.glob("tables/*.csv")))[-5:])
    assert mean == pytest.approx(np.mean(cells), abs=0.01)


def test_a_wrong_backbone_gets_a_message(backbone):
    with pytest.raises(UserError, match="such as facebook/dinov2-small"):
        hub.architecture("imagenet")
    (backbone / "model.safetensors").write_bytes(b"junk")
    with pytest.raises(UserError, match="damaged"):
        ViT().load_pretrained(str(backbone))
    (backbone / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="not a model that vit can load"):
        hub.architecture(str(backbone))
