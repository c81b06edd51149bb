"""A whole model as one ONNX file, of standard operators only."""
