"""Celeb-DF, version 2 (Li et al., 2020)."""

from relafjax.data.celeb_df import CelebDF


class CelebDFv2(CelebDF):
    name = "celeb_df_v2"
    FOLDERS = ("Celeb-DF-v2", "Celeb-DF")

    def official_counts(self) -> dict[str, int]:
        return {"test": 518} if self.config == "disjoint" else {"test": 518, "train": 6011}
