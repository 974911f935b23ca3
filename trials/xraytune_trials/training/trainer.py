"""A trial's models, trained epoch by epoch: one, or under cross-validation one more per fold."""

from collections.abc import Generator, Iterator
from statistics import fmean

import torch
from torch import Tensor

from xraytune_trials.evaluation.complexity import Complexity, measure_head
from xraytune_trials.settings import TrialSettings
from xraytune_trials.training.device import Device
from xraytune_trials.training.lanes import Lane
from xraytune_trials.training.learner import Learner, State, copy_of
from xraytune_trials.training.residents import Supplies

__all__ = ["State", "Trainer", "copy_of"]


class Trainer:
    """Use it only inside its lane."""

    def __init__(
        self,
        settings: TrialSettings,
        supplies: Supplies,
        device: Device,
        lane: Lane,
        *,
        seed: int,
        trial: int,
    ) -> None:
        self.settings, self.supplies = settings, supplies
        own_seed = settings.train.seed
        identity = (seed, trial) if own_seed is None else (own_seed, 0)
        self.learners = [
            Learner(settings, supplies, portion, device, lane, identity)
            for portion in supplies.portions
        ]
        self.model = self.learners[0].model  # the one that the trial keeps

    def capture(self) -> str | None:
        """Put the steps in CUDA graphs where there are graphs. Returns why that failed."""
        return next(filter(None, map(Learner.capture, self.learners)), None)

    def train_epoch(self, epoch: int) -> Iterator[bool]:
        """Queue the epoch's steps, yielding after each so that other trials get their turn."""
        for learner in self.learners:
            yield from learner.train_epoch(epoch)

    def validate(self) -> Generator[bool, None, Tensor]:
        """Returns the logits of every scored image."""
        logits = []
        for learner in self.learners:
            if len(learner.portion.scored):
                logits.append((yield from learner.validate()))
        return torch.cat(logits)

    def training_metrics(self) -> dict[str, float]:
        """Means over the last epoch's steps."""
        each = [learner.training_metrics() for learner in self.learners]
        return {name: fmean(metrics[name] for metrics in each) for name in each[0]}

    def complexity(self) -> Complexity:
        self.learners[0].device.synchronize()  # latency is measured on an idle device
        return self.supplies.encoder_complexity + measure_head(self.model.head, self.model.encoder)

    def weights(self) -> State:
        """What training changes in the kept model. A frozen encoder is left out."""
        return self.learners[0].trained.state_dict()

    def state(self) -> State:
        """Every tensor that the next epoch depends on; random state comes from the seed."""
        return {
            f"{number}.{name}": tensor
            for number, learner in enumerate(self.learners)
            for name, tensor in learner.state().items()
        }

    def restore(self, saved: State) -> None:
        for number, learner in enumerate(self.learners):
            mine = f"{number}."
            learner.restore({n[len(mine) :]: t for n, t in saved.items() if n.startswith(mine)})
