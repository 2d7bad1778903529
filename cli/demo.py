"""The commands for a first run."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import divshift
from divshift.cli import data, models
from divshift.errors import InputError

# The paper's thresholds and recipe, scaled to a few thousand small photos.
DEMO_SETTINGS = [
    "partitions.casual.where=observer_observations < 15",
    "partitions.engaged.where=observer_observations > 35",
    "study.frequent_over=200",
    "study.rare_under=100",
    "training.image_size=48",
    "training.epochs=3",
    "training.learning_rate=0.02",
]


def demo(
    folder: Annotated[Path, Argument(help="Where to put the data and the store.")] = Path("divshift-demo"),
) -> None:
    """Run everything on synthetic data."""
    from divshift import progress
    from divshift.report.card import write_credits
    from divshift.synthetic import World, generate

    inputs, store = folder / "synthetic", str(folder / "store")
    if folder.exists() and not inputs.is_dir() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: this is neither empty nor an earlier demo. Name another folder.")
    if not (inputs / "build.toml").exists():
        with progress.step("Making synthetic data"):
            generate(World(), inputs)
    data.build(str(inputs / "build.toml"), store, DEMO_SETTINGS)
    data.photos(store)
    models.train("random", store)
    models.study(store, frozen=True)
    write_credits(divshift.open(store).release)
    print(f"\nAll of this is synthetic. Try: divshift sql 'FROM funnel' --store {store}")


def setup() -> None:
    """Fetch Sedona's jars and the default weights ahead of their first use, and make Spark start faster."""
    from importlib.util import find_spec

    from divshift import progress
    from divshift.config import Training
    from divshift.config_file import read_preset

    if find_spec("rasterio"):  # Not pyspark, which Petastorm brings to the training side too.
        from divshift.jobs.jvm import sedona_jars
        from divshift.jobs.warm_up import archive_classes

        sedona_jars()
        with progress.step("Recording a small build, so that Spark starts faster"), progress.silenced():
            archive_classes()
    if find_spec("timm"):
        from divshift.training.models import create_model

        training = Training(**read_preset("nawc")["training"])
        with progress.step(f"Fetching {training.model}"):
            create_model(training, 0, pretrained=True)
