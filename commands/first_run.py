"""The commands for a first run."""

from pathlib import Path
from tempfile import TemporaryDirectory

from divshift import progress
from divshift.commands.studying import Measured, study, train
from divshift.errors import InputError
from divshift.io.files import is_vacant, locate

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


def demo(folder: str | Path = "divshift-demo") -> tuple[Measured, Measured]:
    """Run everything on synthetic data. Returns what `train` and `study` gave."""
    from divshift.commands.auditing import audit
    from divshift.commands.building import build
    from divshift.commands.fetching import photos
    from divshift.report.card import write_credits
    from divshift.synthetic import HEADING, World, generate

    home = Path(folder)
    inputs = home / "synthetic"
    store = home / "store"
    config = inputs / "build.toml"
    if not (config.is_file() and config.read_bytes().startswith(HEADING.encode())):
        if not is_vacant(locate(home)):
            raise InputError(f"{folder}: this is neither empty nor an earlier demo. Name another folder.")
        home.mkdir(parents=True, exist_ok=True)
        # The data appears whole, so that a demo which was stopped can be run again.
        with progress.step("Making synthetic data"), TemporaryDirectory(prefix=".", dir=home) as scratch:
            generate(World(), Path(scratch, inputs.name)).parent.replace(inputs)
    write_credits(build(config, store, DEMO_SETTINGS))
    audit(store=store)
    photos(store)
    return train("random", store), study(store, frozen=True)
