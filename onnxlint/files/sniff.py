"""Say what a file is when it is not an ONNX model."""

HEAD = 256
_SIGNATURES = (
    (0, b"version https://git-lfs", "a Git LFS pointer; get its content with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive, perhaps a PyTorch checkpoint; export it to ONNX first"),
    (4, b"TFL3", "a TFLite model; convert it to ONNX first"),
    (4, b"ORTM", "an onnxruntime .ort model; use the .onnx that it was made from"),
    (0, b"\x1f\x8b", "a gzip archive; unpack it first"),
    (0, b"\x89HDF", "an HDF5 file, perhaps a Keras model; convert it to ONNX first"),
    (0, b"GGUF", "a GGUF model"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (4, b'\0\0\0\0{"', "a safetensors file, which holds weights and no graph"),
    *((0, bytes([0x80, n]), "a Python pickle; export the model to ONNX") for n in range(2, 6)),
)


def recognise(head: bytes) -> str | None:
    """What the first bytes of a file show it to be."""
    for offset, signature, description in _SIGNATURES:
        if head.startswith(signature, offset):
            return description
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "an HTML page; the download probably failed"
    return None
