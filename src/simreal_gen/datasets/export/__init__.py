"""A generated set in the layouts of other tools."""
