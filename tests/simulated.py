"""Score files of detectors that are made up, so that the truth about them is known."""

import numpy as np
import scipy.special


def simulate(random, gains, seed_spread=0.0, own_noise=0.3, sources=70, frames=3):
    """A run for each gain. All find the same videos hard, and each has its own luck, in training and on each video."""
    labels = np.tile(np.repeat([0, 1], frames), sources)
    source_of = np.repeat(np.arange(sources), 2 * frames)
    shared = random.normal(0, 0.5, sources)[source_of] + random.normal(0, 0.8, 2 * sources).repeat(frames)
    runs = []
    for gain in gains:
        own = random.normal(0, own_noise, 2 * sources).repeat(frames) + random.normal(0, 0.05, len(labels))
        runs.append(scipy.special.expit((labels - 0.5) * (1 + gain + random.normal(0, seed_spread)) + shared + own))
    return labels, source_of, runs


def write(folder, labels, scores, frames=3, name="scores/set.csv"):
    rows = (
        f"m{label}/{row // (2 * frames)},{row % frames},m{label},{label},{score}"
        for row, (label, score) in enumerate(zip(labels, scores, strict=True))
    )
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("\n".join(["video,frame,method,label,score", *rows]))
    return str(folder)
