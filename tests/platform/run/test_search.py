"""Whole searches, with real Ray, Tune and workers."""

import json
import shutil

import numpy as np
import pytest
import timm
from safetensors.torch import save_file

import xraytune
from search_support import curves, events, settings
from support import TINY, trial_rows
from xraytune import InputError, SearchFailed
from xraytune_trials.layout import winner_file

pytestmark = pytest.mark.usefixtures("local_ray")
FAILS = {"train__batch_size": 1, "train__image_size": 16}  # batch normalisation of one value


@pytest.fixture(autouse=True)
def failing_report(monkeypatch):
    """A report takes seconds, so only `finished` has one. The other searches must not mind."""
    monkeypatch.setattr("xraytune.reports.build.write_report", lambda run: 1 / 0)


@pytest.fixture(scope="module")
def finished(local_ray, images, tmp_path_factory):
    """The settings of a finished search from raw images, its folder and its summary."""
    run = tmp_path_factory.mktemp("runs") / "run"
    given = settings(
        images,
        run,
        model__activation={"choice": ["relu", "tanh"]},
        model__dense_layers={"int": [1, 3]},
        train__epochs=10,
        search__epochs=70,
    )
    summary = xraytune.search(given)
    return given, run, summary


def test_a_search_spends_its_budget_and_its_files_agree(finished):
    _, run, summary = finished
    assert summary == json.loads((run / "summary.json").read_text()) == xraytune.status(run)
    rows = trial_rows(run)
    assert (summary["status"], summary["epochs"]) == ("finished", 70)
    assert sum(int(row["epochs"]) for row in rows) == len({c[:2] for c in curves(run)}) == 70
    assert {row["status"] for row in rows} == {"finished", "stopped"}
    assert events(run, "resumed")
    best = min(rows, key=lambda row: float(row["objective"]))
    assert (int(best["trial"]), float(best["objective"])) == (
        summary["best"]["trial"],
        summary["best"]["objective"],
    )
    assert best["train.learning_rate"] == str(summary["best"]["params"]["train.learning_rate"])
    assert all(int(row["flops"]) == 2 * int(row["macs"]) > 0 and row["reason"] for row in rows)
    assert (run / "report.html").exists()
    assert len(list((run / "weights").iterdir())) <= 3
    low, high = summary["test"]["intervals"]["macro_recall"]
    assert low <= summary["test"]["macro_recall"] <= high
    assert (summary["test"]["trivial"]["macro_recall"], summary["test_reads"]) == (1 / 3, 1)


def test_predict_on_the_original_files_repeats_the_test(finished, images):
    _, run, summary = finished
    cases = events(run, "tested")[0]["cases"]
    rows = xraytune.predict(run, *(images / path for path in cases["paths"]))
    found = [[row[f"p_{name}"] for name in summary["test"]["classes"]] for row in rows]
    assert np.allclose(found, cases["probabilities"], atol=1e-3)
    right = [
        row["label"] == path.split("/")[0] for row, path in zip(rows, cases["paths"], strict=True)
    ]
    assert np.mean(right) == pytest.approx(summary["test"]["accuracy"])


def test_the_saved_winner_is_its_best_epoch(finished, images):
    from xraytune_trials.shards import read_split

    _, run, summary = finished
    split = read_split(run / "data", "validation")
    rows = xraytune.predict(run, *(images / path for path in split.paths))
    chances = [row[f"p_{path.split('/')[0]}"] for row, path in zip(rows, split.paths, strict=True)]
    assert -np.log(chances).mean() == pytest.approx(summary["best"]["validation"]["loss"], abs=0.02)


def test_the_same_command_again_changes_nothing(finished):
    given, run, summary = finished
    assert xraytune.search(given) == summary == xraytune.search(run / "config.yaml")


def test_a_larger_budget_extends_a_moved_run(finished, tmp_path):
    _, run, _ = finished
    moved = shutil.copytree(run, tmp_path / "moved")
    summary = xraytune.search(moved / "config.yaml", search={"epochs": 90})
    assert (summary["status"], summary["epochs"]) == ("finished", 90)
    assert curves(moved)[:70] == curves(run)
    assert len({c[:2] for c in curves(moved)}) == 90


def test_other_settings_or_data_are_not_mixed_in(finished, images, tmp_path):
    given, run, summary = finished
    with pytest.raises(InputError, match=r"train\.batch_size: was 16, is now 8"):
        xraytune.search(given, "train.batch_size=8")
    with pytest.raises(InputError, match=r"model.dense_layers: was \{'int'"):
        xraytune.search({key: value for key, value in given.items() if key != "model.dense_layers"})
    other = shutil.copytree(images, tmp_path / "other")
    table = (other / "labels.csv").read_text().splitlines()
    (other / "labels.csv").write_text("\n".join(table[:-1]))
    with pytest.raises(InputError, match="not those that this run began with"):
        xraytune.search(given, data=other)
    assert xraytune.status(run) == summary


def test_a_grid_trains_everything_and_outlives_failed_and_diverged_trials(shards, tmp_path):
    space = {
        **FAILS,
        "train__batch_size": {"choice": [1, 16]},
        "train__learning_rate": {"choice": [1e30, 1e-3]},
    }
    given = settings(shards, tmp_path, **space, search__method="grid")
    summary = xraytune.search(given, "resources.trials_per_device=2", "search.objective=macro_auc")
    rows = trial_rows(tmp_path)
    assert [row["status"] for row in rows] == ["failed", "failed", "diverged", "finished"]
    assert "more than 1 value per channel" in rows[0]["reason"]
    assert summary["best"]["trial"] == 3
    aucs = [metrics["val_macro_auc"] for trial, _, metrics in curves(tmp_path) if trial == 3]
    assert summary["best"]["objective"] == max(aucs)
    assert "exhausted" in summary["reason"]


def test_a_fault_that_fails_every_trial_ends_the_search_with_the_real_error(shards, tmp_path):
    with pytest.raises(SearchFailed, match="more than 1 value per channel"):
        xraytune.search(settings(shards, tmp_path, **FAILS, search__trials=500))
    assert (xraytune.status(tmp_path)["status"], len(trial_rows(tmp_path))) == ("failed", 5)


def test_constants_train_once_on_weights_that_may_not_change(shards, tmp_path):
    file, run = tmp_path / "weights.safetensors", tmp_path / "run"
    save_file(timm.create_model("test_resnet").state_dict(), file)
    given = settings(shards, run, train__learning_rate=1e-3, model__pretrained=str(file))
    summary = xraytune.search(given, "resources.gpus=0")
    assert (summary["trials"], summary["epochs"]) == (1, 3)
    assert "freeze: true" in (run / "config.yaml").read_text()
    winner_file(run).unlink()
    save_file(timm.create_model("test_resnet").state_dict(), file)
    with pytest.raises(InputError, match="the weights differ"):
        xraytune.search(given)


def test_a_time_budget_ends_a_trial_that_would_go_on(shards, tmp_path, capsys):
    endless = {"train__epochs": 100_000, "train__patience": 100_000, "search__method": "random"}
    endless |= {"search__time": "3s", "resources__trials_per_device": 1}
    summary = xraytune.search(settings(shards, tmp_path, **endless))
    assert (summary["status"], summary["reason"]) == ("finished", "the time is up")
    assert summary["test"] and [row["status"] for row in trial_rows(tmp_path)] == ["stopped"]
    assert "The report failed (ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resources__gpus": 4000}, "resources.gpus: 4000 asked for"),
        ({"model__backbone": {"choice": ["test_resnet", "resnett18"]}}, "Did you mean resnet18"),
        ({"search__max_flops": "1e3"}, "search.max_flops: test_resnet has .* even at its smallest"),
        (
            {"search__start": {"train.learning_rate": 0.5}},
            "search.start: train.learning_rate is 0.5",
        ),
        ({"model__pretrained": __file__}, "does not hold weights"),
    ],
)
def test_what_needs_the_cluster_or_a_model_to_check_is_refused_before_training(
    change, message, images, tmp_path
):
    with pytest.raises(InputError, match=message):
        xraytune.search(settings(images, tmp_path / "run", **change))
    assert not (tmp_path / "run").exists()


def test_a_search_starts_from_given_settings_and_from_an_earlier_run(finished, shards, tmp_path):
    given, run, summary = finished
    start = [{"train": {"learning_rate": "2e-3"}, "model.dense_layers": 3}, str(run)]
    changes = {"search.start": start, "search.epochs": 8, "train.epochs": 1}
    xraytune.search(given | changes, data=shards, out=tmp_path)
    first, second, *_ = (event["params"] for event in events(tmp_path, "started"))
    assert (first["train.learning_rate"], first["model.dense_layers"]) == (2e-3, 3)
    assert second == summary["best"]["params"]


def test_nothing_over_the_size_limit_trains_and_unused_settings_are_no_new_trials(shards, tmp_path):
    space = {"model__dense_layers": {"int": [0, 2]}, "model__dense_units": {"choice": [8, 64, 512]}}
    given = settings(shards, tmp_path, **space, train__learning_rate=1e-3, train__epochs=1)
    limit = xraytune.complexity(TINY, "model.dense_units=64")["parameters"]
    summary = xraytune.search(given, f"search.max_parameters={limit}")
    tried = sorted(
        (row["model.dense_layers"], row["model.dense_units"]) for row in trial_rows(tmp_path)
    )
    assert tried == [("0", ""), ("1", "64"), ("1", "8"), ("2", "8")]
    assert max(int(row["parameters"]) for row in trial_rows(tmp_path)) == limit
    assert "exhausted" in summary["reason"]
