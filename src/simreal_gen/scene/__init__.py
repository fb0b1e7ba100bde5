"""Frozen scene data. Metres, Z up, OpenCV camera axes, pixel centres at integers."""
