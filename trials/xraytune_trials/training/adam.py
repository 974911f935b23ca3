"""Fused Adam, with every tensor made at once so that a CUDA graph can hold its step."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from xraytune_trials.training.device import Device


class Adam:
    """`factors` scales the learning rate of some parameters."""

    def __init__(
        self,
        model: nn.Module,
        factors: Mapping[nn.Parameter, float],
        weight_decay: float,
        device: Device,
    ) -> None:
        self.state: dict[str, Tensor] = {}
        # A CPU's kernel would copy channels-last tensors there and back, at up to a seventh of
        # the step. Adam treats every element alike, so it gets views in the order of memory.
        self._views: list[tuple[Tensor, Tensor, list[int]]] = []
        groups, states = defaultdict(list), {}
        for name, parameter in model.named_parameters():
            given: Tensor = parameter
            moments = {key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")}
            step = {"step": torch.zeros((), device=device.place)}
            self.state |= {f"adam.{key}.{name}": kept for key, kept in (step | moments).items()}
            if not (device.is_gpu or parameter.is_contiguous()):
                order = sorted(range(parameter.ndim), key=parameter.stride, reverse=True)
                given = parameter.detach().permute(order)
                moments = {key: moment.permute(order) for key, moment in moments.items()}
                self._views.append((parameter, given, order))
            groups[factors.get(parameter, 1.0)].append(given)
            states[given] = step | moments
        self._rates = {factor: torch.zeros((), device=device.place) for factor in groups}
        self._optimizer = torch.optim.Adam(
            [{"params": groups[factor], "lr": rate} for factor, rate in self._rates.items()],
            weight_decay=weight_decay,
            fused=True,
            capturable=device.is_gpu,
        )
        self._optimizer.state.update(states)

    def set_rate(self, learning_rate: float) -> None:
        for factor, rate in self._rates.items():
            rate.fill_(factor * learning_rate)

    def zero_grad(self) -> None:
        self._optimizer.zero_grad()

    def step(self, scaler: torch.amp.GradScaler) -> None:
        for parameter, view, order in self._views:
            if parameter.grad is not None:
                view.data = parameter.detach().permute(order)  # a user's model may rebind `data`
                view.grad, parameter.grad = parameter.grad.permute(order), None
        scaler.step(self._optimizer)
        scaler.update()
