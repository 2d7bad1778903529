"""The optimiser and the schedule that a recipe asks for."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from divshift.config import Training

MOMENTUM = 0.9


@dataclass(frozen=True)
class Optimising:
    name: str
    rate: float
    weight_decay: float | None = None  # None leaves PyTorch's default for that optimiser.
    schedule: str = "constant"

    @classmethod
    def of(cls, training: Training) -> "Optimising":
        if training.frozen:
            return cls("adamw", training.head_learning_rate)
        name = training.optimiser or ("adamw" if training.of_places else "sgd")
        schedule = training.schedule or ("cosine" if training.of_places else "constant")
        # A model of frequencies starts at its answer, so it has nothing to learn.
        rate = 0.0 if training.inputs == "frequency" else training.learning_rate
        return cls(name, rate, training.weight_decay, schedule)

    def optimiser(self, model: nn.Module) -> torch.optim.Optimizer:
        decay = {} if self.weight_decay is None else {"weight_decay": self.weight_decay}
        momentum = {"momentum": MOMENTUM} if self.name == "momentum" else {}
        kind = torch.optim.AdamW if self.name == "adamw" else torch.optim.SGD
        return kind(model.parameters(), fused=True, **decay, **momentum)  # type: ignore[arg-type]

    def learning_rate(self, done: float) -> float:
        """Return the rate of the epoch that begins when the share `done` of the training is over."""
        if self.schedule != "cosine":
            return self.rate
        # Cosine annealing, without restarts.
        share_of_rate = (1 + math.cos(math.pi * done)) / 2
        return self.rate * share_of_rate
