"""What `ablate` and `adapt` share: keys, output folder, scored images and training arms."""
