"""Loads generated sets for training: sample order, targets, batches and worker processes."""
