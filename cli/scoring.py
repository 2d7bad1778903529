"""The command that scores files of predictions."""

from typing import Annotated

from typer import Argument, Option

import divshift
from divshift.cli.options import Overrides, ReleaseOption, StoreOption


def score(
    predictions: Annotated[str, Argument(help="CSV or Parquet, keyed by photo_id.", metavar="FILE")],
    store: StoreOption,
    train: Annotated[str, Option(help="The partition that the model trained on.", metavar="PARTITION")],
    name: Annotated[str | None, Option(help="Its name in results. By default, the file's.")] = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Score your own model's predictions."""
    from divshift.cli.printing import printable
    from divshift.cli.results import show_results
    from divshift.files import locate
    from divshift.stats.own_model import score_file

    benchmark, path = divshift.open(store, release), locate(predictions)
    results, remarks = score_file(path, train, name or path.name, benchmark, benchmark.release.config(overrides or ()))
    show_results(results)
    print("".join(f"\n{printable(remark)}" for remark in remarks))
