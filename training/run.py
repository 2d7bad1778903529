"""A run's name, its record and its checkpoints."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl
import safetensors.torch
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim import Optimizer
from upath import UPath

from divshift.config import TOP_CLASSES, TOP_CLASSES_AT_A_PLACE, Config, Patches
from divshift.errors import DamagedFile, InputError, first_line, some, suggest
from divshift.identity import digest
from divshift.io import files
from divshift.query.partitions import TRAIN, VALIDATION
from divshift.stats.task import Task
from divshift.stats.whole_scores import WholeScores
from divshift.store import Release, Store, own_files
from divshift.store.markers import write_marker
from divshift.store.schemas import EPOCHS
from divshift.training.data.stream import content_digest
from divshift.training.remedies.registry import loss_for

TASK_COLUMNS = ["photo_id", "observation", "species_id", "label", "split"]
LOSS = "loss"  # Its state is kept beside the optimiser's.


class Run:
    """A run is named by its photos, recipe and seed, so that asking for the same again finds it."""

    def __init__(self, release: Release, config: Config, task: Task, made_from: dict[str, Any]) -> None:
        """`made_from` is the recipe, and the contents of whatever else the model reads."""
        self.release = release
        self.store = release.store
        self.config = config
        self.task = task
        self.epochs = config.training.head_epochs if config.training.frozen else config.training.epochs
        self.classes = task.photos.filter(TRAIN)["label"].unique().sort()
        targets = self.classes.to_frame().with_row_index("target")
        self.loss = loss = loss_for(task)
        group = pl.col(loss.group).rank("dense").fill_null(0) if loss and loss.group else pl.lit(0)
        known = task.photos.select("photo_id", "label", "split", group=group.cast(pl.Int32))
        known = known.join(targets, on="label", maintain_order="left")
        self.train = known.filter(TRAIN)
        self.validation = known.filter(VALIDATION)
        photos = content_digest(known.with_columns(TRAIN), ["photo_id", "label", "split"])
        self.identity: dict[str, Any] = made_from | {
            "photos": photos,
            "seed": task.seed,
            "class_balanced": task.balanced,
        }
        if loss:
            self.identity["loss"] = [loss.name, content_digest(known, ["photo_id", "group"])]
        self.unlabelled = task.unlabelled if loss and loss.takes_unlabelled else None
        if self.unlabelled is not None:
            self.identity["unlabelled"] = content_digest(self.unlabelled, ["photo_id"])
        self.loss_state = loss.state if loss else {}
        self.listed = TOP_CLASSES_AT_A_PLACE if config.training.of_places else TOP_CLASSES
        self.chosen_by_top = config.training.judged_top(len(self.classes))
        self.name = task.run or digest(self.identity)
        self.folder = self.store.run(self.name)
        record = files.read_json_if_there(self.folder / "run.json")
        self.history: list[dict[str, Any]] = record["epochs"] if record else []
        if task.run:
            self._check_unchanged(record)

    def _check_unchanged(self, record: dict[str, Any]) -> None:
        """Refuse a run whose frozen weights or patches have changed since it was trained."""
        weights = self.identity["recipe"].get("model")
        if self.config.training.frozen and record.get("weights", weights) != weights:
            raise InputError(
                f"{self.config.training.model}: its weights have changed since run {self.name} was fitted on them. "
                "Put the old ones back, or train again."
            )
        if record.get("cut", self.identity.get("cut")) != self.identity.get("cut"):
            raise InputError(f"{self.folder}: it trained on other patches than those now packed. Train again.")

    @property
    def finished(self) -> bool:
        return len(self.history) == self.epochs

    @property
    def best_epoch(self) -> int:
        """Return the epoch that did best on validation, and the later of equals. With no validation, it is the last."""
        return max(self.history, key=lambda row: (row["validation_accuracy"] or 0, row["epoch"]))["epoch"]

    def best_classes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores of the classes that a prediction lists, and their places in `classes`."""
        listed = min(self.listed, len(self.classes))
        return logits.float().softmax(dim=1).topk(listed)

    def whole_scores(self, photo_ids: ArrayLike, logits: Tensor) -> WholeScores:
        """Take the softmax in double precision, in which even a very unlikely class has a score above 0."""
        scores = logits.cpu().double().softmax(dim=1).numpy()
        return WholeScores(np.asarray(photo_ids, np.int64), self.classes.to_numpy(), scores, self.listed)

    def load(self, model: nn.Module, epoch: int) -> None:
        try:
            model.load_state_dict(safetensors.torch.load(self._checkpoint(epoch).read_bytes()))
        except safetensors.SafetensorError as error:
            raise DamagedFile(self._checkpoint(epoch), first_line(error)) from None

    def resume(self, model: nn.Module, optimiser: Optimizer) -> None:
        """Restore the model and the optimiser as they stood after the last whole epoch."""
        self.load(model, len(self.history))
        state = defaultdict[int, dict[str, Tensor]](dict)
        path = self._optimiser_state(len(self.history))
        if path.exists():  # Plain SGD has none.
            for key, tensor in safetensors.torch.load(path.read_bytes()).items():
                parameter, name = key.split(".")
                if parameter == LOSS:
                    self.loss_state[name] = tensor
                else:
                    state[int(parameter)][name] = tensor
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        # The fused step needs its moments laid out as their weights are, which may be channels-last.
        for weights, own in optimiser.state.items():
            own |= {name: torch.empty_like(weights).copy_(each) for name, each in own.items() if each.dim()}

    def save(self, model: nn.Module, optimiser: Optimizer) -> None:
        """Store the epoch just added to `history`. The record is written last, so a kill loses one epoch."""
        epoch = len(self.history)
        if epoch == 1:
            files.write_parquet(self.folder / "photos.parquet", self.task.photos.select(TASK_COLUMNS))
        _write_tensors(self._checkpoint(epoch), model.state_dict())
        state = optimiser.state_dict()["state"] | {LOSS: self.loss_state}
        flat = {f"{parameter}.{name}": each for parameter, own in state.items() for name, each in own.items()}
        if flat and not self.finished:
            _write_tensors(self._optimiser_state(epoch), flat)
        curve = pl.DataFrame(self.history, EPOCHS).with_columns(
            run=pl.lit(self.name), partition=pl.lit(self.task.title), kept=pl.col("epoch") == self.best_epoch
        )
        files.write_parquet(self.store.epochs(self.name), curve)
        best_checkpoint = self._checkpoint(self.best_epoch)
        record = {
            "run": self.name,
            "release": self.release.name,
            "partition": self.task.title,
            **self.identity,
            "recipe": self.config.training.recipe,
            "weights": self.identity["recipe"].get("model"),
            "size": self.config.photos.size,
            "patches": self.config.patches.model_dump(),
            "epochs": self.history,
            "planned_epochs": self.epochs,
            "chosen_by": f"validation top{self.chosen_by_top}_obs" if len(self.validation) else "last epoch",
            "checkpoint": best_checkpoint.name,
            "classes": self.classes.to_list(),
        }
        write_marker(self.folder / "run.json", record, [best_checkpoint])
        needed = {best_checkpoint, self._optimiser_state(epoch)}
        if not self.finished:
            needed.add(self._checkpoint(epoch))
        checkpoints = {path for path in own_files.below(self.folder) if path.name.startswith("epoch-")}
        for path in checkpoints - needed:
            files.remove(path)

    def _checkpoint(self, epoch: int) -> UPath:
        return self.folder / f"epoch-{epoch:03}.safetensors"

    def _optimiser_state(self, epoch: int) -> UPath:
        return self.folder / f"epoch-{epoch:03}-optimiser.safetensors"


def _write_tensors(path: UPath, tensors: dict[str, Tensor]) -> None:
    files.write_bytes(path, safetensors.torch.save({name: each.cpu().contiguous() for name, each in tensors.items()}))


def find_run(store: Store, name: str, of_places: bool) -> tuple[Release, Config, Task]:
    """Find what a finished run was made from. It may be named by its partition, if no other run of its kind is."""
    records = [each for each in store.run_records() if (each["recipe"]["inputs"] != "photos") == of_places]
    records = [each for each in records if len(each["epochs"]) == each["planned_epochs"]]
    matches = [each for each in records if name in (each["run"], each["partition"])]
    if not matches:
        hint = suggest(name, {each["partition"] for each in records}) or "Run `divshift train` first."
        kind = "places" if of_places else "photos"
        raise InputError(f"{store.root}: no finished run on {kind} is named {name}. {hint}")
    if len(matches) > 1:
        runs = [f"{each['run']} ({each['recipe'].get('model', each['recipe']['inputs'])})" for each in matches]
        raise InputError(f"{store.root}: several runs trained on {name}. Name one: {some(runs, 10)}")
    record = matches[0]
    release = store.release(record["release"] if record["release"] in store.release_names() else None)
    config = release.config([f"photos.size={record['size']}"])
    config = config.with_training(**record["recipe"], seed=record["seed"])
    config = config.model_copy(update={"patches": Patches(**record.get("patches", {}))})
    photos = files.read_parquet(store.run(record["run"]) / "photos.parquet")
    task = Task(record["partition"], photos, record["seed"], record["class_balanced"], record["run"])
    return release, config, task
