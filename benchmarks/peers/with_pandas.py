"""A build with pandas in chunks, GeoPandas and `rasterio.sample`."""

from collections.abc import Iterator

import geopandas
import numpy as np
import pandas as pd
import rasterio

from benchmarks.peers.job import KEPT_COLUMNS, MERCATOR, Job, borders, mercator_scale


def chunks(job: Job, table: str, **options: object) -> Iterator[pd.DataFrame]:
    return pd.read_csv(job.dump / f"{table}.csv.gz", sep="\t", quoting=3, chunksize=1_000_000, **options)


def polygon_values(points: geopandas.GeoDataFrame, polygons: geopandas.GeoDataFrame, snap_m: float) -> pd.DataFrame:
    names = list(polygons.columns.drop("geometry"))
    # With the polygons on the left, each is prepared once.
    inside = polygons.sjoin(points[["geometry"]].to_crs(polygons.crs)).set_index("index_right")
    rest = points[["latitude", "geometry"]].drop(inside.index).to_crs(MERCATOR)
    near = rest.sjoin_nearest(borders(polygons), max_distance=3 * snap_m, distance_col="metres")
    found = pd.concat([inside[names], near.loc[near.metres <= snap_m * mercator_scale(near.latitude), names]])
    return points.join(pd.DataFrame({name: found[name].sort_values().groupby(level=0).first() for name in names}))


def build(job: Job) -> None:
    filters = job.config.filters
    regions = job.regions()
    snap_m = job.config.regions.snap_m
    taxa = pd.concat(chunks(job, "taxa", usecols=["taxon_id", "ancestry", "rank_level"]))
    taxa["lineage"] = "/" + taxa.ancestry + "/" + taxa.taxon_id.astype(str) + "/"
    taxa = taxa[taxa.lineage.str.contains(f"/{filters.taxon}/", regex=False)].set_index("taxon_id")
    ancestors = taxa.lineage.str.strip("/").str.split("/").explode().astype(int)
    species = ancestors[ancestors.isin(taxa.index[taxa.rank_level == 10])]

    west, south, east, north = job.box(regions)
    rows = pd.concat(
        chunk[
            (chunk.positional_accuracy < filters.max_accuracy_m)
            & chunk.longitude.between(west, east)
            & chunk.latitude.between(south, north)
            & chunk.taxon_id.isin(taxa.index)
            & chunk.quality_grade.isin(filters.grades)
        ]
        for chunk in chunks(job, "observations", usecols=range(8), dtype={"quality_grade": "category"})
    )
    rows = rows.assign(observed_on=pd.to_datetime(rows.observed_on), species_id=rows.taxon_id.map(species))
    rows = rows[rows.observed_on.dt.year.between(*filters.years)]
    rows = geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(rows.longitude, rows.latitude), crs=4326)
    rows = polygon_values(rows, regions, snap_m)
    rows = rows[rows.region.isin(job.config.regions.keep)]
    years = rows.observed_on.dt.year[rows.quality_grade == "research"].groupby(rows.species_id).agg(["size", "nunique"])
    common = years.index[(years["size"] >= filters.min_observations) & (years["nunique"] >= filters.min_years)]
    rows = rows.loc[rows.species_id.isna() | rows.species_id.isin(common), [*KEPT_COLUMNS, "geometry"]]
    rows["observer_observations"] = rows.groupby("observer_id").latitude.transform("size")
    for polygons in job.polygon_layers():
        rows = polygon_values(rows, polygons, snap_m)
    rows = rows.sort_values("latitude")  # Sorted, so that GDAL's cache decodes each block once.
    for name, path in job.rasters().items():
        with rasterio.open(path) as raster:
            values = np.concatenate(list(raster.sample(rows.to_crs(raster.crs).get_coordinates().to_numpy())))
            rows[name] = pd.Series(values, rows.index).mask(values == np.float32(raster.nodata))
    pd.DataFrame(rows.drop(columns="geometry")).to_parquet(job.output / "observations/all.parquet", index=False)

    wanted = pd.Index(rows.observation_uuid)
    columns = ["photo_id", "observation_uuid", "extension", "license"]
    photos = pd.concat(
        chunk[wanted.get_indexer(chunk.observation_uuid) >= 0]
        for chunk in chunks(job, "photos", usecols=[*columns, "observer_id"])
    )
    observers = pd.concat(chunks(job, "observers")).set_index("observer_id")
    photos["attribution"] = photos.observer_id.map(observers["name"].fillna(observers.login))
    photos[[*columns, "attribution"]].to_parquet(job.output / "photos/all.parquet", index=False)


if __name__ == "__main__":
    build(Job.from_arguments())
