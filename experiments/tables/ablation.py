"""ReLAF-Net's Table 6, on FaceForensics++ c23; or the wavelet paper's Tables 5-7, on DFDC."""

from relafjax.errors import UserError
from relafjax.sweeps.table import Configure, Table, acc_and_auc

CONFIGS = {"relaf_net": "in_dataset", "wavelet_csa": "dfdc_wavelet"}
VARIANTS: dict[str, list[tuple[int | str, str, tuple[float, float]]]] = {
    "relaf_net": [
        (1, "Xception", (95.25, 96.93)),
        (2, "Xception, ReLAM", (96.61, 99.19)),
        (3, "ALFEM", (95.32, 97.44)),
        (4, "ALFEM, ReLAM", (96.73, 99.27)),
        (5, "both streams, DCFFM", (96.39, 99.02)),
        (6, "both streams, DCFFM, ReLAM", (97.92, 99.72)),
    ],
    "wavelet_csa": [
        ("a", "level 1 with its low band", (83.39, 91.71)),
        ("b", "level 1", (84.03, 92.54)),
        ("c", "levels 1-2", (87.29, 94.60)),
        ("d", "levels 1-3", (83.88, 91.86)),
        ("e", "levels 1-2, CSA", (87.89, 95.27)),
        ("f", "levels 1-2, CSA, spatial stream", (88.58, 96.27)),
    ],
}


def get_table(model: str, configure: Configure) -> Table:
    if model not in VARIANTS:
        raise UserError(f"There are ablations of {' and '.join(VARIANTS)}, but not of {model}.")
    rows = {
        f"{variant}: {parts}": acc_and_auc(configure(CONFIGS[model], {"model.variant": variant}), published)
        for variant, parts, published in VARIANTS[model]
    }
    return Table(f"Ablation of {model}: frame ACC and AUC (%)", rows)
