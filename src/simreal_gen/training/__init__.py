"""Detectors, their training and inference. `fit.fit` is the place to start."""
