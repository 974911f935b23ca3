"""Data sets that do not fit in memory."""

import shutil
import tracemalloc

import numpy as np
import psutil
import pyarrow
import pyarrow.parquet
import pytest
import torch

from training_support import EVERY_DEVICE, default_device, losses, open_worker, same, tiny, train
from xraytune_trials.description import SPLITS
from xraytune_trials.errors import InputError
from xraytune_trials.evaluation import inference
from xraytune_trials.shards import read_split
from xraytune_trials.training import device, learner, stockroom
from xraytune_trials.training.stockroom import Stockroom


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """The folder for mapped copies."""
    (tmp_path / "disk").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "disk"))
    return tmp_path / "disk"


def mapped_in(folder):
    return [m for m in psutil.Process().memory_maps() if m.path.startswith(str(folder))]


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("kind", EVERY_DEVICE)
@pytest.mark.parametrize("changes", [{"train__folds": 2}, {"model__freeze": True}])
def test_a_mapped_set_trains_as_a_resident_one(kind, changes, shards, disk, tmp_path, monkeypatch):
    settings, results = tiny(train__epochs=2, train__image_size=40, **changes), []
    monkeypatch.setattr(inference, "CHUNK_PIXELS", 7 * 40**2)
    monkeypatch.setattr(learner, "IN_FLIGHT_BYTES", 1)
    for share in (0.4, 0):
        monkeypatch.setattr(stockroom, "MEMORY_SHARE", share)
        with open_worker(shards, tmp_path / str(share), default_device(kind)) as worker:
            curve = losses(train(worker, 0, settings))
            results.append([*curve, worker.crown(settings, 0, 1)["scores"]["loss"]])
            assert bool(mapped_in(disk)) == (share == 0)
    assert results[1] == same(kind)(results[0])


def test_a_copy_takes_little_memory_and_leaves_nothing(disk, monkeypatch):
    monkeypatch.setattr(device.Device, "free_bytes", lambda _: 60 << 20)
    room = Stockroom(default_device("cpu"))

    def store():
        chunks = (torch.from_numpy(np.full((1, 1 << 20), n, np.uint8)) for n in range(20))
        return room.store(chunks, 20)

    fits = store()
    assert not mapped_in(disk)
    tracemalloc.start()
    too_much = store()
    assert tracemalloc.get_traced_memory()[1] < 5 << 20
    tracemalloc.stop()
    assert mapped_in(disk)[0].rss == 0
    assert not list(disk.iterdir())  # so not even a killed process leaves it
    assert torch.equal(too_much, fits)
    del too_much, fits
    again = store()
    assert len(again) == 20
    assert not mapped_in(disk)


def test_a_disk_that_is_too_small_is_named_at_once(disk):
    with pytest.raises(InputError, match="Point TMPDIR at a larger local disk"):
        Stockroom(default_device("cpu")).store(iter([torch.zeros(1, 1 << 20)]), 1 << 30)


def test_a_containers_limit_counts(tmp_path):
    (tmp_path / "memory.stat").write_text("anon 300\nfile 650\nshmem 50\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert device._free_in_container(tmp_path) == 650
    (tmp_path / "memory.max").write_text("max\n")
    assert device._free_in_container(tmp_path) > 1 << 60


def test_shards_may_mix_splits_and_lack_groups_but_not_images(shards, tmp_path):
    shutil.copy(shards / "dataset.json", tmp_path)
    tables = map(pyarrow.parquet.read_table, sorted(shards.rglob("*.parquet")))
    table = pyarrow.concat_tables(tables).select(["pixels", "path", "label", "patient", "split"])
    pyarrow.parquet.write_table(table, tmp_path / "all.parquet", row_group_size=30)
    for split in SPLITS:
        found, expected = read_split(tmp_path, split), read_split(shards, split)
        assert np.array_equal(found.pixels, expected.pixels)
        assert (found.paths, found.groups) == (expected.paths, expected.patients)
    for damaged in (table[1:], pyarrow.concat_tables([table, table])):
        pyarrow.parquet.write_table(damaged, tmp_path / "all.parquet")
        with pytest.raises(InputError, match="damaged or incomplete"):
            read_split(tmp_path, table["split"][0].as_py())
