"""Running trained networks: prediction, ONNX export and DINOv2 features."""
