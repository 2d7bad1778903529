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
    weight_decay: float | None = None  # PyTorch's own for that optimiser.
    schedule: str = "constant"

    @classmethod
    def of(cls, training: Training) -> "Optimising":
        if training.frozen:
            return cls("adamw", training.head_learning_rate)
        name, schedule = ("adamw", "cosine") if training.of_places else ("sgd", "constant")
        # Frequencies start as what they are to be.
        rate = 0.0 if training.inputs == "frequency" else training.learning_rate
        return cls(training.optimiser or name, rate, training.weight_decay, training.schedule or schedule)

    def optimiser(self, model: nn.Module) -> torch.optim.Optimizer:
        decay = {} if self.weight_decay is None else {"weight_decay": self.weight_decay}
        momentum = {"momentum": MOMENTUM} if self.name == "momentum" else {}
        kind = torch.optim.AdamW if self.name == "adamw" else torch.optim.SGD
        return kind(model.parameters(), fused=True, **decay, **momentum)  # type: ignore[arg-type]

    def learning_rate(self, done: float) -> float:
        """For the epoch that begins when that share of the training is done."""
        return self.rate * ((1 + math.cos(math.pi * done)) / 2 if self.schedule == "cosine" else 1)
