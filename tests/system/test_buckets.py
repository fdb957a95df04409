"""`gs://` paths, against an emulator of Cloud Storage on loopback."""

import pytest
from helpers import TINY, flags, read_json, start

from experiments.local_bucket import LocalBucket
from relafjax.main import main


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
    assert not [each for each in bucket.log if each.status == 429 and "tensorboard" in each.name][4:]
    run("export", "gs://bucket/run", tmp_path / "model", "--model_class=own_models:Tiny")

    assert main(["--config=in_dataset", f"--workdir={tmp_path}/local", *flags(settings)]) == 0
    assert read_json(tmp_path / "model/model.json") == read_json(tmp_path / "local/model/model.json")
