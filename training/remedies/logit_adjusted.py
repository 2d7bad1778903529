"""The logit-adjusted loss (Menon et al. 2021)."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from divshift.stats.remedies.logit_adjusted import Frequencies, LogitAdjusted
from divshift.stats.task import Loss, Task


def logit_adjusted_loss(task: Task) -> Loss:
    log_frequencies = torch.from_numpy(Frequencies(task).logs).float()

    def of_batch(logits: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
        nonlocal log_frequencies
        log_frequencies = log_frequencies.to(logits.device)
        # The frequencies stand in for what the model would otherwise learn of them.
        return cross_entropy(logits + log_frequencies, targets)

    return Loss(LogitAdjusted.name, of_batch)
