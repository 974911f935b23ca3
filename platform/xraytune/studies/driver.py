"""One start of a study: its searches in turn, and then its fixed trainings, on one set of workers.

Each search is an ordinary run inside the study's. The trainings are the trials of the study's own.
"""

import json
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import asdict, replace
from typing import Any

from xraytune.config.config import Config
from xraytune.config.schema import DEFAULTS
from xraytune.data.describe import describe_dataset
from xraytune.errors import InputError, NoWinner, SearchFailed
from xraytune.paths import locate, readable
from xraytune.run.crew import Crew
from xraytune.run.dispatch import Dispatcher
from xraytune.run.driver import record_creation, record_opening
from xraytune.run.plan import NEW_RUN, Data
from xraytune.run.pool import Pool
from xraytune.run.recorder import Recorder
from xraytune.run.search import carry_out
from xraytune.run.signals import immediate_signals
from xraytune.run.state import SETBACKS, RunState
from xraytune.run.tuning import run_trials
from xraytune.run.wording import count
from xraytune.storage.probe import new_probe, probe_left
from xraytune.studies.cost import Build, estimate_lines, one_of_each_build
from xraytune.studies.outline import Outline
from xraytune.studies.plan import Plan
from xraytune.studies.results import trials_for
from xraytune.studies.roster import Roster, RosterProgress
from xraytune.studies.sample import Sample
from xraytune.studies.work import PlannedSearch, Work
from xraytune.terminal import say
from xraytune.tracking.attachments import REPORT
from xraytune.tracking.store import Store
from xraytune.tracking.writer import BackgroundWriter
from xraytune_trials.messages import Job
from xraytune_trials.settings import TrialSettings, fixed_weights
from xraytune_trials.shards import read_cases


class Conductor:
    def __init__(
        self,
        plan: Plan,
        data: Data,
        store: Store | None,
        recorder: Recorder,
        writer: BackgroundWriter,
    ) -> None:
        if plan.sample:
            data = replace(data, folder=recorder.run / "data", source=Sample(data, plan.sample))
        self._plan, self._data, self._store = plan, data, store
        self._recorder, self._writer = recorder, writer
        self._state, self._run = recorder.state, recorder.run
        self._shared = Config(DEFAULTS | plan.shared)
        self._crew = Crew(self._shared["resources.gpus"])
        self._paces: dict[Build, float | None] = {}

    def conduct(self) -> None:
        state, recorder = self._state, self._recorder
        with closing(self._crew):
            on_gpu = state.header["on_gpu"] if state.header else self._crew.gpus > 0
            work = Work(self._plan, self._data.folder, self._run, state, on_gpu)
            outline = _as_stored(work.outline)
            changes = {"study": outline} if outline != _as_stored(Outline.of(state)) else {}
            if state.header:
                self._writer.start()
            if not (work.tasks() or changes) and state.status == "finished":
                say("This study is complete. Add searches or trainings to extend it.")
                return
            say("\n".join(work.lines()))
            facts = changes if state.header else {}
            pool = self._get_ready(work, facts) if work.tasks() else None
            with self._crew.serving(recorder, self._writer):
                with suppress(OSError):
                    (self._run / REPORT).unlink()  # an earlier one must not pass for ours
                record_opening(recorder, work.config(), pool, **facts)
                self._writer.start()
                recorder.record("closed", status="finished", reason=self._train(work))
        with suppress(OSError):
            recorder.sweep(())

    def _job(self, models: Iterable[TrialSettings]) -> Job:
        files = {m.model.pretrained for m in models if isinstance(m.model.pretrained, str)}
        weights: dict[str, Any] = {file: locate(file, "model.pretrained") for file in files}
        seed, objective = self._shared["seed"], self._shared["search.objective"]
        return Job(self._data.folder, self._run, seed, objective, weights, new_probe())

    def _get_ready(self, work: Work, facts: dict[str, Any]) -> Pool:
        """Refuse all that can be refused, and tell the cost. Adds to `facts` for the journal."""
        builds = one_of_each_build(work.models())
        models = list(builds.values())
        job = self._job(models)
        pool = self._crew.pool_for(job)
        facts["weights"] = self._check_weights(models, pool)
        with immediate_signals():
            info = self._data.shards(self._shared, self._state.header)
        for search in work.open.values():
            search.config.check_classes(info.classes)
        for weighting in {model.train.class_weights for model in work.models()}:
            fixed_weights(weighting, info.classes)
        say("Data:   " + "\n        ".join(describe_dataset(asdict(info))))
        say(f"Timing {count(len(models), 'model')} ...")
        with probe_left(job, self._run, info.fingerprint):
            self._paces = dict(zip(builds, pool.paces(models), strict=True))
            say("\n".join(estimate_lines(work.tasks(), self._paces, max(1, len(pool.workers)))))
            pool.prepare([], 1)  # the journal names the devices
        if not self._state.header:
            cases = read_cases(readable(self._data.folder, "data"), "test")
            record_creation(
                self._recorder,
                self._data,
                asdict(info),
                config=work.config(),
                on_gpu=work.on_gpu,
                study=_as_stored(work.outline),
                cases=vars(cases) | {"labels": cases.labels.tolist()},
            )
        return pool

    def _check_weights(self, models: list[TrialSettings], pool: Pool) -> dict[str, str]:
        digests = {
            f"{settings.model.backbone}: {settings.model.pretrained}": facts.weights_digest
            for settings, facts in zip(models, pool.inspect(models), strict=True)
            if facts.weights_digest
        }
        for start in self._state.starts:
            for name, digest in start.get("weights", {}).items():
                if digests.get(name, digest) != digest:
                    raise InputError(
                        f"model.pretrained: the weights of {name.partition(':')[0]} differ from "
                        f"those that this study began with. {NEW_RUN}."
                    )
        return digests

    def _train(self, work: Work) -> str:
        """Returns what the study lacks at its end."""
        self._recorder.flush()  # the searches' folders must never be all that is here
        searches = {name: search.state for name, search in work.searches.items()}
        for place, (name, search) in enumerate(work.open.items(), 1):
            say(f"\nSearch {place} of {len(work.open)}: {name}")
            searches[name] = self._search(search)
        wanted = work.outline.wanted(searches)
        roster = Roster(wanted, self._state)
        if roster.left:
            say(f"\n{count(len(roster.left), 'training')}")
            self._train_roster(roster)
        trials = trials_for(wanted, self._state).values()
        lost = [t.reason for t in trials if t.status in SETBACKS]
        failed = [s.reason for s in searches.values() if s and s.status == "failed"]
        if len(lost) + len(failed) == len(trials) + len(searches):
            raise SearchFailed(f"Nothing in this study could be trained. {[*failed, *lost][0]}")
        gaps = [f"{len(failed)} of {len(searches)} searches failed"] * bool(failed)
        gaps += [f"{len(lost)} of {len(trials)} trainings diverged or failed"] * bool(lost)
        return "; ".join(gaps) or "everything was trained"

    def _search(self, search: PlannedSearch) -> RunState:
        """One that finds no winner leaves a gap."""
        try:
            return carry_out(search.given, self._store, self._crew)
        except NoWinner as error:
            say(f"This search failed, and the study goes on. {error}")
            return RunState.load(search.run)

    def _train_roster(self, roster: Roster) -> None:
        recorder, builds = self._recorder, one_of_each_build(roster.left)
        job = self._job(roster.left)
        pool = self._crew.pool_for(job)
        with probe_left(job, self._run, self._state.header["data"]["fingerprint"]):
            sound = [model for build, model in builds.items() if self._paces.get(build, 1)]
            lanes = self._shared["resources.trials_per_device"] if len(roster.left) > 1 else 1
            pool.prepare(sound, lanes)
            policy, progress = roster.policy(recorder), RosterProgress(roster, self._state)
            dispatcher = Dispatcher(roster.config, policy, recorder, pool, progress, roster.exam)
            dispatcher.recover(roster.failed)
            with progress.live():
                run_trials(dispatcher, self._crew.check_signals)


def _as_stored(outline: Outline | None) -> Any:
    return outline and json.loads(json.dumps(asdict(outline)))
