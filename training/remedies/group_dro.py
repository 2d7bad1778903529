"""The loss of GroupDRO (Sagawa et al. 2020), whose weights of groups follow exponentiated gradient ascent."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from divshift.stats.remedies.group_dro import GroupDro
from divshift.stats.task import Loss, Task

STEP = 0.01  # How quickly a group's weight follows its loss.


def group_dro_loss(task: Task) -> Loss:
    state = {"log_weights": torch.zeros(task.photos["study_group"].n_unique() + 1)}

    def of_batch(logits: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
        losses = cross_entropy(logits.float(), targets, reduction="none")
        log_weights = state["log_weights"].to(logits.device)
        zeros = torch.zeros_like(log_weights)
        sizes = zeros.index_add(0, groups, torch.ones_like(losses))
        means = zeros.index_add(0, groups, losses) / sizes.clamp(min=1)
        is_present = sizes > 0
        # A group that a batch lacks keeps its place among the others.
        lead = (means - means.sum() / is_present.sum()) * is_present
        state["log_weights"] = log_weights + STEP * lead.detach()
        weights = state["log_weights"].masked_fill(~is_present, -torch.inf).softmax(0)
        return weights @ means

    return Loss(f"{GroupDro.name} {STEP}", of_batch, group="study_group", state=state)
