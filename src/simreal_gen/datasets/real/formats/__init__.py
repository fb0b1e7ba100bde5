"""One reader for each layout of image sets. `real.image_set` picks among them."""
