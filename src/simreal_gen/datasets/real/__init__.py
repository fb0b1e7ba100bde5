"""Reads image sets in any known layout. Start at `image_set.open_image_set`."""
