"""Let the branches of a model share the weights that rewrites have made for each of them."""

from collections import Counter
from collections.abc import Collection, Hashable

from onnxlint.files.payload import raw_bytes
from onnxlint.graph import editing
from onnxlint.graph.ir import Value
from onnxlint.graph.model import Model


def share_new_weights(model: Model, old_names: Collection[str]) -> None:
    """Only new weights that have a possible twin are read, one at a time."""
    from hashlib import blake2b  # Every run imports this module, and OpenSSL is slow to load.

    new = [
        (value, value.data)
        for value in model.graph.initializers
        if value.data is not None and value.name not in old_names and not value.is_output
    ]
    kinds = Counter((data.dtype, data.shape) for _, data in new)
    first: dict[Hashable, Value] = {}
    for value, data in new:
        if kinds[data.dtype, data.shape] > 1:
            key = data.dtype, data.shape, blake2b(raw_bytes(data.array())).digest()
            if (twin := first.setdefault(key, value)) is not value:
                editing.redirect(value, twin)
