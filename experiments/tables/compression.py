"""ReLAF-Net's Figure 6: trained on FaceForensics++ c23, tested on c23 and c40."""

from relafjax.sweeps.table import Cell, Configure, Table


def get_table(model: str, configure: Configure) -> Table:
    config = configure("robustness")
    row = {quality: Cell(config, f"faceforensics/{quality}") for quality in ("c23", "c40")}
    return Table(f"Frame AUC (%) under compression, trained on {config.data.train}", {model: row})
