"""`adapt`: train one detector while its randomization ranges change."""
