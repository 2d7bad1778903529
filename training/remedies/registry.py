"""Finds the loss that a task asks for."""

from collections.abc import Callable

from divshift.stats.remedies.coral import Coral
from divshift.stats.remedies.group_dro import GroupDro
from divshift.stats.remedies.logit_adjusted import LogitAdjusted
from divshift.stats.task import BuiltInLoss, Loss, Task
from divshift.training.remedies.coral import coral_loss
from divshift.training.remedies.group_dro import group_dro_loss
from divshift.training.remedies.logit_adjusted import logit_adjusted_loss

LOSSES: dict[str, Callable[[Task], Loss]] = {
    LogitAdjusted.name: logit_adjusted_loss,
    GroupDro.name: group_dro_loss,
    Coral.name: coral_loss,
}


def loss_for(task: Task) -> Loss | None:
    """Give the task's own loss, or make the built-in one that it names. None stands for plain cross-entropy."""
    if isinstance(task.loss, BuiltInLoss):
        return LOSSES[task.loss.name](task)
    return task.loss
