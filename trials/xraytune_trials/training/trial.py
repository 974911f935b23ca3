"""A trial's stay in a lane: epochs, validation, patience and reports."""

import math
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from xraytune_trials.evaluation.metrics import Predictions
from xraytune_trials.evaluation.winner import examine
from xraytune_trials.messages import Job, Order, Report
from xraytune_trials.models.registry import EncoderKey
from xraytune_trials.objective import cost_of
from xraytune_trials.training.checkpoints import Checkpoint, CheckpointStore
from xraytune_trials.training.device import Device
from xraytune_trials.training.lanes import Lane
from xraytune_trials.training.outbox import Outbox
from xraytune_trials.training.residents import Residents, Supplies
from xraytune_trials.training.trainer import State, Trainer, copy_of

CHECKPOINT_SECONDS = 60.0  # about the most work that a crash can cost a trial
BEST = "best."  # in a checkpoint, before the names of an examined trial's best weights


@dataclass
class Workbench:
    """What the trials of one worker share."""

    job: Job
    device: Device
    residents: Residents
    checkpoints: CheckpointStore
    outbox: Outbox
    bar: float = math.inf  # an epoch with this cost or more cannot win, so its weights can go
    uncapturable: set[EncoderKey] = field(default_factory=set)


class Trial:
    def __init__(self, order: Order, supplies: Supplies, lane: Lane, bench: Workbench) -> None:
        self.number, self.settings, self.lane, self._bench = (
            order.trial,
            order.settings,
            lane,
            bench,
        )
        self.until, self._exam = order.until, order.exam
        self.costs = list(order.costs)
        self.epoch = 0  # behind `costs` while epochs on record are replayed
        self.seconds = 0.0  # of the device, since the last report
        self.held = False
        self._trainer = Trainer(
            self.settings, supplies, bench.device, lane, seed=bench.job.seed, trial=self.number
        )
        self._best: State = {}
        self._notes: tuple[str, ...] = ()
        self._saved_at = time.monotonic()

    def turns(self) -> Generator[bool, None, None]:
        """Run to the trial's end in short turns, each yielding whether there was work to do."""
        self._set_up()
        while True:
            while self.epoch >= self.until:
                self.held = True
                yield False
            self.held = False
            if (yield from self._train_epoch()):
                return
            self._checkpoint_if_due()

    def leave(self) -> Checkpoint:
        """The state between two epochs. It is not copied, so the trial must not train on."""
        state = {name: tensor.detach() for name, tensor in self._trainer.state().items()}
        return Checkpoint(self.epoch, state | self._best)

    def order(self) -> Order:
        """What would bring a new stay to where this one is."""
        return Order(self.number, self.settings, self.until, tuple(self.costs), self._exam)

    def _train_epoch(self) -> Generator[bool, None, bool]:
        """Returns whether it was the last."""
        self.epoch += 1
        yield from self._trainer.train_epoch(self.epoch)
        yield from self.lane.drain()  # launching more into a full queue would block every lane
        if self.epoch > len(self.costs):
            report = yield from self._validate()
            if report.ending == "finished" and self._exam is not None:
                report = self._examined(report, self._exam)
            yield from self._send(report)
            if report.ending:
                return True
            # Only now: a trial that ran out of memory before sending must repeat the epoch.
            self.costs.append(cost_of(self._bench.job.objective, report.metrics))
        if self._exam is not None and self._is_best(self.costs[self.epoch - 1]):
            self._best = copy_of({BEST + n: t for n, t in self._trainer.weights().items()})
        return False

    def _is_best(self, cost: float) -> bool:
        """Of this epoch, also while it is replayed."""
        return cost < min(self.costs[: self.epoch - 1], default=math.inf)

    def _examined(self, report: Report, keep: frozenset[str]) -> Report:
        if not self._is_best(cost_of(self._bench.job.objective, report.metrics)):
            for name, tensor in self._trainer.weights().items():
                tensor.copy_(self._best[BEST + name])
        test = examine(self._bench.residents, self.settings, self._trainer.model, keep)
        if test is None:
            return replace(report, ending="diverged", reason="its test answers are not finite")
        return replace(report, test=test)

    def _set_up(self) -> None:
        if saved := self._bench.checkpoints.take(self.number, len(self.costs)):
            self._trainer.restore(saved.state)
            self._best = copy_of({n: t for n, t in saved.state.items() if n.startswith(BEST)})
            self.lane.synchronize()  # `saved` may belong to another lane's stream
            self.epoch = saved.epoch
        kind = EncoderKey.of(self.settings)
        if kind not in self._bench.uncapturable and (reason := self._trainer.capture()):
            self._bench.uncapturable.add(kind)
            name = self.settings.model.backbone
            self._notes = (f"{name} trains uncaptured: it does not fit a CUDA graph ({reason})",)

    def _validate(self) -> Generator[bool, None, Report]:
        on_device = yield from self._trainer.validate()
        yield from self.lane.drain()
        logits, metrics = on_device.cpu().numpy(), self._trainer.training_metrics()
        counted = self._trainer.complexity() if self.epoch == 1 else None
        report = Report(
            self.number,
            self.epoch,
            complexity=counted.as_dict() if counted else {},
            notes=self._notes + (counted.notes if counted else ()),
        )
        if not (np.isfinite(logits).all() and math.isfinite(metrics["train_loss"])):
            return replace(report, ending="diverged", reason="the loss is not a finite number")
        supplies = self._trainer.supplies
        scores = Predictions(logits, supplies.validation_labels).scores(supplies.classes)
        metrics |= {f"val_{name}": value for name, value in scores.items()}
        cost = cost_of(self._bench.job.objective, metrics)
        may_win = self._exam is None and cost < self._bench.bar and self._is_best(cost)
        costs = [*self.costs, cost]
        report = replace(report, metrics=metrics, has_weights=may_win)
        train = self.settings.train
        if self.epoch - 1 - costs.index(min(costs)) >= train.patience:
            return replace(report, ending="finished", reason="patience ran out")
        if self.epoch == train.epochs:
            return replace(report, ending="finished", reason="reached its last epoch")
        return report

    def _send(self, report: Report) -> Iterator[bool]:
        weights = None
        if report.has_weights:
            while self._bench.outbox.is_writing(self.number):  # copies must not pile up
                yield False
            weights = self._copy(self._trainer.weights())
        self._bench.outbox.send(replace(report, seconds=self.seconds), weights)
        self.seconds = 0.0

    def _checkpoint_if_due(self) -> None:
        store = self._bench.checkpoints
        due = time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS
        if due and not store.is_writing(self.number):
            state = self._copy(self._trainer.state()).state
            store.write(self.number, Checkpoint(self.epoch, state | self._best))
            self._saved_at = time.monotonic()

    def _copy(self, live: State) -> Checkpoint:
        state = copy_of(live)
        self.lane.synchronize()  # brief: the lane is idle between epochs
        return Checkpoint(self.epoch, state)
