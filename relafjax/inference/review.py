"""The page that `predict --review` writes: the worst files first, with who and when. It holds no script."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from relafjax.errors import UserError
from relafjax.inference import outputs
from relafjax.inference.journal import Entry
from relafjax.inference.predictions import Prediction
from relafjax.media.extract import PREVIEW_SIDE, Extraction
from relafjax.system import storage, tables
from relafjax.system.progress import progress_bar

MOST_PEOPLE = 12  # shown for one file
FACE_SIDE = 96
GROUP = 50  # files that open together. A browser lays out and decodes only those that are open.
LARGE_PICTURES = 1000  # files, after which pictures are half as wide
MARK = "<title>relafjax review</title>"


def check_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--review must end in .html, and {path} does not.")
    storage.check_replaceable(path, overwrite, lambda start: MARK.encode() in start)


def pictures(result: Prediction, found: Extraction) -> list[dict[str, Any]]:
    """For the most suspicious people, their worst face and the frame that it is in."""
    crops = {id(face): crop.rgb for face, crop in zip(result.scored, found.crops, strict=True)}
    shown = []
    for person in sorted(result.people, key=lambda person: -person.score)[:MOST_PEOPLE]:
        worst = max(person.scored, key=lambda face: face.score)
        jpeg, size = found.previews[worst.frame]
        shown.append(
            {
                "id": person.id,
                "face": _webp(Image.fromarray(crops[id(worst)]), FACE_SIDE),
                "frame": _webp(Image.open(io.BytesIO(jpeg)), PREVIEW_SIDE),
                "size": size,
                "box": worst.box,
                "time": worst.seconds,
                "score": worst.score,
            }
        )
    return shown


def write(path: Path, files: Sequence[Path], read: Callable[[Path], Entry], about: list[str], threshold: float) -> None:
    """Only one file's entry is in memory at a time."""
    scores = {file: read(file)["result"]["score"] for file in files}
    ranked = sorted((file for file in scores if scores[file] is not None), key=lambda file: -scores[file])
    unscored = [file for file in scores if scores[file] is None]

    def entries(files: Sequence[Path], start: int = 0) -> Iterator[Entry]:
        for rank, file in enumerate(files[start : start + GROUP], start + 1):
            entry = read(file)
            for shown in entry["pictures"] if rank > LARGE_PICTURES else ():
                for name, side in (("face", FACE_SIDE), ("frame", PREVIEW_SIDE)):
                    shown[name] = _webp(Image.open(io.BytesIO(base64.b64decode(shown[name]))), side // 2)
            bar.update()
            yield entry | {"rank": rank}

    def groups(files: Sequence[Path]) -> Iterator[dict[str, Any]]:
        for start in range(0, len(files), GROUP):
            end = min(start + GROUP, len(files))
            ends = scores[files[start]], scores[files[end - 1]]
            yield {"first": start + 1, "last": end, "scores": ends, "entries": entries(files, start)}

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(printable=tables.printable, clock=outputs.clock, spans=outputs.spans_text)
    template = environment.from_string(Path(__file__).with_suffix(".html.jinja").read_text(encoding="utf-8"))
    page = template.stream(
        about=about, threshold=threshold, ranked=groups(ranked), unscored=groups(unscored), unscored_count=len(unscored)
    )
    with progress_bar("Writing the review", len(scores), "file", leave=False) as bar, storage.staged(path) as draft:
        page.dump(str(draft), "utf-8")


def _webp(picture: Image.Image, side: int) -> str:
    picture.thumbnail((side, side))
    picture.save(encoded := io.BytesIO(), "WEBP", quality=60, method=2)
    return base64.b64encode(encoded.getvalue()).decode()
