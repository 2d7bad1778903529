"""The `divshift` command. Each command imports what it needs when it runs, so that the others stay quick."""

import sys
from collections.abc import Sequence

from typer import Typer

from divshift.cli import data, demo, models, scoring
from divshift.errors import InputError

EXTRA_OF_MODULE = {
    **dict.fromkeys(["pyspark", "py4j", "rasterio", "pyproj", "pyogrio", "shapely"], "spark"),
    **dict.fromkeys(["torch", "timm", "safetensors", "petastorm"], "training"),
}

app = Typer(
    help="Measure how the biases of volunteers' biodiversity photos shift a model's accuracy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (
    (demo.demo, data.build, data.photos, models.train, models.study, models.report, scoring.score, data.sql),
    (data.import_nawc, demo.setup),
):
    for command in commands:
        app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="divshift")
    except InputError as error:
        _refuse(str(error))
    except ModuleNotFoundError as error:
        if (extra := EXTRA_OF_MODULE.get(str(error.name).partition(".")[0])) is None:
            raise
        _refuse(f"This command needs {error.name}. In DivShift's checkout, run: pip install '.[{extra}]'")


def _refuse(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
