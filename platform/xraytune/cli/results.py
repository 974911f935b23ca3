"""The commands that use a model or a finished run."""

import csv
import json
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import xraytune
from xraytune.cli.common import Json, Run, Settings, exit_statuses, show
from xraytune.cli.data import with_ingest_options
from xraytune.reports.evaluation_text import evaluation_lines
from xraytune.run.wording import number
from xraytune_trials.allocator import keep_freed_memory


def report(run: Run, as_json: Json = False) -> None:
    """Write a run's report.html, figures and tables anew."""
    with exit_statuses():
        show(xraytune.report(run), as_json, lambda found: [found["report"]])


def predict(
    run: Run,
    images: Annotated[list[str], typer.Argument(metavar="IMAGE_OR_FOLDER...")],
    explain: Annotated[
        str | None, typer.Option(metavar="DIR", help="A folder for Grad-CAM overlays.")
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Name unreadable images, and go on.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print the winner's class probabilities for images, as CSV."""
    from xraytune.run.views import as_cell

    with exit_statuses():
        keep_freed_memory()
        rows = xraytune.predict(run, *images, explain=explain, skip_bad=skip_bad)
        if as_json:
            print(json.dumps(rows, indent=2))
        else:
            table = csv.writer(sys.stdout, lineterminator="\n")
            table.writerow(rows[0])
            table.writerows(map(as_cell, row.values()) for row in rows)


@with_ingest_options(without=("size",))
def evaluate(
    run: Run,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Labelled images, raw or ingested.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A new folder for a report.")
    ] = None,
    unrelated_ids: Annotated[
        bool,
        typer.Option(
            "--unrelated-ids", help="Patient ids that equal the run's are other people's."
        ),
    ] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score the winner on another data set, leaving out what overlaps with its own."""
    with exit_statuses():
        keep_freed_memory()
        result = xraytune.evaluate(run, data, out=out, unrelated_ids=unrelated_ids, **options)
        show(result, as_json, evaluation_lines)


def export(
    run: Run,
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder for the three files.")],
    as_json: Json = False,
) -> None:
    """Write the winner as ONNX and safetensors, with its preprocessing."""
    with exit_statuses():
        show(xraytune.export(run, out), as_json, lambda files: list(files.values()))


def complexity(
    settings: Settings = None,
    classes: Annotated[int, typer.Option(min=2, max=1000, help="Outputs of the head.")] = 3,
    as_json: Json = False,
) -> None:
    """Count one model's parameters, MACs and FLOPs, and time it."""
    with exit_statuses():
        counts = xraytune.complexity(*settings or (), classes=classes)
        show(counts, as_json, lambda found: [f"{k}: {number(v)}" for k, v in found.items()])


COMMANDS: list[Callable[..., None]] = [report, predict, evaluate, export, complexity]
