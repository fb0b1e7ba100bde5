#!/bin/bash
# Starts a run on a cluster that is up, and returns. Not run by the project's tests.
#   RAY_AUTH_TOKEN=... ./submit.sh http://HEAD:8265 ./inputs objects=parts unit=mm out=/data/bin_pick
# The inputs folder is uploaded, and relative paths start in it. Ray removes it after the job, so
# out= has to be a whole path on the head, or a URL: any other is refused.
set -euo pipefail
dashboard=$1 inputs=$2
shift 2

RAY_AUTH_MODE=token ray job submit --address="$dashboard" --working-dir="$inputs" --no-wait -- \
    simreal-gen run scene=bin_pick n=1e6 ray.address=auto "$@"
