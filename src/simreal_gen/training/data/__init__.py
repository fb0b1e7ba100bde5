"""The training data: generated images and real photos, cut into batches of augmented crops."""
