"""The command that scores files of predictions."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

import divshift
from divshift.cli.options import Invasive, Overrides, ReleaseOption
from divshift.cli.printing import print_table, printable
from divshift.errors import InputError


class Challenge(StrEnum):
    GEOLIFECLEF = "geolifeclef"
    PLANTCLEF = "plantclef"


def score(
    predictions: Annotated[str, Argument(help="Predictions, a submission or a run file.", metavar="FILE")],
    store: Annotated[str | None, Option("--store", metavar="STORE", envvar="DIVSHIFT_STORE")] = None,
    train: Annotated[str | None, Option(help="The partition that the model trained on.", metavar="PARTITION")] = None,
    name: Annotated[str | None, Option(help="Its name in results. By default, the file's.")] = None,
    replace: Annotated[bool, Option("--replace", help="Remove other results of this name and --train.")] = False,
    task: Annotated[Challenge | None, Option(help="Validate and score a challenge's file instead.")] = None,
    truth: Annotated[str | None, Option(help="The challenge's answers.", metavar="FILE")] = None,
    partition: Annotated[str | None, Option(help="Or take the answers from this partition's test split.")] = None,
    classes: Annotated[str | None, Option(help="PlantCLEF's training classes.", metavar="FILE")] = None,
    invasive: Invasive = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Score your own model's predictions."""
    from divshift.files import locate

    if (not task and not (store and train)) or (partition and not store):
        raise InputError("Give --store and --train, or --task with --truth, or --task with --store and --partition.")
    if task:
        from divshift.cli import challenge_scoring

        benchmark = divshift.open(store, release) if store and partition else None
        answers = challenge_scoring.Answers(locate(truth) if truth else None, benchmark, partition)
        if task is Challenge.GEOLIFECLEF:
            figures = challenge_scoring.geolifeclef(locate(predictions), answers)
        else:
            figures = challenge_scoring.plantclef(locate(predictions), answers, classes, invasive)
        if figures:
            print_table(
                ["metric", "value"],
                (
                    (name, f"{value:.{6 if isinstance(value, float) else 0}f}")
                    for name, value in figures.items()
                    if value is not None
                ),
            )
        else:
            print(f"{predictions} is valid. To score it, add --truth.")
        return
    from divshift.cli.results import show_study
    from divshift.stats.own_model import score_file

    assert store and train
    benchmark, path = divshift.open(store, release), locate(predictions)
    results, remarks = score_file(path, train, benchmark, benchmark.release.config(overrides or ()), name, replace)
    show_study(benchmark, results)
    print("".join(f"\n{printable(remark)}" for remark in remarks))
