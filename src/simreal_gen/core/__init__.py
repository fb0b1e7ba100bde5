"""Code that all stages share: configs, random streams, errors, storage and kernel tools."""
