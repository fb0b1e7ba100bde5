"""Scores of predictions and distances between image sets."""
