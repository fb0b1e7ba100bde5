"""The parts of `run`, shared by all else that makes samples. Its keys are in `run_config`."""
