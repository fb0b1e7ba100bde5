"""What `ablate` and `adapt` share: keys, folder, photos, hidden realities and arms."""
