"""Back ends that turn a scene into linear light, and the label pass. Start at `frames`."""
