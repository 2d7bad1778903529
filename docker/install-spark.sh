#!/usr/bin/env bash
# Installs the Spark side into the Python on the PATH, with the jars for Sedona and S3 among Spark's own.
set -euo pipefail
cd "$(dirname "$0")/.."

python -m pip install --no-cache-dir --constraint constraints.txt '.[spark]'
python -P - <<'PYTHON'
from divshift.jobs.spark import jvm

for jar in (*jvm.sedona_jars(), *jvm.s3_jars()):
    (jvm.spark_home() / "jars" / jar.name).symlink_to(jar)
PYTHON
