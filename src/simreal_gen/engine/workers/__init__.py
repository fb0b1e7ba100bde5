"""Ray workers, on one machine or a cluster, and the scheduler that gives them jobs."""
