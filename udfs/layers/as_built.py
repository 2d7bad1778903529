"""Opens a release's layers again, as long as they are what it was built from."""

from divshift.errors import InputError
from divshift.store import Release, format_1
from divshift.udfs.layers.kind import Layer
from divshift.udfs.layers.layers import open_layers


def layers_as_built(release: Release, entry: str) -> list[Layer]:
    """Open the layers of one entry of the release's config."""
    opened = open_layers(entry, release.config().layers[entry])
    found = [layer for layer in opened if layer.name in release.layer_kinds]
    for layer in found:
        check_as_built(release, layer)
    return found


def check_as_built(release: Release, layer: Layer) -> None:
    if changed := format_1.changed_inputs(release.manifest, layer.files()):
        raise InputError(f"{changed[0]}: it has changed since {release.name} was built. Build again.")
