"""Every config key, with its type and bounds. The paper's values are in the `nawc` preset, not here."""

from datetime import date
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from divshift.files import digest

# How many classes a prediction lists.
TOP_CLASSES, TOP_CLASSES_AT_A_PLACE = 30, 150

Share = Annotated[float, Field(ge=0, le=1)]
SnapMetres = Annotated[float, Field(ge=0, le=100_000)]
Grade = Literal["research", "needs_id", "casual"]
DateOrder = Literal["dmy", "mdy"]
Grid = Literal["equal_area", "geolifeclef"]
Remedy = Literal["size_matched", "joint", "class_balanced", "mix_corrected", "place_prior"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Source(Section):
    dump: str
    photos: str
    max_malformed: Share = 0.01
    taxa: str | None = None
    grade: Grade | None = None
    max_shrink: Share = 0.02
    date_order: DateOrder | None = None
    synthetic: bool = False


class Filters(Section):
    grades: list[Grade]
    max_accuracy_m: PositiveFloat
    keep_blank_accuracy: bool = False
    years: Annotated[list[Annotated[int, Field(ge=1600, le=9999)]], Field(max_length=2)]
    taxon: int | str
    min_observations: NonNegativeInt
    min_years: NonNegativeInt
    licenses: list[str] | None = None

    @model_validator(mode="after")
    def _years_ascend(self) -> Self:
        if self.years != sorted(self.years):
            raise ValueError("years runs backwards; write [first, last]")
        return self


class Layer(Section):
    """Polygons if it has a `field`, otherwise a raster."""

    path: str
    field: str | None = None
    table: str | None = None
    band: PositiveInt = 1
    crs: str | None = None
    snap_m: SnapMetres | None = None
    nodata: list[float] = []
    water: list[int | str] = []


class Regions(Section):
    path: str
    field: str
    table: str | None = None
    crs: str | None = None
    snap_m: SnapMetres
    keep: Annotated[list[str], Field(min_length=1)]


class Split(Section):
    seed: int
    test: Share
    validation: Share
    by: Literal["outing", "observation", "observer", "cell"]
    cell_km: PositiveFloat
    grid: Grid = "equal_area"


class CapSampler(Section):
    name: Literal["cap"]
    train: PositiveInt


class BlocksSampler(Section):
    name: Literal["blocks"]
    cell_km: PositiveFloat
    grid: Grid = "equal_area"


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


Sampler = CapSampler | BlocksSampler | ImagenetSampler | Inat2021Sampler


class Partition(Section):
    """The labelled photos of the observations that meet a condition."""

    where: str = "true"
    each: str | None = None
    sampler: Annotated[Sampler, Field(discriminator="name")] | None = None

    @property
    def keeps_split(self) -> bool:
        """Whether its photos have the split of their observation."""
        return self.sampler is None or isinstance(self.sampler, CapSampler)


class Bias(Section):
    pairs: list[tuple[str, str]]
    reference: Literal["same_model", "same_test_set"] = "same_model"


class Photos(Section):
    size: Literal["square", "thumb", "small", "medium", "large", "original"]
    connections: Annotated[int, Field(ge=1, le=4096)] = 256
    max_per_second: PositiveFloat = 5000
    hosts: list[str] = []
    max_per_second_on_hosts: PositiveFloat = 5
    timeout_s: PositiveFloat = 30
    attempts: PositiveInt = 4
    max_megabytes: PositiveFloat = 32
    max_megapixels: PositiveFloat = 64
    shard_megabytes: Annotated[float, Field(gt=0, le=1024)] = 16


class PatchRaster(Section):
    path: str = ""
    bands: Annotated[list[PositiveInt], Field(min_length=1)] = [1]
    classes: bool = False
    relative: bool = False  # To the patch's own mean, as suits altitude.
    crs: str | None = None
    nodata: list[float] = []


class Patches(Section):
    """GeoLifeCLEF's own, from `folder`, or else cut from `rasters`."""

    folder: str | None = None
    rasters: dict[str, PatchRaster] = {}
    size: Annotated[int, Field(ge=8, le=1024)] = 256
    metres: PositiveFloat = 1

    @property
    def contents(self) -> dict[str, PatchRaster]:
        colour = PatchRaster(bands=[1, 2, 3])
        challenge = {"rgb": colour, "near_ir": PatchRaster(), "landcover": PatchRaster(classes=True)}
        return (
            challenge | {"altitude": PatchRaster(relative=True)} if self.folder else dict(sorted(self.rasters.items()))
        )

    @property
    def bands(self) -> int:
        return sum(len(raster.bands) for raster in self.contents.values())

    @property
    def name(self) -> str:
        return f"patches-{digest(self.model_dump())}"


class Recipe(Section):
    """All that decides a trained model, apart from its photos and its seed."""

    inputs: Literal["photos", "frequency", "covariates", "patches"] = "photos"
    model: str
    pretrained: bool = True
    image_size: Annotated[int, Field(ge=16, le=1024)]
    crop_share: Annotated[float, Field(gt=0, le=1)]
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    learning_rate: PositiveFloat
    rank: Literal["species", "genus", "family"] = "species"
    frozen: bool = False
    head_epochs: PositiveInt = 20
    head_learning_rate: PositiveFloat = 0.002


class Training(Recipe):
    seed: NonNegativeInt = 0
    reader: Literal["petastorm", "arrow"] = "petastorm"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    compile: bool = True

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
        unused = {"epochs", "batch_size", "learning_rate"} if self.frozen else {"head_epochs", "head_learning_rate"}
        unused |= set() if self.sees_images else {"model", "pretrained", "image_size", "crop_share"}
        return self.model_dump(include=Recipe.model_fields.keys() - unused)

    @property
    def recipe_name(self) -> str:
        """Readable, and different for any two recipes."""
        words = [self.inputs] * self.of_places + [self.model, f"{self.image_size}px"] * self.sees_images
        words += [] if self.of_places else ["frozen" if self.frozen else f"{self.epochs} epochs"]
        return " ".join([*words, *[self.rank] * (self.rank != "species"), digest(self.recipe)[:4]])


class Study(Section):
    min_train_photos: PositiveInt
    min_test_photos: PositiveInt
    min_shared_species: PositiveInt
    top: Annotated[list[Annotated[int, Field(ge=1, le=TOP_CLASSES)]], Field(min_length=1)]
    land_use_layer: str
    ecoregion_layer: str
    rare_under: PositiveInt
    frequent_over: PositiveInt
    seeds: PositiveInt = 1
    remedies: list[Remedy] | Literal["all"] | None = None
    leave_out_learnt: bool = True
    keep_known: Annotated[float, Field(gt=0, le=1)] = 0.95
    unknown_share: Annotated[float, Field(gt=0, lt=1)] = 0.2


class Config(Section):
    source: Source
    filters: Filters
    regions: Regions
    layers: dict[str, Layer] = {}
    events: dict[str, list[tuple[date, date]]] = {}
    split: Split
    partitions: Annotated[dict[str, Partition], Field(min_length=1)]
    biases: dict[str, Bias] = {}
    photos: Photos
    patches: Patches = Patches()
    training: Training
    recipes: dict[str, dict[str, Any]] = {}
    study: Study
    # Left out of every dump, since Spark's settings may hold credentials.
    spark: Annotated[dict[str, Any], Field(exclude=True, repr=False)] = {}

    @property
    def remedies(self) -> list[str]:
        """Unless they are chosen: all when heads are cheap, and otherwise those that train on no more photos."""
        chosen = self.study.remedies
        if chosen is None:
            chosen = "all" if self.training.frozen else ["mix_corrected", "place_prior"]
        names = get_args(Remedy) if chosen == "all" else chosen
        return [name for name in names if not (name == "place_prior" and self.training.of_places)]

    @property
    def shard_kind(self) -> str:
        return self.patches.name if self.training.inputs == "patches" else self.photos.size

    def with_training(self, **changes: Any) -> Self:
        return self.model_copy(update={"training": Training(**self.training.model_dump() | changes)})

    def partition_rule(self, name: str) -> Partition | None:
        """The rule that makes a partition of this name, whether or not any photo meets it."""
        if name in self.partitions and not self.partitions[name].each:
            return self.partitions[name]
        for pattern, rule in self.partitions.items():
            if rule.each == "region":
                if name in (pattern.replace("*", region) for region in self.regions.keep):
                    return rule
            elif rule.each and fnmatchcase(name, pattern):
                return rule
        return None

    def partition_names(self) -> list[str]:
        """The partitions that can be named before a build."""
        return [
            pattern.replace("*", value)
            for pattern, rule in self.partitions.items()
            for value in (self.regions.keep if rule.each == "region" else ["*"])
        ]
