import bz2
import functools
import hashlib
import http.server
import subprocess
import sys
import threading

import pytest
from helpers import ROOT

from relafjax import config
from relafjax.errors import UserError
from relafjax.main import main, parse
from relafjax.system import downloads, plugins


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: VERB"),
        (["trian"], "invalid choice"),
        (["--config=dmeo"], "Did you mean demo?"),
        (["--config=gone.py"], "no config file gone.py"),
        (["--config=demo", "--config.train.step=5"], "Did you mean train.steps?"),
        (["--config=demo", "--config.train.steps=many"], "whole number, not 'many'"),
        (["--config=demo", "--config.train.steps=1.5"], "whole number"),
        (["--config=demo", "--config.train.steps"], "needs a value"),
        (["--config=demo", "--config.train.batch_size=0"], "from 2 to"),
        (["--config=demo", "--config.train.schedule=linear"], "Unknown train.schedule"),
        (["--config=demo", "--config.data.faces.crop=template"], "need YuNet"),
        (["--config=demo", "--config.sources.facefornsics=x"], "Did you mean sources.faceforensics?"),
        (["--config=demo", "--config.data.methods=swop"], "Did you mean swap?"),
        (["--config=demo", "--config.data.test=demo+blur6"], "from 0 to 5"),
        (["inspect", "faceforensics/c24", "."], "Did you mean faceforensics/c"),
        (["--config=demo", "--config.model.attention_norm=no"], "must be true or false"),
        (["inspect", "dfdc", "gone"], "does not exist"),
        (["predict", "gone", "a.jpg"], "no model folder gone"),
        (["report", "gone"], "no score files"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, capsys):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_overrides_take_the_type_of_what_they_replace():
    words = [
        "--config=demo",
        "--config.train.steps",
        "1e3",
        "--config.data.augment.flip=False",
        "--config.model.width=1",
        "--config.data.test=2024",
    ]
    loaded = config.load("demo", parse(words).overrides)
    assert (
        repr([loaded.train.steps, loaded.data.augment.flip, loaded.model.width, loaded.data.test])
        == "[1000, False, 1.0, '2024']"
    )


def test_every_config_loads_and_every_key_is_documented():
    assert all(config.load(name).data.train for name in plugins.names("config"))
    manual = (ROOT / "docs/configuration.md").read_text()
    assert [key for key in config.flatten(config.defaults().to_dict()) if f"`{key}`" not in manual] == []


def test_help_imports_nothing_heavy():
    script = (
        "import sys, relafjax.main as m; m.parser().format_help(); print({'jax', 'numpy', 'cv2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_downloads_are_checked_and_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAFJAX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "m.bz2").write_bytes(bz2.compress(b"model"))
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/m.bz2"
    download = functools.partial(downloads.Download, "the model", "m.dat", url, variable="MODEL_FILE")
    try:
        with pytest.raises(UserError, match=r"checksum differs.*save it unpacked as .*m\.dat, or set MODEL_FILE"):
            download("0" * 64).path()
        assert not list((tmp_path / "cache").iterdir())
        right = download(hashlib.sha256(b"model").hexdigest())
        assert right.path().read_bytes() == b"model"
    finally:
        server.shutdown()
        server.server_close()
    assert right.path() == tmp_path / "cache/m.dat"
    monkeypatch.setenv("MODEL_FILE", str(tmp_path / "m.bz2"))
    with pytest.raises(UserError, match="is not the model"):
        right.path()
