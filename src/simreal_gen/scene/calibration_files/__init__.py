"""Readers of camera calibration files from many vendors. `read` is the entry point."""
