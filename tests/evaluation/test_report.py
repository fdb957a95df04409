import html.parser
import shutil

import numpy as np
import pytest
from helpers import portrait, read_csv, read_json, write_video
from sklearn.metrics import roc_auc_score

from relafjax.main import main

HOSTILE = "<script>alert(1)</script>.mp4"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def write_scores(folder, rows):
    (folder / "scores").mkdir(parents=True)
    (folder / "scores/set.csv").write_text("\n".join(["video,frame,method,label,score", *rows]))
    return str(folder)


def test_metrics_come_from_the_score_file_and_keep_methods_apart(trained):
    rows, summary = (
        read_csv(trained / "scores/faceforensics_c23.csv"),
        read_json(trained / "metrics.json")["faceforensics/c23"],
    )
    assert (summary["frame"]["n"], summary["video"]["n"], summary["coverage"]) == (40, 10, {"ok": 10})
    for figures, kept in ((summary, None), (summary["methods"]["FaceSwap"], ("original", "FaceSwap"))):
        labels, scores = np.array([(r["label"], r["score"]) for r in rows if not kept or r["method"] in kept], float).T
        assert figures["frame"]["auc"] == pytest.approx(roc_auc_score(labels, scores))
    assert "no pretrained weights" in summary["caveats"]


def test_names_stay_text_and_the_page_fetches_nothing(trained, tmp_path):
    rows = ["path,label,method"]
    for index, folder in enumerate(("a", "b", "gone")):
        path = tmp_path / folder / HOSTILE
        if folder != "gone":
            path.parent.mkdir(parents=True)
            write_video(path, [portrait()] * 2)  # The same face under both labels: one must be a mistake.
        rows.append(f"{folder}/{HOSTILE},{min(index, 1)},<img src=x>{index}")
    rows.append(f"a/{HOSTILE}x,1,<img src=x>2")
    (tmp_path / "m.csv").write_text("\n".join(rows))
    output = tmp_path / "<b>$x^$"
    assert main(["evaluate", str(trained), "manifest", str(tmp_path / "m.csv"), f"--output={output}"]) == 0
    assert main(["report", str(output), str(trained), f"--output={tmp_path}/both.html"]) == 0
    for page in (Page(output / "report.html"), Page(tmp_path / "both.html")):
        assert "script" not in page.tags
        assert all(link.startswith("data:") for link in page.links)
        assert all(text in page.text for text in (HOSTILE, "<img src=x>", "<b>$x^$", "Worst mistakes", "Missing: 2"))


def test_one_class_says_why_auc_is_undefined(tmp_path):
    assert main(["report", write_scores(tmp_path, ["m/a,0,m,1,0.9", "m/b,0,m,1,0.2"])]) == 0
    assert "No real clip was scored" in Page(tmp_path / "report.html").text
    assert read_json(tmp_path / "metrics.json")["set"]["video"] == {
        "auc": None,
        "acc": 0.5,
        "ap": None,
        "eer": None,
        "tpr_at_1": None,
        "tpr_at_10": None,
        "n": 2,
    }


def test_evaluate_never_replaces_another_models_results(trained, data_root, tmp_path, capsys):
    write_scores(tmp_path / "out", ["m/a,0,m,1,0.9"])
    assert main(["evaluate", str(trained), "dfdc", str(data_root / "DFDC"), f"--output={tmp_path}/out"]) == 2
    assert "another model's results" in capsys.readouterr().err

    run = shutil.copytree(trained, tmp_path / "run")
    assert main(["evaluate", str(run), "dfdc", str(data_root / "DFDC"), f"--output={run}"]) == 0
    assert set(read_json(run / "metrics.json")) == {"dfdc", "faceforensics/c23"}
    assert read_json(run / "config.json") == read_json(trained / "config.json")
