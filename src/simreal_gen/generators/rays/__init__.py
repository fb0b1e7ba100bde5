"""Ray casting, which the label pass and `trace` share."""
