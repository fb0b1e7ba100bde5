"""Readers of image sets, one module a layout. `datasets.image_set` picks among them."""
