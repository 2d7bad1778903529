"""Every command as a function that returns its result. The command line only parses for these, and prints.

Each is imported when it is first used, so that `sql` does not wait for Spark or PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

MODULES = {
    "auditing": ["audit"],
    "building": ["build", "import_nawc", "import_plantclef", "patches", "refresh", "submit"],
    "checking": ["check"],
    "comparing": ["compare"],
    "fetching": ["photos"],
    "first_run": ["demo"],
    "operating": ["layers", "status", "diff", "prune", "promote", "rollback", "verify"],
    "places": ["submission", "species_range"],
    "querying": ["sql", "definitions"],
    "recognising": ["predict", "open_set", "export_model"],
    "scoring": ["score_geolifeclef", "score_plantclef"],
    "sharing": ["share"],
    "studying": ["train", "study", "score", "report", "leads"],
    "warm_up": ["setup"],
}

if TYPE_CHECKING:
    from divshift.commands.auditing import *  # noqa: F403
    from divshift.commands.building import *  # noqa: F403
    from divshift.commands.checking import *  # noqa: F403
    from divshift.commands.comparing import *  # noqa: F403
    from divshift.commands.fetching import *  # noqa: F403
    from divshift.commands.first_run import *  # noqa: F403
    from divshift.commands.operating import *  # noqa: F403
    from divshift.commands.places import *  # noqa: F403
    from divshift.commands.querying import *  # noqa: F403
    from divshift.commands.recognising import *  # noqa: F403
    from divshift.commands.scoring import *  # noqa: F403
    from divshift.commands.sharing import *  # noqa: F403
    from divshift.commands.studying import *  # noqa: F403
    from divshift.commands.warm_up import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        for module, names in MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"There is no command {name}")
