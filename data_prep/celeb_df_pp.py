"""Celeb-DF++ (Li et al., 2025): version 2's real videos, with 22 kinds of forgery."""

from pathlib import Path

from relafjax.data import layout
from relafjax.data.celeb_df import CelebDF, method_name

SCENARIOS = ("FaceSwap", "FaceReenact", "TalkingFace")


class CelebDFPlusPlus(CelebDF):
    name = "celeb_df_pp"
    FOLDERS = ("Celeb-DF++", "Celeb-DF-v3", "Celeb-DF-PP")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Request it at https://github.com/OUC-VAS/Celeb-DF-PP."

    @property
    def footage(self) -> tuple[str, ...]:
        return ("celeb_df_v2",)

    def official_counts(self) -> dict[str, int]:
        return {"test": 178 + 5240}

    def folders(self) -> dict[str, Path | None]:
        scenarios = filter(None, (layout.find(self.source, f"Celeb-synthesis/{name}") for name in SCENARIOS))
        fakes = {method_name(folder.name): folder for parent in scenarios for folder in sorted(parent.glob("[!.]*/"))}
        return {name: layout.find(self.source, name) for name in ("Celeb-real", "YouTube-real")} | fakes
