"""CORAL: training a model whose outputs have the same mean and covariance on the shifted side's unlabelled photos."""

from divshift.config import Training
from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import BuiltInLoss, Task

LEAST_PHOTOS = 20


class Coral(Remedy):
    name = "coral"
    label = "aligning with the shifted side's unlabelled photos"
    uses_unlabelled = True

    def suits(self, training: Training) -> bool:
        return not training.of_places

    def loss(self, task: Task) -> BuiltInLoss | None:
        if task.unlabelled is None or len(task.unlabelled) < LEAST_PHOTOS:
            return None
        return BuiltInLoss(self.name)
