"""What all stages share: configs, random streams, errors, files and storage, and kernel tools."""
