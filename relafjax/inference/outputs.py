"""Where `predict`'s results go. Each row is written as soon as its file is done."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from relafjax.errors import UserError
from relafjax.inference.detector import Prediction
from relafjax.runs.threshold import Threshold
from relafjax.system import storage, tables

COLUMNS = ("path", "status", "score", "verdict", "faces")
TABLE_ROW = "{:<10}  {:>6}  {:<7}  {:>5}  {}"
TABLE_HEADER = TABLE_ROW.format("status", "score", "verdict", "faces", "path")

Writer = Callable[[Prediction], None]


def table_row(result: Prediction) -> str:
    score = "" if result.score is None else f"{result.score:.4f}"
    path = tables.printable(result.path + (f"  ({result.note})" if result.note else ""))
    return TABLE_ROW.format(result.status, score, result.verdict or "", result.faces, path)


def describe(threshold: Threshold) -> str:
    return (
        f"A score of {threshold.score:.4g} or more is called fake. On validation, that gave a false-positive rate of "
        f"{threshold.false_positive_rate:.1%} ({threshold.real_videos:,} real videos) and caught "
        f"{threshold.true_positive_rate:.1%} of {threshold.fake_videos:,} fakes. Other footage may fare worse."
    )


def check_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".csv", ".json"):
        raise UserError(f"--output must end in .csv or .json, and {path} does not.")
    ours = re.compile(rb'%s\r\n|\[\n(\]\n|  \{"path": .*"verdict": .*"frames": )' % ",".join(COLUMNS).encode())
    storage.check_replaceable(path, overwrite, ours.match)


@contextlib.contextmanager
def open_output(path: Path | None) -> Iterator[Writer]:
    if path is None:
        yield lambda result: None
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", buffering=1, encoding="utf-8", errors="backslashreplace", newline="") as file:
        if path.suffix.lower() == ".csv":
            write_row = tables.row_writer(file)
            write_row(COLUMNS)
            yield lambda result: write_row(getattr(result, column) for column in COLUMNS)
            return
        marks = itertools.chain(" ", itertools.repeat(","))
        file.write("[\n")
        try:
            yield lambda result: print(next(marks), json.dumps(_as_json(result)), file=file)
        finally:
            file.write("]\n")


def _as_json(result: Prediction) -> dict[str, Any]:
    frames = []
    for (frame, seconds), group in itertools.groupby(result.scored, lambda face: (face.frame, face.seconds)):
        faces = list(group)
        boxes, scores = [face.box for face in faces], [face.score for face in faces]
        frames.append({"frame": frame, "time": seconds, "boxes": boxes, "scores": scores})
    return {**{column: getattr(result, column) for column in (*COLUMNS, "note")}, "frames": frames}
