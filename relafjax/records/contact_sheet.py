"""A sheet of crops from across a set of records, for checking by eye what the detector found."""

import io

import numpy as np
from etils import epath
from PIL import Image, ImageDraw

from relafjax.records.crops import Crops
from relafjax.system import storage

COLUMNS, ROWS, TILE, CAPTION = 10, 6, 144, 16
COLOURS = ("#9be09b", "#ffa39b")  # real, fake


def write_contact_sheet(path: epath.PathLike, examples: Crops) -> None:
    count = min(len(examples), COLUMNS * ROWS)
    sheet = Image.new("RGB", (min(count, COLUMNS) * TILE, -(-count // COLUMNS) * (TILE + CAPTION)))
    rows = np.linspace(0, len(examples) - 1, count).astype(int).tolist()
    for place, example in enumerate(examples.__getitems__(rows)):
        tile = Image.new("RGB", (TILE, TILE + CAPTION))
        tile.paste(Image.fromarray(example["image"]).resize((TILE, TILE)))
        caption = example["video"].decode().replace("\n", " ")[-26:]
        ImageDraw.Draw(tile).text((2, TILE + 1), caption, COLOURS[example["label"]])
        sheet.paste(tile, (place % COLUMNS * TILE, place // COLUMNS * (TILE + CAPTION)))
    buffer = io.BytesIO()
    sheet.save(buffer, "JPEG", quality=90)
    storage.write_bytes(path, buffer.getvalue())
