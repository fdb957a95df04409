"""Each dataset's layout, in miniature, with generated clips."""

import json

import cv2
import numpy as np

from relafjax.data import synthetic

METHODS = ("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures")
PAIRS = {"train": [["000", "003"], ["001", "002"]], "val": [["004", "005"]], "test": [["006", "007"]]}


def touch(path, *_):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def film(path, target, donor=None):
    synthetic.write_clip(path, target, donor, frames=4)


def write_json(path, value):
    touch(path)
    path.write_text(json.dumps(value))


def faceforensics(root, make=film, qualities=("c23",), pairs=PAIRS, methods=METHODS):
    for split, members in pairs.items():
        write_json(root / "splits" / f"{split}.json", members)
        for target, donor in [ordered for pair in members for ordered in (pair, pair[::-1])]:
            for quality in qualities:
                make(root / f"original_sequences/youtube/{quality}/videos/{target}.mp4", int(target))
                for method in methods:
                    path = root / f"manipulated_sequences/{method}/{quality}/videos/{target}_{donor}.mp4"
                    make(path, int(target), int(donor))
    return root


def dfd(root, make=film, qualities=("c23",), fakes=1):
    for quality in qualities:
        for actor in (11, 12):
            make(root / f"original_sequences/actors/{quality}/videos/{actor}__kitchen_pan.mp4", actor)
            for donor in range(13, 13 + fakes):
                name = f"{actor}_{donor}__kitchen_pan__YVGY8LOK.mp4"
                make(root / f"manipulated_sequences/DeepFakeDetection/{quality}/videos/{name}", actor, donor)
    return root


def celeb_df(root, make=film):
    for person in range(20, 25):
        make(root / f"Celeb-real/id{person}_0000.mp4", person)
        make(root / f"Celeb-synthesis/id{person}_id30_0000.mp4", person, 30)
    (root / "List_of_testing_videos.txt").write_text("1 Celeb-real/id20_0000.mp4\n0 Celeb-synthesis/id20_id30_0000.mp4")
    return root


def dfdc(root, make=film, parts=3):
    for part in range(parts):
        folder = root / "train" / f"dfdc_train_part_{part}"
        real, fake = f"real{part}.mp4", f"fake{part}.mp4"
        make(folder / real, 40 + part)
        make(folder / fake, 40 + part, 39)
        write_json(folder / "metadata.json", {real: {"label": "REAL"}, fake: {"label": "FAKE", "original": real}})
    make(root / "test/aaa.mp4", 50)
    make(root / "test/bbb.mp4", 51, 52)
    (root / "test/labels.csv").write_text("filename,label\naaa.mp4,0\nbbb.mp4,1\n")
    return root


def dfdc_preview(root, make=film):
    entries = {}
    for target, split in ((60, "train"), (61, "train"), (62, "test")):
        real, fake = (
            f"original_videos/{target}/{target}_A_001.mp4",
            f"method_A/{target}/{target}_A/59_{target}_A_001.mp4",
        )
        make(root / real, target)
        make(root / fake, target, 59)
        entries |= {real: {"label": "real", "set": split}, fake: {"label": "fake", "set": split, "target_id": target}}
    write_json(root / "dataset.json", entries)
    return root


def write_crop(path, person, fake):
    touch(path)
    picture = synthetic.Person(person).draw()[32:128, 32:128, ::-1].clip(0, 255).astype(np.uint8)
    picture = cv2.resize(picture, (32, 32), interpolation=cv2.INTER_NEAREST)
    cv2.imwrite(str(path), picture[..., ::-1] if fake else picture)


def deepfakebench(root):
    for name in ("FaceForensics++", "Celeb-DF-v2", "DFDC", "DFDCP", "DeepFakeDetection"):
        classes = {}
        for fake, kind in enumerate(("some_real", "some_fake")):
            for person, split in enumerate(("train", "val", "test")):
                frames = [f"{name}/{kind}/frames/{person}/{frame:03}.png" for frame in (0, 7)]
                for frame in frames:
                    write_crop(root / "datasets/rgb" / frame, person, fake)
                classes.setdefault(kind, {})[split] = {str(person): {"label": kind, "frames": frames}}
        write_json(root / f"preprocessing/dataset_json/{name}.json", {name: classes})
    return root


def everything(root):
    faceforensics(root / "FaceForensics++", qualities=("raw", "c23", "c40"))
    dfd(root / "FaceForensics++", qualities=("raw", "c23"))
    celeb_df(root / "Celeb-DF-v2")
    dfdc(root / "DFDC")
    dfdc_preview(root / "dfdc_preview_set")
    deepfakebench(root / "DeepfakeBench")
    return root


def crop_manifest(root):
    """13 test crops, which no mesh divides."""
    rows = ["path,label,split"]
    for person, split in enumerate(["train"] * 22 + ["val"] * 8 + ["test"] * 13):
        fake = person % 3 > 0
        write_crop(root / f"{person}.png", person, fake)
        rows.append(f"{person}.png,{'fake' if fake else 'real'},{split}")
    (root / "manifest.csv").write_text("\n".join(rows))
    return root / "manifest.csv"
