"""Checks that real photos and generated images speak of the same things in the same way."""
