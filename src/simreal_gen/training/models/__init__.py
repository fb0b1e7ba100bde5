"""The detectors' networks, losses and NMS, and the files of a trained model."""
