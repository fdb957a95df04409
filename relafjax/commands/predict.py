"""`relafjax predict`."""

import argparse
import collections
import logging
import sys

from relafjax.inference import outputs
from relafjax.inference.detector import Detector, list_files
from relafjax.media.settings import sampling_to_score
from relafjax.runs.saved import SavedModel
from relafjax.system import runtime
from relafjax.system.progress import progress_bar, say

log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    """Prints and writes each file's result as it comes. The exit status says whether every file could be read."""
    runtime.tune_for_cpu()
    output, heatmaps = args.output, args.heatmaps
    if output:
        outputs.check_path(output, args.overwrite)
    sampling_to_score(args.frames)  # A wrong number is refused before the model is loaded.
    files = list_files(args.paths)
    if heatmaps:  # Pictures from an earlier call are not inputs.
        files = [file for file in files if not file.name.endswith((".heatmap.png", ".timeline.png"))]
    detector = Detector(SavedModel.load(args.model, args.model_class), args.detector, args.precision, args.kernels)
    if detector.kernels.card:
        log.info("Scoring on the %s, with %s", detector.kernels.card, detector.kernels)
    results = detector.stream(files, args.frames)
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
    if args.detector and args.detector != detector.stored_face_detector:
        log.info("That rate was measured with %s, not %s.", detector.stored_face_detector, args.detector)
    return 1 if statuses["unreadable"] else 0
