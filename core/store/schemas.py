"""The columns of the tables that are written from Python. docs/tables.md says what each one means."""

import polars as pl

Schema = dict[str, type[pl.DataType] | pl.DataType]

FUNNEL: Schema = {"step": pl.Int32, "reason": pl.String, "observations": pl.Int64}

# These two also have `name`, which is in the folder's name rather than in the file.
PARTITIONS: Schema = {"split": pl.String, "photo_id": pl.Int64, "observation_uuid": pl.String, "species_id": pl.Int64}

UNLABELLED: Schema = {"split": pl.String, "observation_uuid": pl.String}

FETCHED: Schema = {
    "photo_id": pl.Int64,
    "size": pl.String,
    "status": pl.String,
    "detail": pl.String,
    "bytes": pl.Int64,
    "source": pl.String,
    "tried_at": pl.Datetime("us", "UTC"),
    "file": pl.String,
    "image": pl.Binary,
}

EPOCHS: Schema = {
    "run": pl.String,
    "partition": pl.String,
    "epoch": pl.Int32,
    "loss": pl.Float64,
    "validation_accuracy": pl.Float64,
    "seconds": pl.Float64,
    "kept": pl.Boolean,
}

PREDICTIONS: Schema = {
    "run": pl.String,
    "photo_id": pl.Int64,
    "classes": pl.List(pl.Int64),
    "scores": pl.List(pl.Float32),
}

_EXPERIMENT: Schema = {
    "release": pl.String,
    "run": pl.String,
    "recipe": pl.String,
    "seed": pl.Int64,
    "remedy": pl.String,
    "bias": pl.String,
    "train": pl.String,
    "test": pl.String,
}

RESULTS: Schema = (
    _EXPERIMENT
    | dict.fromkeys(["metric", "comparison"], pl.String)
    | dict.fromkeys(["train_photos", "photos", "species", "observers", "in_domain_photos"], pl.Int64)
    | dict.fromkeys(["unavailable", "left_out"], pl.Int64)
    | dict.fromkeys(["coverage", "all_photos", "set_size"], pl.Float64)
    | {f"{name}{end}": pl.Float64 for name in ("in_domain", "shifted", "diff") for end in ("", "_low", "_high")}
    | dict.fromkeys(["mix", "appearance"], pl.Float64)
    | {f"jsd{kind}": pl.Float64 for kind in ("", "_floor", "_train_species", "_all_species", "_b_train", "_a_test")}
    | {"verdict": pl.String, "inconclusive": pl.Boolean}
    | {"worst_group": pl.String, "worst_accuracy": pl.Float64, "worst_photos": pl.Int64, "note": pl.String}
    | {"headline": pl.Boolean, "significant": pl.Boolean, "pairs": pl.Int64, "cause": pl.String}
    | dict.fromkeys(
        ["simultaneous_low", "simultaneous_high", "in_domain_all_photos", "effective_observers"], pl.Float64
    )
    | {"few_observers": pl.Boolean, "in_domain_left_out": pl.Int64}
    | {f"{side}{name}": pl.Int64 for name in ("copies", "revisits", "unanswered") for side in ("", "in_domain_")}
    | {f"{side}gain{end}": pl.Float64 for side in ("", "in_domain_") for end in ("", "_low", "_high")}
    | dict.fromkeys(["gain_significant", "in_domain_gain_significant"], pl.Boolean)
    | dict.fromkeys(["rank", "reference", "settings", "identity"], pl.String)
    | {"scored_at": pl.Datetime("us", "UTC")}
)

GROUP_RESULTS: Schema = _EXPERIMENT | {
    "kind": pl.String,
    "value": pl.String,
    "in_domain_photos": pl.Int64,
    "in_domain": pl.Float64,
    "photos": pl.Int64,
    "shifted": pl.Float64,
}

RANGES: Schema = dict.fromkeys(["release", "run", "species"], pl.String) | dict.fromkeys(
    ["longitude", "latitude", "probability", "cell_km"], pl.Float64
)

JOBS: Schema = {
    **dict.fromkeys(["job", "command", "outcome", "cause", "release"], pl.String),
    "started_at": pl.Datetime("us", "UTC"),
    "seconds": pl.Float64,
    **dict.fromkeys(["observations", "photos", "species", "photos_fetched", "photos_failed"], pl.Int64),
    "stages": pl.List(pl.Struct({"stage": pl.String, "detail": pl.String, "seconds": pl.Float64})),
}

# The tables that outlive a release, by their folder in the store.
SHARED: dict[str, Schema] = {
    "photos": FETCHED,
    "epochs": EPOCHS,
    "predictions": PREDICTIONS,
    "results": RESULTS,
    "group_results": GROUP_RESULTS,
    "ranges": RANGES,
    "jobs": JOBS,
}
