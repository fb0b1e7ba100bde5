"""BlenderProc on Cycles, in its own process and environment."""
