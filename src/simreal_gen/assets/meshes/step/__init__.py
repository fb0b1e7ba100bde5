"""The STEP reader. `read` is the entry point; only tessellation is left to OpenCASCADE."""
