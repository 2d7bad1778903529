"""CORAL: training a model whose outputs have the same mean and covariance on the shifted side's unlabelled photos."""

from typing import Any

from divshift.config import Training
from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import Loss, Task

WEIGHT, LEAST_PHOTOS, MOST_ROWS = 1.0, 20, 256


class Coral(Remedy):
    name = "coral"
    label = "aligning with the shifted side's unlabelled photos"
    uses_unlabelled = True

    def suits(self, training: Training) -> bool:
        return not training.of_places

    def loss(self, task: Task) -> Loss | None:
        from torch.nn.functional import cross_entropy

        if task.unlabelled is None or len(task.unlabelled) < LEAST_PHOTOS:
            return None

        def of_batch(logits: Any, targets: Any, groups: Any) -> Any:
            labelled, unlabelled = logits[: len(targets)].float(), logits[len(targets) :].float()
            return cross_entropy(labelled, targets) + WEIGHT * mismatch(labelled[:MOST_ROWS], unlabelled[:MOST_ROWS])

        return Loss(f"{self.name} {WEIGHT}", of_batch, takes_unlabelled=True)


def mismatch(first: Any, second: Any) -> Any:
    """The mean squared difference of their means, plus that of their covariances.

    The latter comes from products of rows, since a covariance of thousands of classes would be too large.
    """
    a, b = ((rows - rows.mean(dim=0)) / max(len(rows) - 1, 1) ** 0.5 for rows in (first, second))
    squared = (a @ a.T).square().sum() + (b @ b.T).square().sum() - 2 * (a @ b.T).square().sum()
    return (first.mean(dim=0) - second.mean(dim=0)).square().mean() + squared / first.shape[1] ** 2
