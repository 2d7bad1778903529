"""The `divshift` command."""

import errno
import os
import sys
from collections.abc import Callable, Sequence
from itertools import chain

from typer import Typer

from divshift.cli import auditing, challenges, data, models, operating
from divshift.cli.stopping import stop_on_signals
from divshift.errors import NO_MEMORY_LEFT, InputError, NotNow, first_line

EXTRA_OF_MODULE = {
    **dict.fromkeys(["pyspark", "py4j", "rasterio", "pyproj", "pyogrio", "shapely", "imagecodecs", "numba"], "spark"),
    **dict.fromkeys(["torch", "timm", "safetensors", "petastorm"], "training"),
}

app = Typer(
    help="Measure how the biases of volunteers' biodiversity photos shift a model's accuracy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: Sequence[Sequence[Callable[..., None]]] = (
    (auditing.audit, operating.demo),
    (data.build, data.photos, models.train, models.study, models.report, models.score, data.sql),
    (models.compare, models.export_model, data.share),
    (challenges.predict, challenges.open_set, challenges.patches, challenges.submission, challenges.species_range),
    (operating.layers, operating.check, operating.refresh, operating.status, operating.diff),
    (operating.promote, operating.rollback, operating.verify, operating.prune),
    (operating.submit, data.import_nawc, data.import_plantclef, operating.setup),
)
for command in chain(*COMMANDS):
    app.command("range" if command is challenges.species_range else None)(command)


def tune_torch() -> None:
    """Set PyTorch's environment in a process of our own, before it is loaded. It takes these in no other way."""
    # Threads that spin as they wait lose most of their speed to one busy neighbour.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def run(arguments: Sequence[str] | None = None) -> None:
    """Run the `divshift` program."""
    tune_torch()
    stop_on_signals()
    main(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="divshift")
    except InputError as error:
        _refuse(str(error))
    except NotNow as error:
        _refuse(str(error), code=1)
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        extra = EXTRA_OF_MODULE.get(package)
        if extra is None:
            raise
        _refuse(f"This command needs {error.name}. In DivShift's checkout, run: pip install '.[{extra}]'")
    except Exception as error:
        if isinstance(error, MemoryError) or NO_MEMORY_LEFT.search(str(error)):
            _refuse(
                "There is too little memory. Give the machine or container more, or raise `ulimit -v`, "
                "and run this again.",
                code=1,
            )
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            _refuse("The disk is full. The current release is whole. Make room, and run this again.", code=1)
        if (
            getattr(error, "errno", None) == errno.EROFS
            or isinstance(error, PermissionError)
            or type(error).__module__.startswith("botocore")
        ):
            _refuse(f"{first_line(error)}. Check the permissions, and for S3 the credentials and AWS_ENDPOINT_URL.")
        raise


def _refuse(message: str, code: int = 2) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(code)
