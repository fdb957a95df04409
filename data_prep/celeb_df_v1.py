"""Celeb-DF, version 1 (Li et al., 2020)."""

from relafjax.data.celeb_df import CelebDF


class CelebDFv1(CelebDF):
    name = "celeb_df_v1"
    FOLDERS = ("Celeb-DF-v1", "Celeb-DF")

    def official_counts(self) -> dict[str, int]:
        return {"test": 100} if self.config == "disjoint" else {"test": 100, "train": 1103}
