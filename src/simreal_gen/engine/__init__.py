"""Sample generation: the config of `run`, the sample maker, the workers and the output."""
