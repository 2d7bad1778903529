import shutil

import numpy as np
import polars as pl
import rasterio


def blank_accuracies(rows):
    return rows.with_columns(pl.when(pl.col("n") % 9 == 0).then("positional_accuracy"))


def test_a_collapsed_month_is_held_until_it_is_promoted_and_a_rollback_holds(operator):
    operator.new_dump(20261127, observations=blank_accuracies)
    for _ in ("tonight", "tomorrow"):
        said = operator.refresh(code=2).err
        assert "kept species fell from" in said
        assert "no_accuracy took" in said
        assert "filters.keep_blank_accuracy" in said
    held = operator.newest()
    assert operator.current() == operator.first != held
    assert (operator.states(code=2)["refresh"], operator.states(code=2)[f"release {held}"]) == ("held", "held")
    assert "no release that was current before" in operator.run("rollback", code=2).err

    operator.run("promote", held)
    assert "no dump is newer" in operator.refresh().out
    assert (operator.current(), operator.states(code=0)["photos"]) == (held, "done")

    operator.run("rollback")
    assert "was rolled back" in operator.refresh().out
    assert operator.states(code=0)[f"release {held}"] == "rolled back"
    assert "has the same tables, was rolled back" in operator.refresh("--set=photos.connections=7", code=2).err
    assert operator.current() == operator.first

    operator.new_dump(20261227)
    operator.refresh()
    assert operator.current() == operator.newest()
    assert operator.first in operator.run("diff").out
    operator.run("prune", "--keep=2")
    assert sorted(path.name for path in operator.store.glob("releases/*")) == [operator.first, operator.current()]
    assert operator.rows("SELECT command, outcome FROM jobs ORDER BY started_at")[:6] == [
        *(("refresh", outcome) for outcome in ("done", "held", "held")),
        ("rollback", "failed"),
        ("promote", "done"),
        ("refresh", "done"),
    ]


def test_a_layer_that_has_lost_its_values_is_held(operator, world, tmp_path):
    broken = shutil.copy(world.parent / "layers/footprint.tif", tmp_path)
    with rasterio.open(broken, "r+") as raster:
        values = raster.read(1)
        raster.write(np.where(np.indices(values.shape)[1] % 2, raster.nodata, values).astype(values.dtype), 1)
    said = operator.refresh(f"--set=layers.hfi.path={broken}", code=2).err
    assert "the layer hfi has no value at" in said
    assert "partitions fell: wilderness from" in said
