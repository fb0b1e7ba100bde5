"""Detectors, checkpoints and the training loop."""
