"""A trained model of photos that also knows when it does not know."""

from collections.abc import Iterable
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
from divshift.stats.calibration import MIN_CALIBRATION_PHOTOS
from divshift.stats.challenges.rejection import Rejection
from divshift.stats.task import Task
from divshift.training.data.batches import Batch
from divshift.training.open_set.likeness import EXAMPLES_A_CLASS, Likeness
from divshift.training.photos.learners import FineTuner, Probe
from divshift.training.trainer import Trainer


class Recogniser:
    def __init__(self, trainer: Trainer, task: Task) -> None:
        self.trainer, self.run = trainer, trainer.run_for(task)
        if len(self.run.validation) < MIN_CALIBRATION_PHOTOS or len(self.run.classes) < 2:
            raise InputError(
                f"{task.title}: rejecting needs two species and {MIN_CALIBRATION_PHOTOS} validation photos, "
                f"and it has {len(self.run.classes)} and {len(self.run.validation)}. Train on a larger partition."
            )
        learner = trainer.trained(self.run)
        assert isinstance(learner, FineTuner | Probe)
        self.learner = learner

    @cached_property
    def held_out(self) -> pl.DataFrame:
        """The evidence for the validation photos. It is kept with the run, as the likeness is."""
        path = self.run.folder / "evidence.parquet"
        if not path.exists():
            files.write_parquet(path, self.evidence_in_store(self.run.validation))
        return files.read_parquet(path)

    @cached_property
    def rejection(self) -> Rejection:
        return Rejection.fit(self.run.validation, self.held_out, self.trainer.config.study)

    def evidence_in_store(self, photos: pl.DataFrame) -> pl.DataFrame:
        return self._evidence(self._stored(photos))

    def evidence_of(self, folder: PhotoFolder) -> pl.DataFrame:
        recipe = self.trainer.config.training
        photos = folder.read(at_least=round(recipe.image_size / recipe.crop_share))
        return self._evidence(self.learner.batches_of(photos, self.learner.batch_size))

    def _evidence(self, batches: Iterable[Batch]) -> pl.DataFrame:
        """Each photo's top `classes`, their softmax `scores`, and its `likeness` and `closeness` to each."""
        likenesses, labels, frames = self._likeness, self.run.classes.to_numpy(), []
        with progress.step("Looking at photos", minor=True):
            for batch in batches:
                features, logits = self._look(batch)
                scores, indexes = self.run.best_classes(logits)
                likeness, closeness = likenesses.of(features, indexes)
                columns = {
                    "classes": labels[indexes.numpy()],
                    "scores": scores.numpy(),
                    "likeness": likeness.numpy(),
                    "closeness": closeness.numpy(),
                }
                frames.append(pl.DataFrame({"photo_id": batch.photo_ids, **columns}))
        return pl.concat(frames).with_columns(pl.exclude("photo_id").arr.to_list())

    @cached_property
    def _likeness(self) -> Likeness:
        path = self.run.folder / "examples.safetensors"
        if not path.exists():
            shuffled = self.run.train.sample(fraction=1, shuffle=True, seed=0)
            examples = shuffled.group_by("target").head(EXAMPLES_A_CLASS).sort("photo_id")
            targets = dict(examples.select("photo_id", "target").iter_rows())
            batches = (
                (self._look(batch)[0], torch.tensor([targets[photo_id] for photo_id in batch.photo_ids]))
                for batch in self._stored(examples)
            )
            first = next(batches)
            fitted = Likeness.fit(chain([first], batches), len(self.run.classes), first[0].shape[1])
            files.write_bytes(path, safetensors.torch.save(vars(fitted)))
        return Likeness(**safetensors.torch.load(path.read_bytes()))

    def _stored(self, photos: pl.DataFrame) -> Iterable[Batch]:
        return self.learner.batches(self.learner.prepare(photos, reused=False), self.learner.batch_size, None)

    def _look(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """What goes into the classifier, and what comes out."""
        seen: list[Tensor] = []
        hook = self.learner.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        with hook, torch.no_grad(), self.trainer.machine.autocast():
            logits = self.learner.model.eval()(batch.inputs)
        return seen[0].flatten(1).float().cpu(), logits.float().cpu()
