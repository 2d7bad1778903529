"""GroupDRO: training for the group that the model does worst on."""

from typing import Any

from divshift.query.partitions import TRAIN
from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import Loss, Task

STEP = 0.01  # How quickly a group's weight follows its loss.


class GroupDro(Remedy):
    name = "group_dro"
    label = "training for the worst group"

    def loss(self, task: Task) -> Loss | None:
        import torch

        if task.photos.filter(TRAIN)["study_group"].n_unique() < 2:
            return None

        def of_batch(logits: Any, targets: Any, groups: Any) -> Any:
            losses = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
            zeros = torch.zeros_like(log_weights := state["log_weights"].to(logits.device))
            sizes = zeros.index_add(0, groups, torch.ones_like(losses))
            means = zeros.index_add(0, groups, losses) / sizes.clamp(min=1)
            # A group that a batch lacks keeps its place among the others.
            lead = (means - means.sum() / (sizes > 0).sum()) * (sizes > 0)
            state["log_weights"] = log_weights + STEP * lead.detach()
            return state["log_weights"].masked_fill(sizes == 0, -torch.inf).softmax(0) @ means

        state = {"log_weights": torch.zeros(task.photos["study_group"].n_unique() + 1)}
        return Loss(f"{self.name} {STEP}", of_batch, group="study_group", state=state)
