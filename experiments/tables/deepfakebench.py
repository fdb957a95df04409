"""A row of DeepfakeBench's leaderboard, from its ready-made crops or from the datasets' own videos."""

from relafjax.config import comma_separated
from relafjax.sweeps.table import Cell, Configure, Table

MODEL = "xception"
XCEPTION = {"FF++ c23": 96.37, "Celeb-DF": 73.65, "DFDC": 70.77, "DFDC Preview": 73.74, "DFD": 81.63}


def get_table(model: str, configure: Configure) -> Table:
    rows = {}
    for row, name in (("its crops", "deepfakebench_crops"), ("videos", "deepfakebench")):
        config = configure(name)
        rows[f"{model}, {row}"] = {
            column: Cell(config, test, published=published if model == "xception" else None)
            for (column, published), test in zip(XCEPTION.items(), comma_separated(config.data.test), strict=True)
        }
    note = "DeepfakeBench chooses its checkpoints on test data; these are chosen on validation data."
    return Table("Frame AUC (%) under DeepfakeBench's protocol, trained on FF++ c23", rows, (note,))
