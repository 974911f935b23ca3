import hashlib
import json
import os
import shutil
from collections import defaultdict

import pytest
from PIL import Image
from typer.testing import CliRunner

import xraytune
from xraytune import InputError
from xraytune.cli.main import app
from xraytune.config.config import Config, read_given, with_defaults
from xraytune.data import ingest, listing, pending, writer
from xraytune.data.options import IngestSettings
from xraytune.data.pending import PendingSource
from xraytune.paths import writable
from xraytune_trials.description import read_info
from xraytune_trials.shards import read_split


@pytest.fixture
def source(images, tmp_path):
    return shutil.copytree(images, tmp_path / "source")


@pytest.fixture
def spoilt(source):
    first, second, third, fourth, fifth = sorted((source / "clear").iterdir())[:5]
    Image.open(first).save(first, "JPEG")
    first.write_bytes(first.read_bytes()[:-150])
    second.write_bytes(b"")
    third.unlink()
    table = (source / "labels.csv").read_text().replace(f"{fourth.name},clear", f"{fourth.name},cl")
    (source / "labels.csv").write_text(f"{table}clear/{fifth.name},patchy,x\n")
    return [first.name, second.name, third.name, "'cl'", fifth.name]


def test_shards_hold_the_images_split_by_patient(images, shards, rows_of):
    info, rows = json.loads((shards / "dataset.json").read_text()), rows_of(shards)
    assert [info[key] for key in ("format_version", "height", "width", "channels")] == [
        1,
        32,
        32,
        1,
    ]
    assert rows.keys() == {str(f.relative_to(images)) for f in images.rglob("*.png")}
    splits = defaultdict(set)
    for path, row in rows.items():
        assert row["pixels"] == Image.open(images / path).tobytes()
        assert path.startswith(f"{row['label']}/{row['patient']}")
        splits[row["patient"]].add(row["split"])
    assert {len(found) for found in splits.values()} == {1}
    for name in info["classes"]:
        total = sum(counts[name] for counts in info["counts"].values())
        assert abs(info["counts"]["test"][name] - 0.15 * total) <= 1


def test_many_small_shards_hold_the_same_rows(images, shards, rows_of, monkeypatch, tmp_path):
    monkeypatch.setattr(writer, "ROW_GROUP_ROWS", 5)
    monkeypatch.setattr(writer, "ROW_GROUPS", 3)
    xraytune.ingest(images, tmp_path / "data")
    assert len(list((tmp_path / "data" / "train").iterdir())) > 3
    assert list(rows_of(tmp_path / "data").items()) == list(rows_of(shards).items())


def test_all_problems_are_reported_together_and_nothing_is_left(source, spoilt, tmp_path):
    with pytest.raises(InputError, match="Images by label: ") as refusal:
        xraytune.ingest(source, tmp_path / "new" / "data")
    assert [name for name in spoilt if name not in str(refusal.value)] == []
    assert list(tmp_path.iterdir()) == [source]
    with pytest.raises(InputError) as in_a_search:
        PendingSource(source, IngestSettings())
    assert str(in_a_search.value) == str(refusal.value)


def test_skipping_is_counted(source, spoilt, shards, rows_of, tmp_path):
    info = xraytune.ingest(source, tmp_path / "data", skip_bad=True)
    assert info["classes"] == ["clear", "opacity", "patchy"]
    assert info["audit"]["skipped"]["by_kind"] == {
        "missing files": 1,
        "contradictory rows": 1,
        "unreadable files": 2,
        "stray labels": 1,
    }
    rows = rows_of(tmp_path / "data")
    assert len(rows) == len(rows_of(shards)) - len(spoilt)
    assert all(row["pixels"] == Image.open(source / path).tobytes() for path, row in rows.items())


def test_an_existing_folder_is_never_replaced(images, shards, source):
    before = (shards / "dataset.json").read_text()
    assert xraytune.ingest(images, shards) == json.loads(before)
    with pytest.raises(InputError, match="holds another data set"):
        xraytune.ingest(images, shards, size=16)
    with pytest.raises(InputError, match="is not a data set"):
        xraytune.ingest(images, source)
    assert (shards / "dataset.json").read_text() == before


def test_a_full_disk_leaves_nothing_half_written(images, monkeypatch, tmp_path):
    def full(folder, info):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(ingest, "write_description", full)
    with pytest.raises(InputError, match="No space left"):
        xraytune.ingest(images, tmp_path / "data")
    assert list(tmp_path.iterdir()) == []


def test_input_past_a_limit_is_refused_before_decoding(images, monkeypatch, tmp_path):
    monkeypatch.delattr(ingest, "read_cases")
    usage = shutil.disk_usage(tmp_path)._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match=r"1\.0 GB free"):
        xraytune.ingest(images, tmp_path / "data", size=4096)
    monkeypatch.setattr(listing, "MAX_FILES", 50)
    with pytest.raises(InputError, match="over 50 files"):
        xraytune.ingest(images, tmp_path / "data")


@pytest.mark.parametrize(("every", "channels"), [(1, 3), (3, 1)])
def test_a_set_has_colour_if_most_of_its_images_do(every, channels, source, rows_of, tmp_path):
    for file in sorted(source.rglob("*.png"))[1::every]:
        grey = Image.open(file)
        Image.merge("RGB", [grey, grey.point(lambda v: v // 2), grey.point(lambda v: 0)]).save(file)
    assert xraytune.ingest(source, tmp_path / "data")["channels"] == channels
    for path, row in rows_of(tmp_path / "data").items():
        image = Image.open(source / path).convert("RGB" if channels == 3 else "L")
        assert row["pixels"] == image.tobytes()


def test_a_missing_shard_is_noticed(shards, tmp_path):
    copy = shutil.copytree(shards, tmp_path / "data")
    shutil.rmtree(copy / "validation")
    with pytest.raises(InputError, match="damaged or incomplete"):
        read_split(copy, "validation")


def test_options_survive_a_configuration_and_its_frozen_form(tmp_path):
    (tmp_path / "search.yaml").write_text(
        "data: x\nout: y\ningest:\n  where: {view: [PA, AP*]}\n  skip_bad: yes\n"
        "  relabel:\n    No Finding:\n    007: '1.0'\n    '*': other\n"
    )
    words = ["ingest.columns.label=finding", r"ingest.patient_pattern=p\d{3}"]
    config = Config(with_defaults(read_given([tmp_path / "search.yaml", *words], {}), False))
    expected = IngestSettings(
        where=("view=PA", "view=AP*"),
        skip_bad=True,
        relabel=("No Finding=", "007=1.0", "*=other"),
        columns=("label=finding",),
        patient_pattern=r"p\d{3}",
    )
    assert IngestSettings.from_flat(config.values) == expected
    frozen = Config.from_plain(json.loads(json.dumps(config.as_plain())))
    assert IngestSettings.from_flat(frozen.values) == expected


def test_a_signature_changes_with_the_data_set_and_not_with_its_place(images, source):
    def signature(folder=source, **options):
        return PendingSource(folder, IngestSettings.checked(options)).signature()

    assert signature() == signature(images)
    options = [
        {"size": 16},
        {"exclude": "patchy"},
        {"columns": "patient="},
        {"where": "label!=clear"},
        {"relabel": "clear=normal"},
        {"patient_pattern": r"\d+"},
        {"skip_bad": True},
        {"keep_masks": True},
    ]
    assert len({signature(), *(signature(**option) for option in options)}) == len(options) + 1
    file = min(source.rglob("*.png"))
    file.write_bytes(file.read_bytes()[::-1])  # as long as before
    assert signature() != signature(images)


def test_a_large_source_is_read_again_only_if_a_file_was_touched(source, monkeypatch, tmp_path):
    def signature():
        return PendingSource(source, IngestSettings()).signature()

    first = signature()
    monkeypatch.setenv("XRAYTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pending, "LARGE_BYTES", 0)
    monkeypatch.setattr(pending, "SETTLED_SECONDS", 0)
    assert signature() == first
    with monkeypatch.context() as unable:
        unable.delattr(hashlib, "file_digest")
        assert signature() == first
    file = min(source.rglob("*.png"))
    before = file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # a coarse clock
        file.chmod(before.st_mode)
    assert signature() != first


def test_the_commands_options_are_the_settings(images, tmp_path):
    options = ["--where", "label!=patchy", "--relabel", "clear=normal", "--size", "8", "--skip-bad"]
    words = ["ingest", str(images), "--out", str(tmp_path / "data"), "--json", *options]
    info = json.loads(CliRunner().invoke(app, words).stdout)
    assert (info["classes"], info["width"]) == (["normal", "opacity"], 8)


@pytest.mark.slow
def test_a_source_and_its_table_may_be_on_s3(images, shards, bucket, tmp_path):
    with writable(bucket, "--out") as folder:
        shutil.copytree(images, folder, dirs_exist_ok=True)
    table = f"{bucket}/labels.csv"
    for source, labels in ((table, ()), (bucket, ()), (images, table)):
        info = xraytune.ingest(source, tmp_path / "data", labels=labels)
        assert info["fingerprint"] == read_info(shards).fingerprint
