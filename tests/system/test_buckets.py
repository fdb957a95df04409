"""`gs://` paths, against an emulator of Cloud Storage on loopback."""

import pytest
from helpers import TINY, flags, read_json, start

from experiments.local_bucket import LocalBucket
from relafjax.main import main
from relafjax.system import locks


@pytest.fixture
def bucket():
    with LocalBucket() as bucket, bucket.in_this_process():
        yield bucket


def test_records_runs_and_models_can_live_in_a_bucket(bucket, crops, tmp_path):
    def run(*arguments):
        process = start(arguments)
        output = process.communicate(timeout=200)[0]
        assert process.returncode == 0, output
        return output

    settings = {**TINY, "data.train": crops, "train.schedule": "constant"}
    remote = [
        "--config=in_dataset",
        "--workdir=gs://bucket/run",
        *flags({**settings, "data.records": "gs://bucket/records"}),
    ]
    run(*remote, "--config.train.steps=4")
    assert "Resuming from step 4" in run(*remote)
    run("export", "gs://bucket/run", tmp_path / "model", "--model_class=own_models:Tiny")

    assert main(["--config=in_dataset", f"--workdir={tmp_path}/local", *flags(settings)]) == 0
    assert read_json(tmp_path / "model/model.json") == read_json(tmp_path / "local/model/model.json")


def test_a_lease_keeps_others_out_only_while_it_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(locks, "_file_lock", locks._lease)

    def refuse():
        raise BlockingIOError

    (tmp_path / ".lock").write_text("a holder that was killed")
    with locks.held(tmp_path, refuse), pytest.raises(BlockingIOError), locks.held(tmp_path, refuse):
        pass
    assert not (tmp_path / ".lock").exists()
