"""Signs in a run's curves that it has not learnt what it should."""

import statistics

from relafjax.runs.folder import History

NEAR_CHANCE = 0.6  # validation AUC
WIDE_GAP = 0.15  # between training and validation accuracy, both with the classes balanced


def concerns(history: History) -> list[str]:
    """Of the validation with the best AUC, whose weights are the ones that a run keeps."""
    aucs, losses = ({p[0]: p[1] for p in history.get(f"validation/{name}", [])} for name in ("auc", "loss"))
    if not aucs:
        return []
    best = max(aucs, key=lambda step: (aucs[step], -losses.get(step, 0)))
    found = []
    if aucs[best] < NEAR_CHANCE:
        found.append(
            f"The best validation AUC is {aucs[best]:.2f}, which is near chance. Look at the contact sheet for wrong "
            "crops or labels, and try pretrained weights, more steps or another learning rate."
        )
    # The later half of the steps since the validation before: enough to be steady, and near these weights.
    since = (best + max((step for step in aucs if step < best), default=0)) / 2
    trained = [value for step, value in history.get("train/accuracy", []) if since < step <= best]
    validated = [value for step, value in history.get("validation/accuracy", []) if step == best]
    if trained and validated and statistics.mean(trained) - validated[0] > WIDE_GAP:
        found.append(
            f"Accuracy is {statistics.mean(trained):.0%} in training but {validated[0]:.0%} in validation, so what "
            "the model has learnt does not carry over. More data or augmentation, or tuning fewer weights, "
            "may help."
        )
    return found
