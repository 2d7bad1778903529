"""A trained model of photos that also knows when it does not know."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import polars as pl
import safetensors.torch
import torch
from torch import Tensor

from divshift import progress
from divshift.errors import InputError
from divshift.io import files
from divshift.photos.folder import PhotoFolder
from divshift.photos.statuses import Status
from divshift.query.database import Database
from divshift.stats.calibration import MIN_CALIBRATION_PHOTOS
from divshift.stats.challenges.rejection import Rejection
from divshift.stats.intervals import Floats
from divshift.stats.task import Task
from divshift.stats.whole_scores import WholeScores
from divshift.training.data.batches import Batch
from divshift.training.open_set.likeness import EXAMPLES_A_CLASS, Likeness
from divshift.training.photos.learners import FineTuner, Probe
from divshift.training.trainer import Trainer


@dataclass(frozen=True)
class Look:
    """A look holds the model's scores for a batch of photos, and its evidence that their species are known."""

    whole: WholeScores
    likeness: Floats  # To every class.
    evidence: pl.DataFrame  # Each photo's top `classes`, their `scores`, and its `likeness` and `closeness` to each.


class Recogniser:
    def __init__(self, trainer: Trainer, task: Task) -> None:
        self.trainer = trainer
        self.run = trainer.run_for(task)
        if len(self.run.validation) < MIN_CALIBRATION_PHOTOS or len(self.run.classes) < 2:
            raise InputError(
                f"{task.title}: rejecting needs two species and {MIN_CALIBRATION_PHOTOS} validation photos, "
                f"and it has {len(self.run.classes)} and {len(self.run.validation)}. Train on a larger partition."
            )
        learner = trainer.trained(self.run)
        assert isinstance(learner, FineTuner | Probe)
        self.learner = learner
        # It is fitted now, since fitting looks at photos, which must not happen in the midst of another look.
        self.rejection = Rejection.fit(self.run.validation, self.held_out, trainer.config.study)

    @cached_property
    def held_out(self) -> pl.DataFrame:
        """Return the evidence for the validation photos. It is kept with the run, as the likeness is."""
        path = self.run.folder / "evidence.parquet"
        if not path.exists():
            files.write_parquet(path, pl.concat(look.evidence for look in self.look_in_store(self.run.validation)))
        return files.read_parquet(path)

    def look_in_store(self, photos: pl.DataFrame) -> Iterator[Look]:
        return self._looks(self._stored(photos))

    def look_at(self, folder: PhotoFolder) -> Iterator[Look]:
        recipe = self.trainer.config.training
        photos = folder.read(at_least=round(recipe.image_size / recipe.crop_share))
        return self._looks(self.learner.batches_of(photos, self.learner.batch_size))

    def calibrated(self, look: Look, log_prior: Floats | None = None) -> tuple[WholeScores, Floats]:
        """Return the scores of every class, and the chance that the species is a known one, which they add up to."""
        named = self.rejection.named(look.whole, look.likeness)
        if log_prior is not None:
            named = named.reweighed(log_prior)
        known = self.rejection.known(look.evidence)
        return replace(named, scores=named.scores * known[:, None]), known

    def _looks(self, batches: Iterable[Batch]) -> Iterator[Look]:
        likenesses = self._likeness
        labels = self.run.classes.to_numpy()
        with progress.step("Looking at photos", minor=True):
            for batch in batches:
                features, logits = self._forward(batch)
                scores, indexes = self.run.best_classes(logits)
                likeness = likenesses.to_every_class(features)
                lists = {
                    "classes": labels[indexes.numpy()],
                    "scores": scores.numpy(),
                    "likeness": likeness.gather(1, indexes).numpy(),
                    "closeness": likenesses.closeness(features, indexes).numpy(),
                }
                evidence = pl.DataFrame({"photo_id": batch.photo_ids, **lists})
                evidence = evidence.with_columns(pl.col(list(lists)).arr.to_list())
                yield Look(self.run.whole_scores(batch.photo_ids, logits), likeness.double().numpy(), evidence)

    @cached_property
    def _likeness(self) -> Likeness:
        path = self.run.folder / "examples.safetensors"
        if not path.exists():
            shuffled = self.run.train.sample(fraction=1, shuffle=True, seed=0)
            examples = shuffled.group_by("target").head(EXAMPLES_A_CLASS).sort("photo_id")
            targets = dict(examples.select("photo_id", "target").iter_rows())
            batches = (
                (self._forward(batch)[0], torch.tensor([targets[photo_id] for photo_id in batch.photo_ids]))
                for batch in self._stored(examples)
            )
            first_features, first_targets = next(batches)
            width = first_features.shape[1]
            fitted = Likeness.fit(chain([(first_features, first_targets)], batches), len(self.run.classes), width)
            files.write_bytes(path, safetensors.torch.save(vars(fitted)))
        return Likeness(**safetensors.torch.load(path.read_bytes()))

    def _stored(self, photos: pl.DataFrame) -> Iterable[Batch]:
        """Batch those of the photos that are still in the store, since owners may have withdrawn some."""
        query = f"SELECT photo_id FROM downloads WHERE size = ? AND status = '{Status.OK}'"
        at_hand = Database(self.run.release).frame(query, [self.trainer.config.photos.size])
        remaining = photos.join(at_hand, on="photo_id", how="semi", maintain_order="left")
        prepared = self.learner.prepare(remaining, reused=False)
        return self.learner.batches(prepared, self.learner.batch_size, None)

    def _forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the features that go into the classifier, and the logits that come out."""
        seen: list[Tensor] = []
        hook = self.learner.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        with hook, torch.no_grad(), self.trainer.machine.autocast():
            logits = self.learner.model.eval()(batch.inputs)
        return seen[0].flatten(1).float().cpu(), logits.float().cpu()
