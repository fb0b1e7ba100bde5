"""The camera factor: its keys, and each view's intrinsics and pose."""
