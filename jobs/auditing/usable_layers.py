"""The regions and layers that an audit can measure a release against."""

from dataclasses import dataclass

from divshift.config import Regions
from divshift.errors import InputError, first_line
from divshift.store import Release
from divshift.udfs.layers.as_built import check_as_built, layers_as_built
from divshift.udfs.layers.kind import Layer
from divshift.udfs.layers.layers import Layers, open_regions


@dataclass(frozen=True)
class UsableLayers:
    layers: Layers
    is_bounded: bool  # If not, its one region is the whole Earth.
    left_out: dict[str, str]  # The regions or entries that cannot be used, and why.


def usable_layers(release: Release) -> UsableLayers:
    config = release.config()
    others = list[Layer]()
    left_out = dict[str, str]()
    regions = open_regions(Regions(path=None))
    is_bounded = False
    if "observations_in_train_and_test" in release.manifest:
        why = "an imported release has its values, but not its files"
        return UsableLayers(Layers(*regions, []), False, dict.fromkeys(["regions", *config.layers], why))
    try:
        if config.regions.path:
            layer, kept_codes = open_regions(config.regions)
            check_as_built(release, layer)
            regions = (layer, kept_codes)
            is_bounded = True
    except InputError as error:
        left_out["regions"] = first_line(error)
    for entry in config.layers:
        try:
            if entry.lower() == "cell":
                raise InputError("an audit has a column of that name. Rename the layer")
            others += layers_as_built(release, entry)
        except InputError as error:
            left_out[entry] = first_line(error)
    return UsableLayers(Layers(*regions, others), is_bounded, left_out)
