"""Trained and validated on three FaceForensics++ methods, and tested on the fourth, all four ways."""

from typing import Any

from relafjax.sweeps.table import Cell, Configure, Table

MODEL = "vit"
METHODS = ("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures")
DEGRADATIONS = ("data.augment.compression", "data.augment.blur", "data.augment.rescale")
PLAIN = dict.fromkeys((*DEGRADATIONS, "data.augment.self_blend"), 0.0)
ADDITIONS: dict[str, dict[str, Any]] = {
    "": {},
    " + self-blending": {"data.augment.self_blend": 0.5},
    " + degradations": dict.fromkeys(DEGRADATIONS, 0.25),
}


def get_table(model: str, configure: Configure) -> Table:
    rows: dict[str, dict[str, Cell]] = {}
    for name, addition in ADDITIONS.items():
        for unseen in METHODS:
            seen = {"data.methods": ",".join(method for method in METHODS if method != unseen)}
            config = configure("generalize" if model == "vit" else "in_dataset", PLAIN | addition | seen)
            rows.setdefault(model + name, {})[unseen] = Cell(config, methods=(unseen,))
    return Table("Frame AUC (%) on the method that was left out", rows, mean=True)
