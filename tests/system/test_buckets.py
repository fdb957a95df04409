"""`gs://` paths, against an emulator of Cloud Storage on loopback."""

import json
import socketserver

import portpicker
import pytest
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import create_server
from helpers import TINY, flags, read_json, start

from relafjax.main import main
from relafjax.system import locks


@pytest.fixture
def bucket(monkeypatch):
    """The environment under which every client library talks to the emulator alone, and seeks no credentials."""
    download = objects.download

    def download_with_generation(request, response, storage):
        """Cloud Storage sends this header and TensorStore needs it, but the emulator leaves it out."""
        download(request, response, storage)
        if response.status < 300:
            stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = stored["generation"]

    monkeypatch.setattr(objects, "download", download_with_generation)
    monkeypatch.setattr(socketserver.TCPServer, "request_queue_size", 1024)  # TensorStore connects in bursts.
    port = portpicker.pick_unused_port()
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    url = f"http://127.0.0.1:{port}"
    yield {
        **dict.fromkeys(("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL", "CLOUD_STORAGE_EMULATOR_ENDPOINT"), url),
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), f"127.0.0.1:{port}"),
        "FSSPEC_GCS": json.dumps({"token": "anon", "project": "test"}),
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "test",
        "GOOGLE_CLOUD_PROJECT": "test",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    }
    server.stop()


def test_records_runs_and_models_can_live_in_a_bucket(bucket, crops, tmp_path):
    def run(*arguments):
        process = start(arguments, **bucket)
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
