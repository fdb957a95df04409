"""ReLAF-Net's Figure 7, which has the first three rows, and DeeperForensics' other perturbations."""

from relafjax.sweeps.table import Cell, Configure, Table

KINDS = ("saturation", "blur", "blocks", "contrast", "noise", "pixelation", "compression")


def get_table(model: str, configure: Configure) -> Table:
    config = configure("robustness")
    name, at, source = config.data.train.partition("@")
    rows = {
        kind: {str(level): Cell(config, f"{name}+{kind}{level}{at}{source}" if level else "") for level in range(6)}
        for kind in KINDS
    }
    return Table(f"Frame AUC (%) of {model} on {name}, by perturbation and level", rows)
