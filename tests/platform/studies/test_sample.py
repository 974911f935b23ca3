import numpy as np

from xraytune.studies.sample import sample_counts, write_sample
from xraytune_trials.description import SPLITS, read_info
from xraytune_trials.shards import read_split


def test_a_sample_keeps_each_image_in_its_split_and_class(shards, tmp_path):
    info = write_sample(shards, tmp_path / "few", 7)
    assert info == read_info(tmp_path / "few")
    assert info.fingerprint != read_info(shards).fingerprint
    for name in SPLITS:
        whole, few = read_split(shards, name), read_split(tmp_path / "few", name)
        sizes, all_sizes = np.bincount(few.labels), np.bincount(whole.labels)
        assert list(sizes) == [info.counts[name][label] for label in info.classes]
        assert sizes.max() == min(7, all_sizes.max())
        rows = [whole.paths.index(path) for path in few.paths]
        assert (few.pixels == whole.pixels[rows]).all() and (few.labels == whole.labels[rows]).all()
        assert few.groups == [whole.groups[row] for row in rows]


def test_only_the_training_classes_stay_unequal():
    whole = {"a": 1000, "b": 750, "c": 50, "d": 3}
    assert sample_counts(whole, "train", 20) == {"a": 20, "b": 15, "c": 10, "d": 3}
    assert sample_counts(whole, "test", 20) == {"a": 20, "b": 20, "c": 20, "d": 3}
