# A master, two workers and an object store on one machine. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to
# values of your choice, and DIVSHIFT_DATA to a folder that holds layers/layers.toml. Then:
#   docker compose -f docker/compose.yaml run refresh
name: divshift

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a key}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret}

x-spark: &spark
  image: divshift-spark
  build:
    context: ..
    dockerfile: docker/spark.Dockerfile
  environment:
    <<: *credentials
    AWS_ENDPOINT_URL: http://s3:8333
  volumes:
    - ${DIVSHIFT_DATA:?name a folder}:/data:ro

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -s3 -dir=/data -ip=s3 -ip.bind=0.0.0.0 -volume.max=0 -master.telemetry=false
    environment: *credentials
    ports:
      - 127.0.0.1:8333:8333
    volumes:
      - store:/data

  bucket:
    <<: *spark
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('divshift', exist_ok=True)"]
    depends_on: [s3]
    restart: on-failure

  master:
    <<: *spark
    command: spark-class org.apache.spark.deploy.master.Master --host master
    ports:
      - 127.0.0.1:8080:8080

  worker:
    <<: *spark
    command: spark-class org.apache.spark.deploy.worker.Worker spark://master:7077 --cores 2 --memory 6g --work-dir work
    depends_on: [master]
    deploy:
      replicas: 2

  refresh:
    <<: *spark
    command: >-
      spark-submit --master spark://master:7077 --executor-memory 3g
      /opt/divshift/jobs/refresh.py /data/layers/layers.toml --store s3://divshift/store
    depends_on:
      bucket:
        condition: service_completed_successfully
      worker:
        condition: service_started
    profiles: [jobs]

volumes:
  store:
