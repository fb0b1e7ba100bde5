"""Isaac Sim Replicator, in its own process and environment, where `child/` runs."""
