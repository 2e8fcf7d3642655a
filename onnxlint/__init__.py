"""Find and fix the ONNX nodes that an accelerator's compiler will refuse."""

__version__ = "0.1.0"
__all__: list[str] = []
