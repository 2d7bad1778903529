"""What S3 asks of each library. Credentials come from the environment, and are never seen here."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

OPEN_DATA_BUCKET = "inaturalist-open-data"
GBIF_BUCKET = re.compile(r"gbif-open-data-([a-z]+-[a-z]+-\d)")


def endpoint() -> str | None:
    """Give the server, if it is not Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


def s3fs_options(url: str) -> dict[str, Any]:
    # Other processes write to a store, so a remembered listing would be wrong.
    options: dict[str, Any] = {"use_listings_cache": False, "default_block_size": 32 << 20}
    if public_region := _public_region(urlsplit(url).netloc):
        # The user's own server, if there is one, has their store and not these.
        server = os.environ.get("DIVSHIFT_OPEN_DATA_URL") or f"https://s3.{public_region}.amazonaws.com"
        return options | {"anon": True, "endpoint_url": server}
    return options | {"endpoint_url": endpoint()}


def _public_region(bucket: str) -> str | None:
    """Give the region of a bucket of open data, which is read without credentials."""
    if found := GBIF_BUCKET.fullmatch(bucket):
        return found[1]
    return "us-east-1" if bucket == OPEN_DATA_BUCKET else None


def gdal_options() -> dict[str, str]:
    """Give those of GDAL's settings that the user has not set in the environment."""
    # A dropped connection has the code 0, 200 or 206. GDAL asks for many optional files, so a 404 must be final.
    codes = "0,200,206,408,429,500,502,503,504"
    settings = {"GDAL_HTTP_MAX_RETRY": "5", "GDAL_HTTP_RETRY_DELAY": "1", "GDAL_HTTP_RETRY_CODES": codes}
    if server := endpoint():
        url = urlsplit(server)
        settings |= {
            "AWS_S3_ENDPOINT": url.netloc,
            "AWS_HTTPS": str(url.scheme == "https"),
            "AWS_VIRTUAL_HOSTING": "NO",
        }
    return {key: value for key, value in settings.items() if key not in os.environ}


def spark_settings() -> dict[str, str]:
    server = endpoint()
    if not server:
        return {}
    hadoop = {"endpoint": server, "endpoint.region": region(), "path.style.access": "true"}
    settings = {f"spark.hadoop.fs.s3a.{key}": value for key, value in hadoop.items()}
    return settings | {"spark.executorEnv.AWS_ENDPOINT_URL": server}
