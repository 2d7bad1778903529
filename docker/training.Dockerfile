# GPU training. PyTorch's wheels bring CUDA, and the host brings the driver. From the project's root:
#   docker build -f docker/training.Dockerfile -t divshift-training .
#   docker run --gpus all --ipc host divshift-training divshift study --store STORE
FROM python:3.12-slim-bookworm

# torch.compile needs a compiler.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/divshift
RUN pip install --no-cache-dir --constraint /opt/divshift/constraints.txt '/opt/divshift[training]' \
    && useradd --uid 185 --create-home trainer

USER 185
WORKDIR /home/trainer
RUN divshift setup
CMD ["divshift", "--help"]
