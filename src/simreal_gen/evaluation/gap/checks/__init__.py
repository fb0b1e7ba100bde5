"""Interface checks: whether the real and the generated set follow the same conventions."""
