"""Detectors, checkpoints and the training loop. `fit` is the place to start.

`winograd*`, `strided*`, `stem*`, `bfloat16_*`, `float32_products`, `frozen` and `threads` only make
training on a CPU faster.
"""
