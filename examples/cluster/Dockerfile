# One image for the head and the workers. Not built by the project's tests. From the project's folder:
#   docker build -f examples/cluster/Dockerfile -t YOUR_REGISTRY/simreal-gen .
# Embree has no wheel for Linux on ARM, which Docker would choose on Apple silicon.
FROM --platform=linux/amd64 python:3.11-slim
# KubeRay's health checks use wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md LICENSE /project/
COPY src /project/src
# Jobs and the autoscaler need Ray's `default` extra.
RUN pip install --no-cache-dir "/project[s3]" "ray[default]"
ENV RAY_USAGE_STATS_ENABLED=0
