"""s3:// addresses, against a real server."""

import http.server
import os
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import xraytune
from search_support import wait_until
from xraytune import InputError
from xraytune.paths import address, destination, locate, readable, shown, writable
from xraytune.run.stored import description_of
from xraytune.storage import cache, service, upload
from xraytune.storage import s3 as s3_module
from xraytune.storage.probe import check_from_worker, new_probe, probe_left
from xraytune.storage.s3 import S3Path, in_parallel
from xraytune_trials.description import read_info
from xraytune_trials.messages import Job

FILES = {"dataset.json": b"{}", "train/0.parquet": b"a", "naïve + 100%/a b#?.png": b"b"}


def put(given, files):
    with writable(given, "--out") as folder:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def get(given):
    folder = readable(given, "data")
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def names(given):
    return sorted(found.name for found in locate(given, "data").files())


@pytest.fixture
def downloads(monkeypatch):
    seen, real = [], S3Path.download
    monkeypatch.setattr(S3Path, "download", lambda self, f: seen.append(self.name) or real(self, f))
    return seen


@pytest.mark.parametrize(
    "typed",
    ["s3://lab/a/b/", "S3://lab//a/./b", " s3://lab/a/b ", "s3a://lab/a/b", Path("s3://lab/a/b")],
)
def test_an_address_has_one_spelling(typed):
    assert address(typed, "out") == "s3://lab/a/b"


@pytest.mark.parametrize("typed", ["s3://me:secret@lab/a", "s3://lab/a?key=secret", "s3://"])
def test_a_malformed_address_is_refused_and_not_repeated(typed):
    with pytest.raises(InputError, match="s3://bucket/folder") as refusal:
        address(typed, "out")
    assert "secret" not in str(refusal.value)


def test_an_output_in_a_job_s_temporary_copy_is_refused(tmp_path, monkeypatch):
    copy = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1"
    copy.mkdir(parents=True)
    monkeypatch.chdir(copy)
    with pytest.raises(InputError, match="temporary copy"):
        destination("runs/first", "out")
    assert destination(tmp_path / "run", "out") == tmp_path / "run"


def test_a_folder_is_downloaded_once_and_then_only_its_changes(bucket, downloads):
    put(bucket, FILES)
    put(f"{bucket}-neighbour", {"other": b""})
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(get, [bucket] * 4)) == [FILES] * 4
    assert len(downloads) == len(FILES)
    (locate(bucket, "") / "train/0.parquet").write_bytes(b"c")
    (locate(bucket, "") / "dataset.json").unlink()
    assert get(bucket) == {"train/0.parquet": b"c", "naïve + 100%/a b#?.png": b"b"}
    assert downloads[len(FILES) :] == ["0.parquet"]


def test_one_file_and_nothing_can_be_read_too(bucket, monkeypatch):
    monkeypatch.setattr(s3_module, "MULTIPART_BYTES", 2)
    with writable(f"{bucket}/w.pth", "--out") as file:
        file.write_bytes(b"weights")
    assert readable(f"{bucket}/w.pth", "data").read_bytes() == b"weights"
    nothing = readable(f"{bucket}/w", "data")
    assert not nothing.exists()
    assert shown(f"{nothing} does not exist") == f"{bucket}/w does not exist"


def test_a_listing_goes_past_a_thousand_keys(bucket):
    folder, many = locate(bucket, ""), [f"{number:04}" for number in range(1010)]
    list(in_parallel(lambda name: (folder / name).write_bytes(b""), many))
    assert names(bucket) == folder.names() == many


def test_the_cache_drops_what_is_oldest_and_not_in_use(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XRAYTUNE_CACHE", str(tmp_path))
    monkeypatch.setenv("XRAYTUNE_CACHE_GB", "35e-9")
    copies = []
    for name in "abcd":
        put(f"{bucket}/{name}", {"file": b"ten bytes."})
        copies.append(readable(f"{bucket}/{name}", "data"))
        if name != "a":
            cache._in_use.pop(copies[-1].parent.parent).close()  # as if its process had ended
    assert [copy.exists() for copy in copies] == [True, False, True, True]


def test_a_data_set_on_s3_is_the_one_on_disk_and_is_never_replaced(images, shards, bucket):
    for _ in range(2):
        xraytune.ingest(images, bucket)
    assert get(bucket).keys() == get(shards).keys()
    with pytest.raises(InputError, match="another data set"):
        xraytune.ingest(images, bucket, size=16)
    with pytest.raises(InputError, match="not a data set"):
        xraytune.ingest(images, f"{bucket}/train")
    assert description_of(locate(bucket, "data")).fingerprint == read_info(shards).fingerprint


def test_a_writer_sees_what_is_there_and_leaves_it(bucket):
    put(bucket, FILES)
    with writable(bucket, "--out") as folder:
        assert (folder / "dataset.json").read_bytes() == b"{}"
        assert (folder / "train/0.parquet").exists()
        (folder / "new").write_bytes(b"n")
    assert get(bucket) == FILES | {"new": b"n"}


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_failed_upload_leaves_no_half_of_a_data_set(is_killed, bucket, monkeypatch):
    real, sent = S3Path.upload, []

    def failing(self, file):
        if self.name == "dataset.json":
            sent.extend(names(bucket))
            raise KeyboardInterrupt
        real(self, file)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(S3Path, "upload", failing)
        if is_killed:
            patched.setattr(upload, "_remove", lambda *_: None)
        put(bucket, FILES)
    assert set(sent) >= FILES.keys() - {"dataset.json"}
    assert (get(bucket), bool(names(bucket))) == ({}, is_killed)
    put(bucket, {"dataset.json": b"{}"})
    assert names(bucket) == ["dataset.json"]


@pytest.mark.parametrize(
    ("given", "change", "message"),
    [
        ("s3://absent/a", {}, "no such bucket"),
        ("s3://lab/a", {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "refused access"),
        ("s3://lab/a", {"AWS_ENDPOINT_URL": "127.0.0.1"}, "Invalid endpoint"),
        ("s3://lab/a", {"AWS_PROFILE": "absent"}, "absent.* could not be found"),
    ],
)
def test_a_wrong_setting_is_named(given, change, message, bucket, monkeypatch):
    for name, value in change.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=f"data: cannot use {given}: .*{message}"):
        readable(given, "data")


def test_an_endpoint_that_never_answers_is_given_up(bucket, monkeypatch):
    monkeypatch.setattr(service, "FIRST_CONTACT_SECONDS", 0.1)
    with socket.socket() as unused, pytest.raises(InputError, match="AWS_ENDPOINT_URL") as refusal:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "AWS_ENDPOINT_URL", f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}"
        )
        readable(bucket, "data")
    assert "secret" not in str(refusal.value)


def test_an_outage_is_waited_out(bucket, s3, capsys, monkeypatch):
    monkeypatch.setattr(service, "FIRST_CONTACT_SECONDS", 0)
    monkeypatch.setattr(service.Service, "_warned", 0)
    file = locate(bucket, "out") / "file"
    assert not file.exists()
    with ThreadPoolExecutor(1) as thread:
        with s3.down():
            written = thread.submit(file.write_if, b"kept")
            wait_until(lambda: "Waiting up to 15 min" in capsys.readouterr().err)
        written.result()
    file.write_if(b"kept")  # as when the answer to a request was lost
    assert file.read_bytes() == b"kept"


@pytest.mark.parametrize("vendor", ["LENOVO", "Amazon EC2"])
def test_a_role_is_looked_for_on_ec2_alone(vendor, bucket, tmp_path, monkeypatch):
    asked = []

    class Metadata(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            asked.append(self.path)
            self.send_error(400)

    (tmp_path / "vendor").write_text(vendor)
    monkeypatch.setattr(service, "VENDOR_FILES", [tmp_path / "vendor"])
    service._client.cache_clear()
    with http.server.HTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stand_in = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", stand_in)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
        with pytest.raises(InputError, match="no S3 credentials"):
            readable(bucket, "data")
        server.shutdown()
    assert bool(asked) == (vendor == "Amazon EC2")


def test_the_endpoint_travels_to_a_worker_and_the_keys_do_not(bucket, monkeypatch):
    put(bucket, FILES)
    sent = pickle.dumps(locate(bucket, "data"))
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in sent
    assert os.environ["AWS_ENDPOINT_URL"].encode() in sent
    assert (pickle.loads(sent) / "dataset.json").read_bytes() == b"{}"


def test_a_worker_that_sees_another_run_or_data_set_says_so(shards, tmp_path):
    job = Job(shards, tmp_path, probe=new_probe())
    with pytest.raises(InputError, match=r"out: the worker on .* does not see"):
        check_from_worker(job)
    with probe_left(job, tmp_path, "another"), pytest.raises(InputError, match="data: the worker"):
        check_from_worker(job)
    with probe_left(job, tmp_path, read_info(shards).fingerprint):
        check_from_worker(job)
    assert not list(tmp_path.iterdir())
