"""The output folder of a run: its plan, shards, manifest, log and dataset card."""
