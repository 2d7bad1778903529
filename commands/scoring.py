"""Validates and scores a challenge's file. The answers are in `truth`, or in a partition's test split."""

import divshift
from divshift.io.files import Place, locate
from divshift.stats.challenges.answers import AnswerKey, Figures, score_run, score_submission


def score_geolifeclef(
    submission: Place,
    truth: Place | None = None,
    store: Place | None = None,
    partition: str | None = None,
    release: str | None = None,
) -> Figures:
    """Score a submission, and return the figures by name.

    With no answers there are none, and the file is only validated.
    """
    return score_submission(locate(submission), _answers(truth, store, partition, release))


def score_plantclef(
    run_file: Place,
    truth: Place | None = None,
    store: Place | None = None,
    partition: str | None = None,
    release: str | None = None,
    classes: Place | None = None,
    invasive: Place | None = None,
) -> Figures:
    """Score a run file as `score_geolifeclef` does a submission. `classes` and `invasive` are lists of species."""
    return score_run(locate(run_file), _answers(truth, store, partition, release), classes, invasive)


def _answers(truth: Place | None, store: Place | None, partition: str | None, release: str | None) -> AnswerKey:
    benchmark = divshift.open(store, release) if store and partition else None
    return AnswerKey(locate(truth) if truth else None, benchmark, partition)
