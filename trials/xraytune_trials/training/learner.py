"""One model and its optimiser, and the step that trains them on any device."""

import copy
import math
from collections.abc import Callable, Generator, Iterator

import torch
from torch import Tensor, nn

from xraytune_trials.evaluation.inference import in_batches
from xraytune_trials.models.parts import Classifier
from xraytune_trials.models.registry import build_head
from xraytune_trials.settings import TrainSettings, TrialSettings, is_own
from xraytune_trials.training import depthwise, seeds
from xraytune_trials.training.adam import Adam
from xraytune_trials.training.augment import Augment
from xraytune_trials.training.device import Device
from xraytune_trials.training.lanes import CaptureError, CudaLane, Lane, ThreadLane
from xraytune_trials.training.portions import Portion
from xraytune_trials.training.residents import Supplies

State = dict[str, Tensor]
IN_FLIGHT_BYTES = 256 << 20  # of batches on their way from the host to a GPU


def learning_rate(train: TrainSettings, epoch: int) -> float:
    if train.schedule == "cosine":
        return train.learning_rate * (1 + math.cos(math.pi * (epoch - 1) / train.epochs)) / 2
    return train.learning_rate


def trains_aside(settings: TrialSettings) -> bool:
    """Whether a trial on a CPU may run beside others.

    A head alone spends its time in Python, which threads cannot share. A user's own code may not
    be safe in threads: gradient checkpointing, for one, sets the shared random state.
    """
    return not (settings.caches_features or is_own(settings.model.kind))


def copy_of(state: State) -> State:
    """A copy on the same device, which costs a GPU next to nothing."""
    copies = {name: torch.empty_like(tensor) for name, tensor in state.items()}
    _copy_into(copies, state)
    return copies


def _copy_into(targets: State, sources: State) -> None:
    for kind in {tensor.dtype for tensor in targets.values()}:  # a few kernels per type
        names = [name for name, tensor in targets.items() if tensor.dtype == kind]
        torch._foreach_copy_([targets[n] for n in names], [sources[n] for n in names])


class Learner:
    """Use it only inside its lane.

    A graph replays fixed addresses, so every tensor that the step touches is made here, once,
    and changed in place ever after.
    """

    def __init__(
        self,
        settings: TrialSettings,
        supplies: Supplies,
        portion: Portion,
        device: Device,
        lane: Lane,
        identity: tuple[int, int],
    ) -> None:
        self.settings, self.supplies, self.device, self.lane = settings, supplies, device, lane
        self.portion, self._identity = portion, identity
        place, classes, frozen = device.place, len(supplies.classes), settings.model.freeze

        encoder = supplies.encoder if frozen else copy.deepcopy(supplies.encoder)
        if not (frozen or device.is_gpu) and device.precision == torch.bfloat16:
            depthwise.use_float32_where_faster(encoder)
        with seeds.seeded(seeds.derive(seeds.HEAD, *identity)):
            head = build_head(settings.model, encoder, classes).to(place)
        self.model = Classifier(encoder, head)
        self.trained: nn.Module = head if frozen else self.model
        self._augment = Augment(settings.train, encoder.size, place) if settings.augments else None
        self._class_weights = torch.tensor(portion.class_weights, device=place)

        self._scored = torch.from_numpy(portion.scored).to(supplies.validation_inputs.device)
        self._batch_size = min(settings.train.batch_size, len(portion.rows))
        self._inputs = supplies.train_inputs[: self._batch_size].to(place, copy=True)
        self._labels = torch.tensor(portion.labels[: self._batch_size], device=place)
        self._loss_sum = torch.zeros((), device=place)
        self._hits = torch.zeros(self._batch_size, device=place)
        self._steps = 0

        decay = settings.train.weight_decay
        self._optimizer = Adam(self.trained, encoder.rate_factors(), decay, device)
        scales = device.precision == torch.float16 and not frozen
        self._scaler = torch.amp.GradScaler(place.type, init_scale=2.0**10, enabled=scales)
        self._scaler.scale(self._loss_sum)  # makes its tensors
        self._replay: Callable[[], None] | None = None
        self._side = lane if isinstance(lane, ThreadLane) and trains_aside(settings) else None
        self._draws: bool | None = None  # whether the model is random; its first step tells

    def capture(self) -> str | None:
        """Put the step in a CUDA graph where there are graphs. Returns why that failed."""
        if not (self.device.graphs and isinstance(self.lane, CudaLane)):
            return None
        self.trained.train()
        untouched = copy_of(self.state())
        # Libraries set themselves up on first use, which a graph cannot hold. cuDNN times its
        # kernels here alone: that takes seconds per shape, which only the step earns back.
        cudnn = torch.backends.cudnn
        cudnn.benchmark = not cudnn.deterministic
        try:
            self._step()
        finally:
            cudnn.benchmark = False
        self.restore(untouched)
        self._optimizer.zero_grad()
        try:
            self._replay = self.lane.capture(self._step)
        except CaptureError as error:
            return str(error)
        return None

    def train_epoch(self, epoch: int) -> Iterator[bool]:
        """Queue the epoch's steps, yielding after each so that other trials get their turn."""
        yield from self.lane.drain()  # or the copies below would hold up every lane for a fold
        inputs, portion = self.supplies.train_inputs, self.portion
        shuffle = seeds.derive(seeds.SHUFFLE, *self._identity, epoch)
        order = seeds.epoch_batches(len(portion.rows), self._batch_size, shuffle).numpy()
        batches = torch.from_numpy(portion.rows[order]).to(inputs.device)
        labels = torch.from_numpy(portion.labels[order]).to(self.device.place)
        self.lane.seed(seeds.derive(seeds.STEPS, *self._identity, epoch))
        self._optimizer.set_rate(learning_rate(self.settings.train, epoch))
        self._loss_sum.zero_()
        self._hits.zero_()
        self._steps = len(batches)
        self.trained.train()
        step = self._replay or self._step
        lead = max(1, IN_FLIGHT_BYTES // self._inputs.nbytes)
        for number, batch in enumerate(batches):
            if inputs.device == self._inputs.device:
                torch.index_select(inputs, 0, batch, out=self._inputs)
            else:
                if number % lead == 0:
                    yield from self.lane.drain()
                # torch keeps pinned memory from reuse until the copy from it is done.
                self._inputs.copy_(inputs[batch].pin_memory(), non_blocking=True)
            self._labels.copy_(labels[number])
            if self._side:
                yield from self._step_aside(self._side)
            else:
                step()
            yield True

    def _step(self) -> None:
        self._update(*self._forward(self._augmented()))

    def _step_aside(self, lane: ThreadLane) -> Iterator[bool]:
        """The same step, with all that draws no random number on the lane's own thread."""
        inputs = self._augmented()
        if self._draws is False:
            yield from lane.perform(lambda: self._update(*self._forward(inputs)))
            return
        before = torch.get_rng_state()
        loss, logits = self._forward(inputs)
        self._draws = self._draws or not torch.equal(before, torch.get_rng_state())
        yield from lane.perform(lambda: self._update(loss, logits))

    def _augmented(self) -> Tensor:
        return self._augment(self._inputs) if self._augment else self._inputs

    def _forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        self._optimizer.zero_grad()
        with torch.set_grad_enabled(not self.settings.model.freeze):
            features = self._features(inputs)
        return self.model.head.loss(features, self._labels, self._class_weights)

    def _update(self, loss: Tensor, logits: Tensor) -> None:
        self._scaler.scale(loss).backward()
        self._optimizer.step(self._scaler)
        self._loss_sum += loss.detach()
        self._hits += logits.argmax(1) == self._labels

    def _features(self, inputs: Tensor) -> Tensor:
        if self.settings.caches_features:
            return inputs
        with self.device.autocast():
            features: Tensor = self.model.encoder(inputs)
        return features

    def validate(self) -> Generator[bool, None, Tensor]:
        """Returns the logits, and lets other trials have their turns meanwhile."""
        if self._side and self._draws is False:
            return (yield from self._side.perform(self.validation_logits))
        return self.validation_logits()

    def validation_logits(self) -> Tensor:
        self.trained.eval()
        return in_batches(
            lambda inputs: self.model.head(self._features(inputs)),
            self.supplies.validation_inputs,
            self.device.place,
            self._scored,
        )

    def training_metrics(self) -> dict[str, float]:
        """Means over the last epoch's steps."""
        return {
            "train_loss": self._loss_sum.item() / self._steps,
            "train_accuracy": self._hits.mean().item() / self._steps,
        }

    def state(self) -> State:
        """Every tensor that the next epoch depends on; random state comes from the seed."""
        state = self.trained.state_dict() | self._optimizer.state
        if self._scaler.is_enabled():  # its state_dict holds numbers, not the live tensors
            for name in ("_scale", "_growth_tracker"):
                state[f"scaler.{name}"] = getattr(self._scaler, name)
        return state

    def restore(self, saved: State) -> None:
        # A checkpoint from another kind of GPU may have no loss scale.
        live = {n: t for n, t in self.state().items() if n in saved or not n.startswith("scaler.")}
        _copy_into(live, {name: saved[name].to(self.device.place) for name in live})
