"""PlantCLEF's task on a release: some species are held out of training, and should be rejected."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain

import polars as pl

from divshift import identity
from divshift.errors import InputError
from divshift.identity import Decides, digest, settings
from divshift.photos.folder import PhotoFolder
from divshift.query.partitions import FETCHED, TEST, require_fetched
from divshift.stats.challenges.plantclef import mean_average_precisions
from divshift.stats.challenges.pooling import gathering
from divshift.stats.challenges.rejection import auroc
from divshift.stats.remedies.remedy import PLAIN
from divshift.stats.results import Experiment, ResultsName, store_results
from divshift.stats.study import OPEN_SET, Study
from divshift.stats.task import Task
from divshift.training.open_set.recogniser import Look, Recogniser
from divshift.training.trainer import Trainer


@dataclass(frozen=True)
class Trial:
    train: str
    test: str
    held_out: Collection[int]
    strangers: PhotoFolder | None  # More photos, of no known species.
    invasive: Collection[int]
    pool: bool


@dataclass(frozen=True)
class TrialResult:
    results: pl.DataFrame
    lines: pl.DataFrame
    truth: pl.DataFrame


def choose_species(photos: pl.DataFrame, rarest: int | None, share: float, seed: int) -> list[int]:
    rarest_first = photos.group_by("label").len().sort("len", "label")["label"].to_list()
    if rarest is not None:
        return rarest_first[:rarest]
    shuffled = sorted(rarest_first, key=lambda label: digest(seed, label))
    count = max(round(share * len(shuffled)), 1)
    return shuffled[:count]


def run_trial(study: Study, trainer: Trainer, trial: Trial) -> TrialResult:
    held_out = pl.col("label").is_in(trial.held_out)
    seed = study.config.training.seed
    for name in (trial.train, trial.test):
        require_fetched(study.partitions.photos(name), name, study.database)
    learnt = study.partitions.photos(trial.train).filter(FETCHED, ~TEST, ~held_out)
    recogniser = Recogniser(trainer, Task(f"{trial.train}, {len(trial.held_out)} species held out", learnt, seed))
    # None of a held-out species' photos was learnt from, so all of them are tested.
    unseen = study.twins.unseen(study.partitions.photos(trial.test).filter(FETCHED, TEST | held_out), learnt)
    tested = unseen.photos
    true_class = pl.when(pl.col("label").is_in(recogniser.run.classes.implode())).then("label")
    truth = tested.select(
        "photo_id",
        pl.col("observation").cast(pl.String),
        image=pl.col("photo_id").cast(pl.String),
        true_class=true_class,
    )
    if not truth["true_class"].count():
        raise InputError(f"{trial.test}: it has no test photos of the species that were trained on. Hold out fewer.")
    looks = recogniser.look_in_store(tested)
    if trial.strangers:
        looks = chain(looks, recogniser.look_at(trial.strangers))
        strangers = trial.strangers.rows.select(
            "photo_id", "observation", image=pl.format("other:{}", -pl.col("photo_id"))
        )
        truth = pl.concat([truth, strangers], how="diagonal")
    plain, calibrated = _predictions(recogniser, looks, truth, trial.pool)
    if trial.strangers:
        truth = truth.filter(~pl.col("photo_id").is_in(list(trial.strangers.unreadable)))

    sizes = {
        "train_photos": len(recogniser.run.train),
        "photos": len(truth),
        "in_domain_photos": truth["true_class"].count(),
        "species": truth["true_class"].drop_nulls().n_unique(),
        "left_out": unseen.left_out,
        "copies": unseen.copies,
        "revisits": unseen.revisits,
    }
    results = []
    called = _name(study, trainer, trial)
    for method, predictions in ((PLAIN, plain), ("calibrated", calibrated)):
        lines = run_lines(predictions, truth)
        figures = mean_average_precisions(lines, truth.select("image", "true_class"), trial.invasive)
        accepts = None if method == PLAIN else recogniser.rejection.accepts
        figures |= _separation(predictions, truth, accepts)
        rows = [
            sizes | {"metric": metric, "comparison": "paper", "shifted": value} for metric, value in figures.items()
        ]
        experiment = Experiment(OPEN_SET, trial.train, trial.test, seed, f"{method} pooled" if trial.pool else method)
        results.append(store_results(trainer.release, called, experiment, recogniser.run.name, rows))
    return TrialResult(pl.concat(results), lines, truth.select(ImageId="image", ClassId="true_class"))


def _predictions(
    recogniser: Recogniser, looks: Iterable[Look], photos: pl.DataFrame, pool: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the model's own predictions, and the calibrated ones."""
    plain = gathering(photos, pool)
    calibrated = gathering(photos, pool)
    for look in looks:
        plain.add(look.whole, known=look.whole.scores.max(axis=1))
        calibrated.add(*recogniser.calibrated(look))
    return plain.predictions(), calibrated.predictions()


def _name(study: Study, trainer: Trainer, trial: Trial) -> ResultsName:
    folder = trial.strangers
    strangers = list(identity.contents(folder.folder / name for name in folder.rows["file"]).values()) if folder else []
    lists = sorted(trial.held_out), sorted(trial.invasive), strangers
    name = ResultsName.of(study.database, study.config, trainer, lists, settings(study.config, Decides.OPEN_SET))
    return name.called(f"{name.title} {name.identity[:6]}, {len(trial.held_out)} species held out")


def run_lines(predictions: pl.DataFrame, images: pl.DataFrame) -> pl.DataFrame:
    named = predictions.join(images.select("photo_id", "image"), on="photo_id", maintain_order="left")
    return named.explode("classes", "scores").select("image", pl.col("classes").alias("class"), probability="scores")


def _separation(predictions: pl.DataFrame, truth: pl.DataFrame, accepts: pl.Expr | None) -> dict[str, float | None]:
    """Measure how well known and unknown species are told apart: by AUROC, and by the share of each rejected."""
    rows = truth.join(predictions, on="photo_id")
    is_known = rows["true_class"].is_not_null()
    figures = {"auroc": auroc(rows["known"].to_numpy(), is_known.to_numpy())}
    if accepts is None:
        return figures
    rejected = rows.select(
        known_rejected=(~accepts).filter(is_known).mean(), unknown_rejected=(~accepts).filter(~is_known).mean()
    )
    return figures | rejected.row(0, named=True)
