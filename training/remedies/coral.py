"""The loss of Deep CORAL (Sun and Saenko 2016), on a model's logits."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from divshift.stats.remedies.coral import Coral
from divshift.stats.task import Loss, Task

WEIGHT = 1.0
MOST_ROWS = 256


def coral_loss(task: Task) -> Loss:
    def of_batch(logits: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
        labelled = logits[: len(targets)].float()
        unlabelled = logits[len(targets) :].float()
        return cross_entropy(labelled, targets) + WEIGHT * mismatch(labelled[:MOST_ROWS], unlabelled[:MOST_ROWS])

    return Loss(f"{Coral.name} {WEIGHT}", of_batch, takes_unlabelled=True)


def mismatch(first: Tensor, second: Tensor) -> Tensor:
    """Add the mean squared difference of two batches' means to that of their covariances.

    The latter comes from products of rows, since a covariance of thousands of classes would be too large.
    """
    a = _centred(first)
    b = _centred(second)
    of_covariances = (a @ a.T).square().sum() + (b @ b.T).square().sum() - 2 * (a @ b.T).square().sum()
    of_means = (first.mean(dim=0) - second.mean(dim=0)).square().mean()
    classes = first.shape[1]
    return of_means + of_covariances / classes**2


def _centred(rows: Tensor) -> Tensor:
    """Centre and scale the rows, so that `rows.T @ rows` is their covariance."""
    freedom = max(len(rows) - 1, 1)
    return (rows - rows.mean(dim=0)) / freedom**0.5
