"""Logit adjustment: training a model that expects every species equally often."""

from typing import Any

import numpy as np

from divshift.query.partitions import TRAIN
from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import Loss, Task


class LogitAdjusted(Remedy):
    name = "logit_adjusted"
    label = "logit adjustment"

    def loss(self, task: Task) -> Loss:
        import torch

        counts = np.unique(task.photos.filter(TRAIN)["label"], return_counts=True)[1]

        def of_batch(logits: Any, targets: Any, groups: Any) -> Any:
            # The frequencies stand in for what the model would otherwise learn of them.
            state["prior"] = state["prior"].to(logits.device)
            return torch.nn.functional.cross_entropy(logits + state["prior"], targets)

        state = {"prior": torch.from_numpy(np.log(counts / counts.sum())).float()}
        return Loss(self.name, of_batch)
