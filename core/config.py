"""Every config key, with its type, its bounds and what it decides. The paper's values are in the `nawc` preset."""

import math
from collections.abc import Iterable
from datetime import date
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from divshift.identity import LOCATION, Decides, digest, settings

# How many classes a prediction lists.
TOP_CLASSES = 30
TOP_CLASSES_AT_A_PLACE = 150
# Many species live at one place, so a model of places is judged by this many guesses.
GUESSES_AT_A_PLACE = 30
EVERY_TAXON = "Life"
# The one region of a boundary that names none, or of a config with no boundary.
STUDY_AREA = "study_area"
YEAR = "{year}"

Share = Annotated[float, Field(ge=0, le=1)]
SnapMetres = Annotated[float, Field(ge=0, le=100_000)]
ThinMetres = Annotated[float, Field(ge=1, le=1_000_000)]
Grade = Literal["research", "needs_id", "casual"]
DateOrder = Literal["dmy", "mdy"]
CellGrid = Literal["equal_area", "geolifeclef"]


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError('it should be an encoding, such as "cp1252", "latin-1" or "utf-16"') from None
    return name


def _none_if_endless(limit: float | None) -> float | None:
    """TOML has no null, and JSON no infinity."""
    return None if limit == math.inf else limit


def _as_a_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _as_a_set(names: list[str]) -> list[str]:
    return sorted(set(names))


Encoding = Annotated[str, AfterValidator(_known_encoding)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class SourceConfig(Section):
    dump: Annotated[str, Decides.SCAN, LOCATION]
    photos: Annotated[str, Decides.NOTHING]
    max_malformed: Annotated[Share, Decides.SCAN] = 0.01
    taxa: Annotated[str | None, Decides.SCAN, LOCATION] = None
    grade: Annotated[Grade | None, Decides.SCAN] = None
    max_shrink: Annotated[Share, Decides.MANIFEST] = 0.02
    max_change: Annotated[Share, Decides.MANIFEST] = 0.1
    date_order: Annotated[DateOrder | None, Decides.SCAN] = None
    encoding: Annotated[Encoding | None, Decides.SCAN] = None
    columns: Annotated[dict[str, str], Decides.SCAN] = {}
    portal: Annotated[str | None, Decides.SCAN] = None
    table: Annotated[str | None, Decides.SCAN] = None
    crs: Annotated[str | None, Decides.SCAN] = None
    hemispheres: Annotated[Literal["NE", "NW", "SE", "SW"] | None, Decides.SCAN] = None
    keep: Annotated[list[str], Decides.SCAN] = []
    synthetic: Annotated[bool, Decides.MANIFEST] = False


class Filters(Section):
    grades: Annotated[list[Grade], Decides.SCAN]
    max_accuracy_m: Annotated[PositiveFloat | None, AfterValidator(_none_if_endless), Decides.SCAN]
    keep_blank_accuracy: Annotated[bool, Decides.SCAN] = False
    years: Annotated[list[Annotated[int, Field(ge=1600, le=9999)]], Field(max_length=2), Decides.SCAN]
    taxon: Annotated[int | str, Decides.SCAN]
    min_observations: Annotated[NonNegativeInt, Decides.OBSERVATIONS]
    min_years: Annotated[NonNegativeInt, Decides.OBSERVATIONS]
    licenses: Annotated[list[str] | None, Decides.OBSERVATIONS] = None

    @model_validator(mode="after")
    def _years_ascend(self) -> Self:
        if self.years != sorted(self.years):
            raise ValueError("years runs backwards; write [first, last]")
        return self

    @property
    def takes_every_taxon(self) -> bool:
        return str(self.taxon).lower() == EVERY_TAXON.lower()

    @property
    def needs_accuracy(self) -> bool:
        return self.max_accuracy_m is not None and not self.keep_blank_accuracy


class LayerConfig(Section):
    """Unless it names its `kind`, its other keys say which it is."""

    path: Annotated[str, Decides.OBSERVATIONS, LOCATION]
    kind: Annotated[str | None, Decides.OBSERVATIONS] = None
    field: Annotated[str | None, Decides.OBSERVATIONS] = None
    table: Annotated[str | None, Decides.OBSERVATIONS] = None
    band: Annotated[PositiveInt, Decides.OBSERVATIONS] = 1
    crs: Annotated[str | None, Decides.OBSERVATIONS] = None
    encoding: Annotated[Encoding | None, Decides.OBSERVATIONS] = None
    snap_m: Annotated[SnapMetres | None, Decides.OBSERVATIONS] = None
    nodata: Annotated[list[float], Decides.OBSERVATIONS] = []
    distance: Annotated[bool, Decides.OBSERVATIONS] = False
    buffer_m: Annotated[PositiveFloat | None, Decides.OBSERVATIONS] = None
    classes: Annotated[bool | None, Decides.OBSERVATIONS] = None
    water: Annotated[list[int | str], Decides.RESULTS] = []
    labels: Annotated[dict[str, str], Decides.AUDIT] = {}

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if sum(map(bool, (self.field, self.distance, self.buffer_m))) > 1:
            raise ValueError("field, distance and buffer_m exclude each other. Write a layer for each")
        if self.field and YEAR in self.path:
            raise ValueError(f"polygons cannot be taken by {YEAR}. Write a layer for each year")
        return self

    def label(self, value: object) -> str:
        """Say what to call one of its values."""
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        return self.labels.get(text, text)


class Regions(Section):
    """With no `path`, every place is kept. With no `field`, the polygons are one region."""

    path: Annotated[str | None, Decides.SCAN, LOCATION]
    field: Annotated[str | None, Decides.SCAN] = None
    table: Annotated[str | None, Decides.SCAN] = None
    crs: Annotated[str | None, Decides.SCAN] = None
    encoding: Annotated[Encoding | None, Decides.SCAN] = None
    snap_m: Annotated[SnapMetres, Decides.SCAN] = 0
    # If it is empty, the build fills in every region of the file.
    keep: Annotated[list[Annotated[str, Field(coerce_numbers_to_str=True)]], Decides.SCAN] = []

    @model_validator(mode="before")
    @classmethod
    def _one_if_unnamed(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.get("field"):
            return {"keep": [STUDY_AREA]} | given
        return given


class Split(Section):
    seed: int
    test: Share
    validation: Share
    by: Literal["outing", "observation", "observer", "cell"]
    cell_km: PositiveFloat
    grid: CellGrid = "equal_area"


class CapSampler(Section):
    name: Literal["cap"]
    train: PositiveInt


class BlocksSampler(Section):
    name: Literal["blocks"]
    cell_km: PositiveFloat
    grid: CellGrid = "equal_area"


class ImagenetSampler(Section):
    name: Literal["imagenet"]
    min_observations: NonNegativeInt
    test: PositiveInt
    validation: NonNegativeInt
    train: PositiveInt


class Inat2021Sampler(Section):
    name: Literal["inat2021"]
    test_dates: tuple[date, date]
    test: PositiveInt
    min_test_observers: NonNegativeInt
    min_other: NonNegativeInt
    max_other: PositiveInt
    validation: NonNegativeInt
    train: PositiveInt | None = None


class ThinSampler(Section):
    name: Literal["thin"]
    metres: ThinMetres


Sampler = CapSampler | BlocksSampler | ImagenetSampler | Inat2021Sampler | ThinSampler


class Partition(Section):
    """The labelled photos of the observations that meet a condition."""

    where: str = "true"
    each: str | None = None
    sampler: Annotated[Sampler, Field(discriminator="name")] | None = None

    @property
    def takes_all(self) -> bool:
        return self.where == "true"

    @property
    def keeps_split(self) -> bool:
        """Tell whether its photos have the split of their observation."""
        return self.sampler is None or isinstance(self.sampler, CapSampler | ThinSampler)


class Bias(Section):
    pairs: list[tuple[str, str]]
    reference: Literal["same_model", "same_test_set"] = "same_model"


class Photos(Section):
    size: Annotated[Literal["square", "thumb", "small", "medium", "large", "original"], Decides.EMBEDDINGS]
    connections: Annotated[int, Field(ge=1, le=4096), Decides.NOTHING] = 256
    max_per_second: Annotated[PositiveFloat, Decides.NOTHING] = 5000
    hosts: Annotated[list[str], Decides.NOTHING] = []
    max_per_second_on_hosts: Annotated[PositiveFloat, Decides.NOTHING] = 5
    max_failing: Annotated[Share, Decides.NOTHING] = 0.05
    timeout_s: Annotated[PositiveFloat, Decides.NOTHING] = 30
    attempts: Annotated[PositiveInt, Decides.NOTHING] = 4
    max_megabytes: Annotated[PositiveFloat, Decides.NOTHING] = 32
    max_megapixels: Annotated[PositiveFloat, Decides.NOTHING] = 64
    shard_megabytes: Annotated[float, Field(gt=0, le=1024), Decides.NOTHING] = 16


class PatchRaster(Section):
    path: Annotated[str, Decides.PATCHES, LOCATION] = ""
    bands: Annotated[list[PositiveInt], Field(min_length=1), Decides.PATCHES] = [1]
    classes: Annotated[bool, Decides.PATCHES] = False
    relative: Annotated[bool, Decides.PATCHES] = False  # To the patch's own mean, as suits altitude.
    crs: Annotated[str | None, Decides.PATCHES] = None
    nodata: Annotated[list[float], Decides.PATCHES] = []


class Patches(Section):
    """Patches are GeoLifeCLEF's own, from `folder`, or else are cut from `rasters`."""

    folder: Annotated[str | None, Decides.PATCHES, LOCATION] = None
    rasters: dict[str, PatchRaster] = {}
    size: Annotated[int, Field(ge=8, le=1024), Decides.PATCHES] = 256
    metres: Annotated[PositiveFloat, Decides.PATCHES] = 1
    max_blank: Annotated[Share, Decides.NOTHING] = 0.5

    @property
    def contents(self) -> dict[str, PatchRaster]:
        if not self.folder:
            return dict(sorted(self.rasters.items()))
        return {
            "rgb": PatchRaster(bands=[1, 2, 3]),
            "near_ir": PatchRaster(),
            "landcover": PatchRaster(classes=True),
            "altitude": PatchRaster(relative=True),
        }

    @property
    def bands(self) -> int:
        return sum(len(raster.bands) for raster in self.contents.values())

    @property
    def key(self) -> str:
        """With the contents of the files that they are cut from, this decides the patches."""
        return digest(settings(self, Decides.PATCHES), bool(self.folder))


class Recipe(Section):
    """A recipe is all that decides a trained model, apart from its photos and its seed."""

    inputs: Annotated[Literal["photos", "frequency", "covariates", "patches"], Decides.RUN] = "photos"
    model: Annotated[str, Decides.EMBEDDINGS]
    pretrained: Annotated[bool, Decides.EMBEDDINGS] = True
    image_size: Annotated[int, Field(ge=16, le=1024), Decides.EMBEDDINGS]
    crop_share: Annotated[float, Field(gt=0, le=1), Decides.EMBEDDINGS]
    epochs: Annotated[PositiveInt, Decides.RUN]
    batch_size: Annotated[int, Field(ge=2), Decides.RUN]
    learning_rate: Annotated[PositiveFloat, Decides.RUN]
    # With none of these three, a model has what is usual for its kind.
    optimiser: Annotated[Literal["sgd", "momentum", "adamw"] | None, Decides.RUN] = None
    weight_decay: Annotated[NonNegativeFloat | None, Decides.RUN] = None
    schedule: Annotated[Literal["constant", "cosine"] | None, Decides.RUN] = None
    augmentation: Annotated[list[Literal["crop", "flip"]], AfterValidator(_as_a_set), Decides.RUN] = []
    rank: Annotated[Literal["species", "genus", "family"], Decides.RUN] = "species"
    frozen: Annotated[bool, Decides.RUN] = False
    head_epochs: Annotated[PositiveInt, Decides.RUN] = 20
    head_learning_rate: Annotated[PositiveFloat, Decides.RUN] = 0.002


class Training(Recipe):
    seed: Annotated[NonNegativeInt, Decides.RUN] = 0
    reader: Annotated[Literal["petastorm", "arrow"], Decides.NOTHING] = "petastorm"
    device: Annotated[Literal["auto", "cpu", "cuda"], Decides.NOTHING] = "auto"
    compile: Annotated[bool, Decides.NOTHING] = True

    @model_validator(mode="after")
    def _only_photos_freeze(self) -> Self:
        if self.frozen and self.of_places:
            raise ValueError("only a model of photos can be frozen")
        return self

    @property
    def of_places(self) -> bool:
        return self.inputs != "photos"

    @property
    def sees_images(self) -> bool:
        return self.inputs in ("photos", "patches")

    @property
    def recipe(self) -> dict[str, Any]:
        """Give the keys that decide this kind of model, apart from its seed."""
        unused = {"seed"}
        of_networks = {"epochs", "batch_size", "learning_rate", "optimiser", "weight_decay", "schedule", "augmentation"}
        unused |= of_networks if self.frozen else {"head_epochs", "head_learning_rate"}
        if self.of_places:
            unused |= {"crop_share", "augmentation"}
        if not self.sees_images:
            unused |= {"model", "pretrained", "image_size"}
        deciding = settings(self, Decides.EMBEDDINGS, Decides.RUN)
        return {key: value for key, value in deciding.items() if key not in unused and value not in (None, [])}

    @property
    def title(self) -> str:
        """Describe the recipe in a few words."""
        words: list[str] = [self.inputs] if self.of_places else []
        if self.sees_images:
            words += [self.model, f"{self.image_size}px"]
        if not self.of_places:
            words.append("frozen" if self.frozen else f"{self.epochs} epochs")
        if self.rank != "species":
            words.append(self.rank)
        return " ".join(words)

    def judged_top(self, classes: int) -> int:
        """Give the K of the top-K by which a model is both chosen and judged.

        Among few classes, 30 guesses cannot miss.
        """
        return GUESSES_AT_A_PLACE if self.of_places and classes > 2 * GUESSES_AT_A_PLACE else 1


class StudyConfig(Section):
    min_train_photos: Annotated[PositiveInt, Decides.RESULTS]
    min_test_photos: Annotated[PositiveInt, Decides.RESULTS]
    min_shared_species: Annotated[PositiveInt, Decides.RESULTS]
    min_observers: Annotated[NonNegativeInt, Decides.RESULTS] = 5
    top: Annotated[list[Annotated[int, Field(ge=1, le=TOP_CLASSES)]], Field(min_length=1), Decides.RESULTS]
    land_use_layer: Annotated[str, Decides.RESULTS]
    ecoregion_layer: Annotated[str, Decides.RESULTS]
    rare_under: Annotated[PositiveInt, Decides.RESULTS]
    frequent_over: Annotated[PositiveInt, Decides.RESULTS]
    seeds: Annotated[PositiveInt, Decides.NOTHING] = 1
    remedies: Annotated[list[str] | Literal["all"] | None, Decides.NOTHING] = None
    leave_out_learnt: Annotated[bool, Decides.RESULTS] = True
    twin_m: Annotated[float, Field(ge=0, le=100_000), Decides.RESULTS] = 25
    group_by: Annotated[list[str], BeforeValidator(_as_a_list), Decides.RESULTS] = []
    thin_m: Annotated[ThinMetres, Decides.RESULTS] = 1000
    logit_tau: Annotated[Annotated[float, Field(ge=0, le=2)] | None, Decides.RESULTS] = None
    keep_known: Annotated[float, Field(gt=0, le=1), Decides.OPEN_SET] = 0.95
    unknown_share: Annotated[float, Field(gt=0, lt=1), Decides.OPEN_SET] = 0.2


class AuditConfig(Section):
    cell_km: Annotated[Annotated[float, Field(ge=0.001, le=5000)] | None, Decides.AUDIT] = None
    points: Annotated[int, Field(ge=1000, le=2_000_000), Decides.AUDIT] = 100_000
    climate: Annotated[list[str], Decides.AUDIT] = ["bio_*", "temp*", "rain*", "precip*"]
    gaps: Annotated[int, Field(ge=1, le=1000), Decides.AUDIT] = 10


class About(Section):
    """These keys go into the Croissant file."""

    creator: Annotated[str | None, Decides.MANIFEST] = None
    url: Annotated[str | None, Decides.MANIFEST] = None


class Config(Section):
    source: SourceConfig
    filters: Filters
    regions: Regions = Regions(path=None)
    layers: dict[str, LayerConfig] = {}
    events: Annotated[dict[str, list[tuple[date, date]]], Decides.OBSERVATIONS] = {}
    split: Annotated[Split, Decides.OBSERVATIONS]
    partitions: Annotated[dict[str, Partition], Field(min_length=1), Decides.PARTITIONS]
    biases: Annotated[dict[str, Bias], Decides.RESULTS] = {}
    photos: Photos
    patches: Patches = Patches()
    training: Training
    recipes: Annotated[dict[str, dict[str, Any]], Decides.NOTHING] = {}
    study: StudyConfig
    audit: AuditConfig = AuditConfig()
    about: About = About()
    # Left out of every dump, since Spark's settings may hold credentials.
    spark: Annotated[dict[str, Any], Field(exclude=True, repr=False), Decides.NOTHING] = {}

    def with_training(self, **changes: Any) -> Self:
        return self.model_copy(update={"training": Training(**self.training.model_dump() | changes)})

    def layer_entry(self, column: str) -> str:
        """Find the key in `layers` that gives a column, which may be one of several."""
        return column if column in self.layers else next(name for name in self.layers if fnmatchcase(column, name))

    def partition_rule(self, name: str) -> Partition | None:
        """Find the rule that makes a partition of this name, whether or not any photo meets it."""
        if name in self.partitions and not self.partitions[name].each:
            return self.partitions[name]
        for pattern, rule in self.partitions.items():
            if rule.each == "region":
                if name in (pattern.replace("*", region) for region in self.regions.keep):
                    return rule
            elif rule.each and fnmatchcase(name, pattern):
                return rule
        return None

    def keeping_splits(self, partitions: Iterable[str]) -> list[str]:
        """Keep the partitions whose photos have the split of their observation."""
        return [name for name in partitions if (rule := self.partition_rule(name)) and rule.keeps_split]

    def named_partitions(self) -> list[tuple[str, str]]:
        """List each partition that can be named before a build, as the name of its rule and its own name."""
        return [
            (pattern, pattern.replace("*", region))
            for pattern, rule in self.partitions.items()
            if rule.each in (None, "region")
            for region in (self.regions.keep if rule.each else [""])
        ]
