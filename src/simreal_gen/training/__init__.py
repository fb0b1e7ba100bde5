"""Detectors, checkpoints and the training loop. `fit` is the place to start.

`winograd*`, `bfloat16_*`, `frozen`, `stem` and `threads` only make training on a CPU faster.
"""
