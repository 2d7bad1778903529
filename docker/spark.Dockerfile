# The Spark side: driver, executors, and a standalone master or worker. From the project's root:
#   docker build -f docker/spark.Dockerfile -t divshift-spark .
FROM python:3.12-slim-bookworm

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless libexpat1 procps tini \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/divshift
ENV DIVSHIFT_CACHE=/var/cache/divshift SCARF_NO_ANALYTICS=true
RUN /opt/divshift/docker/install-spark.sh \
    && useradd --uid 185 --create-home spark \
    && chown -R spark "$DIVSHIFT_CACHE"

ENV SPARK_HOME=/usr/local/lib/python3.12/site-packages/pyspark
USER 185
WORKDIR /home/spark
ENTRYPOINT ["tini", "--", "/opt/divshift/docker/entrypoint.sh"]
CMD ["divshift", "--help"]
