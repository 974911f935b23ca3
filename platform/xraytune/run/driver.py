"""One start of a search, from checked settings to the tested winner."""

import math
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from xraytune.config.config import Config, Values, with_defaults
from xraytune.data.describe import describe_dataset
from xraytune.errors import InputError
from xraytune.run.crew import Crew
from xraytune.run.dispatch import Dispatcher
from xraytune.run.journal import FORMAT_VERSION, Event
from xraytune.run.plan import NEW_RUN, Data, weights_files
from xraytune.run.pool import Pool
from xraytune.run.progress import Progress
from xraytune.run.recorder import Recorder
from xraytune.run.signals import immediate_signals
from xraytune.run.starts import first_configurations
from xraytune.run.state import RunState
from xraytune.run.steering import build_policy
from xraytune.run.tuning import run_trials
from xraytune.run.wording import plan_lines
from xraytune.searchers.policy import Policy
from xraytune.storage.probe import new_probe, probe_left
from xraytune.storage.s3 import Location
from xraytune.terminal import say
from xraytune.tracking.attachments import REPORT
from xraytune.tracking.writer import BackgroundWriter
from xraytune_trials.layout import winner_file
from xraytune_trials.messages import Job


def drive(
    given: Values,
    resumed: Config | None,
    data: Data,
    recorder: Recorder,
    writer: BackgroundWriter,
    crew: Crew | None = None,
) -> None:
    """`resumed` is the configuration of a run that has begun. A study lends its `crew`."""
    state, run = recorder.state, recorder.run
    if resumed and is_complete(resumed, run, state, recorder.history):
        say("This search is complete. Raise its budget to extend it.")
        return
    with ExitStack() as stack:
        is_alone = crew is None
        crew = crew or stack.enter_context(closing(Crew(given.get("resources.gpus"))))
        on_gpu = crew.gpus > 0
        config = resumed or Config(with_defaults(given, on_gpu))
        first = state.header["first"] if resumed else first_configurations(config)
        job = _job(config, data, recorder)
        pool = crew.pool_for(job)
        say("\n".join(plan_lines(config.as_plain())))
        config, digests = _check_encoders(config, pool, state.header)
        with immediate_signals():
            info = asdict(data.shards(config, state.header))
        config.check_classes(info["classes"])
        stack.enter_context(probe_left(job, run, info["fingerprint"]))
        if is_alone:
            say("Data:   " + "\n        ".join(describe_dataset(info)))
        policy = build_policy(config, first, len(info["classes"]), recorder.history)
        if any(trial.caches_features for trial in config.heaviest()):
            say("Computing the frozen backbone's features, once for all trials ...")
        is_single = not config.ranges or config["search.trials"] == 1  # then it has the device
        pool.prepare(config.heaviest(), 1 if is_single else config["resources.trials_per_device"])

        if resumed:
            say(f"Resuming after {len(state.trials)} trials and {state.epochs} epochs")
        else:
            record_creation(
                recorder,
                data,
                info,
                config=config.as_plain(),
                given=list(given),
                first=first,
                on_gpu=on_gpu,
                weights=digests,
            )
        with crew.serving(recorder, writer):
            _search(config, policy, recorder, pool, crew.check_signals, writer)
    with suppress(OSError):
        recorder.sweep(policy.hopefuls())


def record_creation(recorder: Recorder, data: Data, info: dict[str, Any], **facts: Any) -> None:
    identity = {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex}
    recorder.record("created", **identity, **facts, data=info, data_signature=data.signature)


def record_opening(
    recorder: Recorder, config: dict[str, Any], pool: Pool | None, **facts: Any
) -> None:
    ready = [worker.facts for worker in (pool.workers if pool else ()) if worker.facts]
    devices = [{"name": device.name, "precision": device.precision} for device in ready]
    recorder.record("opened", config=config, versions=_versions(), devices=devices, **facts)


def _job(config: Config, data: Data, recorder: Recorder) -> Job:
    seed, objective = config["seed"], config["search.objective"]
    weights = weights_files(config.values)
    return Job(data.folder, recorder.run, seed, objective, {**weights}, new_probe())


def is_complete(config: Config, run: Location, state: RunState, history: list[Event]) -> bool:
    if state.status != "finished" or not winner_file(run).exists():
        return False
    if state.seconds >= (config["search.time"] or math.inf):
        return True
    classes = len(state.header["data"]["classes"])
    policy = build_policy(config, state.header["first"], classes, history)
    return state.epochs >= policy.budget.epochs or policy.ask() is None


def _check_encoders(
    config: Config, pool: Pool, header: dict[str, object]
) -> tuple[Config, list[str | None]]:
    """Load every backbone. Returns the configuration with its image size settled, if it can be."""
    encoders = pool.inspect(config.heaviest())
    digests = [encoder.weights_digest for encoder in encoders]
    if header and header["weights"] != digests:
        raise InputError(f"model.pretrained: the weights differ from the run's own. {NEW_RUN}.")
    sizes = {encoder.image_size for encoder in encoders}
    if config["train.image_size"] is None and len(sizes) == 1:
        config = Config(config.values | {"train.image_size": sizes.pop()})
    return config, digests


def _search(
    config: Config,
    policy: Policy,
    recorder: Recorder,
    pool: Pool,
    check_signals: Callable[[], None],
    writer: BackgroundWriter,
) -> None:
    state = recorder.state
    progress = Progress(config, state)
    dispatcher = Dispatcher(config, policy, recorder, pool, progress)
    victims = list(state.failure_streak) if state.status == "failed" else []
    record_opening(recorder, config.as_plain(), pool)
    dispatcher.recover(victims)
    recorder.sweep(policy.hopefuls())
    writer.start()
    with progress.live():
        run_trials(dispatcher, check_signals)
    if not state.winner:
        raise dispatcher.failure()
    reason = dispatcher.ending()
    _test_winner(config, recorder, pool)
    with suppress(OSError):
        (recorder.run / REPORT).unlink()  # an earlier one must not pass for ours
    recorder.record("closed", status="finished", reason=reason)


def _test_winner(config: Config, recorder: Recorder, pool: Pool) -> None:
    state = recorder.state
    assert state.winner is not None
    if state.test and winner_file(recorder.run).exists():
        return
    trial, epoch = state.winner
    say("Testing the winner ...")
    recorder.flush()  # the winner is fixed before the test split is read
    result = pool.crown(config.trial(trial.params), trial.number, epoch)
    recorder.record("tested", trial=trial.number, epoch=epoch, **result)


def _versions() -> dict[str, str]:
    versions = {}
    for name in ("xraytune", "torch", "timm", "ray", "bayesian-optimization"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
