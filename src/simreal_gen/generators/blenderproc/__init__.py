"""BlenderProc on Cycles, in its own process and environment.

The scripts in `child/` run there. They are copied side by side, and import only each other.
"""
