"""Reports on their way to the driver. One leaves only when the weights it names are durable."""

import threading
from concurrent.futures import Future

from xraytune_trials.files import Place
from xraytune_trials.layout import weights_file
from xraytune_trials.messages import Report
from xraytune_trials.training.checkpoints import Checkpoint, write_checkpoint
from xraytune_trials.training.device import Device
from xraytune_trials.training.threads import side_thread


class Outbox:
    def __init__(self, run: Place, device: Device) -> None:
        self._run, self._device = run, device
        self._sender = side_thread("reports")  # one thread keeps them in order
        self._writing: dict[int, Future[None]] = {}  # each trial's last delivery by the sender
        self._reports: list[Report] = []
        self._fault: BaseException | None = None
        self._is_closed = False
        self._changed = threading.Condition()

    def send(self, report: Report, weights: Checkpoint | None = None) -> None:
        """A report waits for its own trial's weights, and for no other's."""
        if weights is None and not self.is_writing(report.trial):
            self._deliver(report, None)
        else:
            self._writing[report.trial] = self._sender.submit(self._deliver, report, weights)

    def is_writing(self, trial: int) -> bool:
        return trial in self._writing and not self._writing[trial].done()

    def _deliver(self, report: Report, weights: Checkpoint | None) -> None:
        try:
            if weights is not None:
                file = weights_file(self._run, report.trial, weights.epoch)
                write_checkpoint(file, weights, self._device)
        except Exception as error:
            self.fail(error)
        with self._changed:
            if self._fault is None:  # a later report must not overtake a lost one
                self._reports.append(report)
                self._changed.notify_all()

    def fail(self, fault: BaseException) -> None:
        """Make everyone who waits for a report raise `fault`."""
        with self._changed:
            self._fault = self._fault or fault
            self._changed.notify_all()

    def receive(self, trial: int | None, timeout: float | None) -> Report | None:
        def oldest() -> Report | None:
            return next((r for r in self._reports if trial in (None, r.trial)), None)

        with self._changed:
            self._changed.wait_for(lambda: oldest() or self._fault or self._is_closed, timeout)
            if report := oldest():
                self._reports.remove(report)
            elif self._fault is not None:
                raise self._fault
            return report

    def take_all(self) -> list[Report]:
        with self._changed:
            reports, self._reports = self._reports, []
            return reports

    def close(self) -> None:
        self._sender.shutdown()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
