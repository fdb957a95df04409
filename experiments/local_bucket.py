"""A stand-in for Cloud Storage on loopback, with the limits that its documentation gives and an emulator leaves out.

with LocalBucket(latency=0.05) as bucket:
    subprocess.run([..., "--workdir=gs://bucket/run"], env=os.environ | bucket.environment)
"""

import contextlib
import functools
import http.server
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, NamedTuple, Self
from unittest import mock

import fsspec
from etils.epath import backend
from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import buckets
from gcp_storage_emulator.storage import Storage

NAME = "bucket"
CREDENTIALS = {"token": "anon", "project": "test"}


class Exchange(NamedTuple):
    method: str
    name: str  # of the object; empty for a listing, or the start of an upload
    status: int
    size: int  # of the answer, in bytes


class LocalBucket:
    """`gs://bucket`, in memory. It honours generation preconditions, and answers 429 to writes that come too fast.

    Attributes:
        latency: Seconds added to each request. Requests wait side by side.
        write_gap: The fewest seconds between two writes to one name.
        fault: Given a request's method and object, a status to fail it with, or None.
        log: Every request so far.
    """

    def __init__(self, latency: float = 0.0, write_gap: float = 1.0) -> None:
        self.latency, self.write_gap = latency, write_gap
        self.fault: Callable[[str, str], int | None] = lambda method, name: None
        self.log: list[Exchange] = []
        self._written: dict[str, float] = {}
        self._lock = threading.Lock()
        self._storage = _Storage(use_memory_fs=True)
        buckets.create_bucket(NAME, self._storage)
        self._server = _Server(("127.0.0.1", 0), functools.partial(_Handler, self))

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def environment(self) -> dict[str, str]:
        """Under which every client library talks to this bucket alone, and finds none of the user's credentials."""
        address = f"127.0.0.1:{self._server.server_port}"
        endpoints = "STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL", "CLOUD_STORAGE_EMULATOR_ENDPOINT"
        return {
            **dict.fromkeys(endpoints, f"http://{address}"),
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address),
            "FSSPEC_GCS": json.dumps(CREDENTIALS),
            # Orbax asks Google's own address about a bucket's layout, unless it finds no credentials.
            "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "test",
            "GOOGLE_CLOUD_PROJECT": "test",
        }

    @contextlib.contextmanager
    def in_this_process(self) -> Iterator[Self]:
        """For gcsfs and epath, and for processes started meanwhile. TensorStore reads its address only once."""
        settings = {**fsspec.config.conf.get("gcs", {}), **CREDENTIALS}
        with mock.patch.dict(os.environ, self.environment), mock.patch.dict(fsspec.config.conf, gcs=settings):
            try:
                yield self
            finally:
                fsspec.get_filesystem_class("gs").clear_instance_cache()
                backend.fsspec_backend._get_filesystem.cache_clear()

    def answer(self, request: server.Request, response: server.Response) -> None:
        time.sleep(self.latency)
        routes = ((re.fullmatch(pattern, request.path), handlers) for pattern, handlers in server.HANDLERS)
        match, handlers = next(((match, handlers) for match, handlers in routes if match), (None, {}))
        request.set_match(match)
        with self._lock:
            name = self._name(request)
            known = request.method in handlers
            if status := self.fault(request.method, name) or (self._refusal(request, name) if known else 404):
                response.status = HTTPStatus(status)
                if status != HTTPStatus.NOT_MODIFIED:
                    response.json({"error": {"code": status, "message": response.status.phrase}})
            else:
                handlers[request.method](request, response, self._storage)
                if name and response.status < 300 and request.method != "GET":
                    self._written[name] = time.monotonic()
            response["x-goog-generation"] = self._generation(name)
            self.log.append(Exchange(request.method, name, int(response.status), len(response._content)))

    def _name(self, request: server.Request) -> str:
        parts, query = request.params or {}, request.query
        if "upload_id" in query:
            with contextlib.suppress(NotFound):
                return self._storage.get_resumable_file_obj(query["upload_id"][0])["name"]
        if query.get("uploadType") in (["media"], ["multipart"]):
            return query["name"][0] if "name" in query else request.data["meta"]["name"]
        return parts.get("dest_object_id") or parts.get("object_id", "")

    def _generation(self, name: str) -> str:
        try:
            return self._storage.get_file_obj(NAME, name)["generation"]
        except NotFound:
            return "0"

    def _refusal(self, request: server.Request, name: str) -> int | None:
        if not name:
            return None
        query, generation = request.query, [self._generation(name)]
        if query.get("generation", generation) != generation:
            return HTTPStatus.NOT_FOUND
        if request.method != "GET" and time.monotonic() < self._written.get(name, -self.write_gap) + self.write_gap:
            return HTTPStatus.TOO_MANY_REQUESTS
        if generation == ["0"] and request.method in ("GET", "DELETE"):
            return HTTPStatus.NOT_FOUND
        if query.get("ifGenerationMatch", generation) != generation:
            return HTTPStatus.PRECONDITION_FAILED
        return HTTPStatus.NOT_MODIFIED if query.get("ifGenerationNotMatch") == generation else None


class _Storage(Storage):
    """The emulator would copy a whole object for each range that is read of it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._content = functools.lru_cache(1024)(lambda bucket, name, _: Storage.get_file(self, bucket, name))

    def get_file(self, bucket: str, name: str, *_: Any, **__: Any) -> bytes:
        return self._content(bucket, name, self.get_file_obj(bucket, name)["generation"])


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024  # Clients connect in bursts.

    def handle_error(self, *_: Any) -> None:
        """Clients are killed on purpose."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, bucket: LocalBucket, *arguments: Any) -> None:
        self._bucket = bucket
        super().__init__(*arguments)

    def do_GET(self) -> None:
        request, response = server.Request(self, self.command), server.Response(self)
        _ = request.data  # A body that was left unread would be taken for the next request.
        self._bucket.answer(request, response)
        response.close()

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_: Any) -> None:
        pass
