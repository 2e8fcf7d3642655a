"""The command line. It imports onnx only once a command runs."""
