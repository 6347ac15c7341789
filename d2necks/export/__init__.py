"""A trained model as a zoo folder, a safetensors file or an ONNX graph."""
