import pytest
from helpers import builder, read_csv
from hypothesis import given
from hypothesis import strategies as st
from trees import touch

from relafjax.errors import UserError
from relafjax.main import main
from relafjax.system import tables

CLEAN = "path,label,split\nx/a.mp4,real,train\nx/b.mp4,fake,val\nx/é c.mp4,fake,test\n"


def listed(root, text, encoding="utf-8"):
    for name in ("a.mp4", "b.mp4", "é c.mp4", "1.png", "2.png", "10.png"):
        touch(root / "x" / name)
    (root / "m.csv").write_bytes(text.encode(encoding))
    return builder("manifest", root / "m.csv").clips()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My clips, March\n\n" + CLEAN,
        CLEAN.replace("path,label", "File Path,LABEL").replace("fake", "FAKE").replace("val", "Validation"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.upper(),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("real", "0").replace("fake", "1"),
        CLEAN.replace("x/a.mp4", '"./x/a.mp4"'),
        CLEAN + "x/a.mp4,real,train\n",
        CLEAN.replace("split", "Subset"),
        CLEAN.replace("split", "used for"),
        CLEAN.replace("path,label", "image_path,is_fake").replace(",real", ",False").replace(",fake", ",TRUE"),
        CLEAN.replace("path,label", "filename,is_real").replace(",real", ",1").replace(",fake", ",0"),
        CLEAN.replace("split", "split,notes").replace("val", 'val,"two\nlines"'),
    ],
)
def test_any_saved_form_gives_the_same_clips(tmp_path, text):
    clips = listed(tmp_path, text)
    assert [(c.key, c.label, c.split) for c in clips] == [
        ("fake/b", 1, "val"),
        ("fake/é c", 1, "test"),
        ("real/a", 0, "train"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "x/a.mp4,real,test", "row 5: .*a.mp4 is in test here, and in train in row 2"),
        (CLEAN + "x/a.mp4,fake,train", "row 5: .*other label in row 2"),
        (CLEAN + "\nx/d.mp4,maybe,train", "row 6: the label 'maybe'"),
        (CLEAN + "x/d.mp4,real,holdout", "row 5: the split 'holdout'"),
        (CLEAN + "x/d.mp4,real,", "row 5: it has no split"),
        (CLEAN + ",real,train", "row 5: it has no path"),
        (CLEAN + "x/d,e.mp4,real,train", "row 5: more cells"),
        ("path,label,split,video\nx/1.png,0,train,v\nx/2.png,0,test,v", "row 3: real/v is in test here"),
        ("path,label,split,group\nx/1.png,0,train,g\nx/2.png,1,test,g", "row 3: g is in test here"),
        ("path,label,video\nx/a.mp4,0,v\nx/b.mp4,0,v", "row 3: another file is named real/v"),
        ("path,label,Label\n", "two columns are named 'label'"),
        ("name,class\n", "no header row with the columns path and label"),
        ("path,label\n", "no clips"),
        ("path,label,kind\nx/a.mp4,1,real", "row 2: its label, 1, means fake, but its kind is real"),
        ("path,label\nreal/a.mp4,1\nfake/b.mp4,0", "row 2: its label, 1, means fake, but it lies in real/"),
        ("path,label\nreal_1.mp4,real\nfake_1.mp4,real", "row 3: .*but it is named fake_1.mp4"),
        ("path,is_fake,is_real\nx/a.mp4,true,true", "row 2: .*but its is_real is true"),
        ("path,label,split,set\nx/a.mp4,0,train,test", "row 2: the columns split and set give different splits"),
        ("path,label,subset\nx/a.mp4,0,train\nx/b.mp4,0,extra", "row 3: the split 'extra'"),
        ('path,label,notes\nx/a.mp4,0,"blurry\nx/b.mp4,1,\n', "row 2: a quote is not closed"),
        ('path,label,notes\nx/a.mp4,0,"blurry\nx/b.mp4,1,"dark\n', "row 2: a quote is not closed"),
    ],
)
def test_anything_ambiguous_gets_a_message_with_the_row(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        listed(tmp_path, text)


@pytest.mark.parametrize(("encoding", "separator"), [("utf-16", "\t"), ("cp1252", ";")])
def test_what_excel_saves_is_read(tmp_path, encoding, separator):
    text = (CLEAN + "x/é c.mp4,fake,test\n" * 20).replace(",", separator).replace("\n", "\r\n")
    assert listed(tmp_path, text, encoding) == listed(tmp_path, CLEAN)


def test_columns_under_other_names_and_unused_ones_are_named(tmp_path, capsys):
    listed(tmp_path, "file,class,subset,Camera Model\nx/a.mp4,real,test,one")
    assert main(["inspect", "manifest", str(tmp_path / "m.csv")]) == 0
    printed = capsys.readouterr().out
    assert "Read the split from the column subset.\nThese columns are not used: camera_model." in printed


def test_images_of_one_video_are_one_clip_and_inspect_writes_them_back(tmp_path):
    clips = listed(tmp_path, "path,label,video\nx/10.png,1,=v\nx/2.png,1,=v\nx/1.png,1,=v\nx/a.mp4,0,w")
    assert [path.name for path in clips[0].frames] == ["1.png", "2.png", "10.png"]
    assert main(["inspect", "manifest", str(tmp_path / "m.csv"), f"--output={tmp_path}/out.csv"]) == 0
    assert read_csv(tmp_path / "out.csv")[0]["video"] == "'=v"
    assert builder("manifest", tmp_path / "out.csv").clips() == clips


@given(st.text("=+-@'a\t", max_size=4))
def test_escaping_disarms_formulas_and_can_be_undone(text):
    assert not tables.escape(text).startswith(tuple("=+-@\t"))
    assert tables.unescape(tables.escape(text)) == text
