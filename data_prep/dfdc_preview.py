"""The Deepfake Detection Challenge's preview (Dolhansky et al., 2019)."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import FAKE, LABELS, Clip
from relafjax.errors import UserError


class DFDCPreview(ClipBuilder):
    name = "dfdc_preview"
    FOLDERS = ("dfdc_preview_set", "DFDCP", "DFDC-Preview")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Request it at https://ai.meta.com/datasets/dfdc."

    def list_clips(self) -> Iterator[Clip]:
        index = layout.find(self.source, "dataset.json", "dfdc_preview_set/dataset.json")
        if index is None:
            raise self.not_found("no dataset.json")
        found = {}
        for name, entry in layout.read_entries(index).items():
            relative = PurePosixPath(name.replace("\\", "/"))
            label, split = str(entry.get("label")).lower(), str(entry.get("set")).lower()
            if label not in LABELS or split not in ("train", "test"):
                raise UserError(f"{index}, {name}: expected a label of real or fake, and a set of train or test.")
            method = relative.parts[0]
            if method not in found:
                found[method] = layout.videos(layout.find(index.parent, method))
            fields = relative.stem.split("_")
            if LABELS.index(label) == FAKE:
                # The face's donor comes first in a fake's name, unless the entry says otherwise.
                del fields[1 if len(fields) > 1 and fields[0] == str(entry.get("target_id")) else 0]
            path = found[method].get(relative.stem, index.parent / relative)
            yield Clip(path, LABELS.index(label), split, method, group="_".join(fields))
