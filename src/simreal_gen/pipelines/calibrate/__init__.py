"""The `calibrate` command. The fits themselves are in `simreal_gen.calibration`."""
