"""`relafjax predict`."""

import collections
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from relafjax.inference import outputs
from relafjax.inference.detector import Detector, list_files, sampling_for
from relafjax.inference.saved import SavedModel
from relafjax.progress import progress_bar, say

log = logging.getLogger(__name__)


def predict(
    model: str,
    paths: Sequence[str],
    frames: int,
    output: Path | None = None,
    heatmaps: Path | None = None,
    model_class: str | None = None,
    face_detector: str | None = None,
    precision: str = "auto",
    kernels: str = "auto",
) -> bool:
    """Prints and writes each file's result as it comes. Returns whether every file could be read."""
    if output:
        outputs.check_path(output)
    sampling_for(frames)
    files = list_files(paths)
    if heatmaps:  # Pictures from an earlier call are not inputs.
        files = [file for file in files if not file.name.endswith((".heatmap.png", ".timeline.png"))]
    detector = Detector(SavedModel.load(model, model_class), face_detector, precision, kernels)
    if detector.kernels.card:
        log.info("Scoring on the %s, with %s", detector.kernels.card, detector.kernels)
    results = detector.stream(files, frames)
    if heatmaps:
        from relafjax.inference.heatmaps import Heatmaps  # Matplotlib is slow to import.

        pictures = Heatmaps(detector, heatmaps)

    statuses: collections.Counter[str] = collections.Counter()
    with outputs.open_output(output) as write, progress_bar("Scoring", len(files), "file", leave=False) as bar:
        say(outputs.TABLE_HEADER, sys.stdout)
        for prediction, crops in results:
            write(prediction)
            say(outputs.table_row(prediction), sys.stdout)
            if heatmaps:
                pictures.write(prediction, crops)
            statuses[prediction.status] += 1
            bar.update()
    print(outputs.describe(detector.threshold))
    if face_detector and face_detector != detector.stored_detector:
        log.info("That rate was measured with %s, not %s.", detector.stored_detector, face_detector)
    return not statuses["unreadable"]
