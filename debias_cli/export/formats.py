"""The names of the files to deploy."""

PT2 = "model.pt2"
ONNX = "model.onnx"
INT8 = "model.int8.onnx"
EXTERNAL_DATA = ".data"
"""The suffix that is added to an ONNX file's name, if its weights are in a separate file."""
