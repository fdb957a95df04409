"""ReLAF-Net's Table 4: trained on one FaceForensics++ method (the row), tested on each (the column)."""

import statistics

from relafjax.sweeps.table import Cell, Configure, Table

METHODS = {"DF": "Deepfakes", "FS": "FaceSwap", "F2F": "Face2Face", "NT": "NeuralTextures"}
PUBLISHED = {  # the four methods, then the paper's AVG
    "DF": (99.74, 65.84, 72.15, 76.57, 78.58),
    "FS": (76.74, 99.56, 71.59, 55.11, 75.75),
    "F2F": (78.38, 77.57, 98.88, 62.07, 79.22),
    "NT": (88.45, 59.43, 74.39, 98.20, 80.12),
}
ALL, UNSEEN = "Mean of all", "Mean of unseen"


def get_table(model: str, configure: Configure) -> Table:
    rows = {}
    for trained, method in METHODS.items():
        config = configure("cross_manipulation", {"data.methods": method})
        unseen = [name for name in METHODS if name != trained]
        published = dict(zip([*METHODS, ALL], PUBLISHED[trained], strict=True))
        published[UNSEEN] = statistics.mean(published[name] for name in unseen)
        columns = {name: [name] for name in METHODS} | {ALL: list(METHODS), UNSEEN: unseen}
        rows[trained] = {
            column: Cell(
                config,
                methods=tuple(METHODS[name] for name in names),
                published=published[column] if model == "relaf_net" else None,
            )
            for column, names in columns.items()
        }
    note = "ReLAF-Net's paper gives the mean of all for itself, and the mean of unseen methods for its rivals."
    return Table(f"Cross-manipulation frame AUC (%) of {model}, by the method trained on", rows, (note,), baseline=None)
