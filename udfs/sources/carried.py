"""The columns of a source that are carried into `observations` as they are."""

import re

from divshift.config import SourceConfig
from divshift.errors import InputError

# Kept where an export has them, so that its own table can be joined and cited. With their types in Spark SQL.
GBIF_KEYS = {"gbif_id": "long", "gbif_taxon_key": "long", "gbif_species_key": "long", "gbif_dataset_key": "string"}
# Until `observations` is written, this keeps a carried column apart from our own.
PREFIX = "_carried_"


def carried_names(source: SourceConfig) -> dict[str, str]:
    """Map each title in `source.keep` to its column in `observations`."""
    return {title: re.sub(r"[^A-Za-z0-9]+", "_", title).strip("_") for title in source.keep}


def check_carried(source: SourceConfig, taken: set[str]) -> set[str]:
    """Check the names of the carried columns, and return them in lower case, as `taken` is."""
    names = set[str]()
    for title, name in carried_names(source).items():
        if name.lower().startswith("private"):
            raise InputError(f"source.keep: {title} may give a hidden place away, and is never read. Leave it out.")
        if not name[:1].isalpha() or name.lower() in taken | names:
            raise InputError(f"source.keep: {title} cannot name a new column. Leave it out, or rename it in the file.")
        names.add(name.lower())
    return names
