"""Export, loading and execution of ONNX models."""
