"""The views that follow from a release's stored tables. Every SQL engine is set up from this."""

from divshift.photos.statuses import OUTAGE, RUNS_BEFORE_GIVING_UP
from divshift.store import Release

TRANSIENT = f"('unavailable', '{OUTAGE}')"
# A photo can be tried many times. It stands as fetched if it ever was, and a final failure outranks a passing one.
DOWNLOADS = f"""
    SELECT photo_id, size,
        CASE WHEN status NOT IN {TRANSIENT} THEN status
            WHEN runs >= {RUNS_BEFORE_GIVING_UP} THEN 'given_up' ELSE 'unavailable' END AS status,
        detail, bytes, source, tried_at, file
    FROM (
        SELECT photo_id, size, status, detail, bytes, source, tried_at, file,
            count(nullif(status, '{OUTAGE}')) OVER (PARTITION BY photo_id, size) AS runs,
            row_number() OVER (
                PARTITION BY photo_id, size ORDER BY status = 'ok' DESC, status IN {TRANSIENT}, tried_at DESC, file
            ) AS standing
        FROM {{fetched}}
    ) AS attempts
    WHERE standing = 1
"""
# Stands in for `photo_id` where a model sees places: the first 15 hex digits of an MD5, in each engine's words.
OBSERVATION_NUMBER = {
    "duckdb": "('0x' || md5(observation_uuid)[:15])::BIGINT",
    "spark": "CAST(conv(substring(md5(observation_uuid), 1, 15), 16, 10) AS BIGINT)",
    "trino": "from_base(substr(to_hex(md5(to_utf8(observation_uuid))), 1, 15), 16)",
}
# A run outlives its release, and a label may change, so the truth is looked up rather than stored.
PREDICTIONS = """
    SELECT p.run, p.photo_id, truth.species_id, p.classes, p.scores
    FROM {{predicted}} AS p LEFT JOIN (
        SELECT photo_id, species_id FROM {{photos}}
        UNION ALL SELECT {number} AS photo_id, species_id FROM {{observations}}
    ) AS truth ON truth.photo_id = p.photo_id
"""
# As GBIF asks for them, to register a derived dataset.
DATASETS = """
    SELECT gbif_dataset_key AS dataset_key, count(*) AS observations FROM {observations}
    WHERE gbif_dataset_key IS NOT NULL GROUP BY gbif_dataset_key
"""


def views(release: Release, engine: str = "duckdb") -> dict[str, str]:
    """Give the query of each view. The stored tables that a query reads stand in braces."""
    quote = "`" if engine == "spark" else '"'
    layers = [f"{quote}{layer}{quote}" for layer in release.manifest["layers"]]
    nulls = "".join(f", CASE WHEN {layer} IS NULL THEN 1e0 ELSE 0e0 END AS {layer}" for layer in layers)
    sums = "".join(f", sum(o.{layer}) AS {layer}" for layer in layers)
    shares = "".join(f", coalesce(n.{layer}, 0e0) / s.photos AS {layer}" for layer in layers)
    # Few observations lack a value, so the join is with those alone.
    lacking = " OR ".join([*(f"{layer} IS NULL" for layer in layers), "false"])
    of_gbif = {"datasets": DATASETS} if release.manifest.get("from_gbif") else {}
    return of_gbif | {
        "downloads": DOWNLOADS,
        "predictions": PREDICTIONS.format(number=OBSERVATION_NUMBER[engine]),
        "layer_nulls": f"""
            SELECT s.name, s.photos{shares}
            FROM (SELECT name, count(*) AS photos FROM {{partitions}} GROUP BY name) AS s LEFT JOIN (
                SELECT p.name AS _name{sums} FROM {{partitions}} AS p
                JOIN (SELECT observation_uuid{nulls} FROM {{observations}} WHERE {lacking}) AS o
                    ON p.observation_uuid = o.observation_uuid
                GROUP BY p.name
            ) AS n ON s.name = n._name
        """,
    }
