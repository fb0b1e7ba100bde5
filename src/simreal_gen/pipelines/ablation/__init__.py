"""The parts of `ablate`."""
