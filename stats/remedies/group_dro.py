"""GroupDRO: training for the group that the model does worst on."""

from divshift.query.partitions import TRAIN
from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import BuiltInLoss, Task


class GroupDro(Remedy):
    name = "group_dro"
    label = "training for the worst group"

    def loss(self, task: Task) -> BuiltInLoss | None:
        if task.photos.filter(TRAIN)["study_group"].n_unique() < 2:
            return None
        return BuiltInLoss(self.name)
