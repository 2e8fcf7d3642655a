"""Changes to a protobuf message that mostly keep it one, which flipping bytes seldom does."""

from onnxlint.files import wire

_STRANGERS = (
    b"\xf8\x06\x01",  # an unknown varint
    wire.header(99, 12) + bytes(12),
    b"\x9b\x06" + wire.header(9, 12) + bytes(12) + b"\x9c\x06",  # a group around a likely payload
    b"\x25\0\0\x80\x3f",  # float_data, unpacked
    b"\x38\x05",  # int64_data, unpacked; or the graph, with the wrong wire type
    b"\x48\x05",  # raw_data, with the wrong wire type
    wire.header(9, 0),
    wire.header(9, 16) + bytes(range(16)),
    wire.header(4, 10) + bytes(10),
    wire.header(7, 12) + b"\xff" * 11 + b"\x01",
    b"\x70\x01",  # data_location = EXTERNAL
)


def mutate(data, rng):
    """`rng` is a `random.Random`."""
    try:
        found = list(wire.fields(lambda at, size: data[at : at + size], 0, len(data)))
    except wire.WireError:
        found = []
    if not found:
        return _damage(data, rng)
    parts = [data[field.start : field.end] for field in found]
    [index] = rng.choices(range(len(parts)), [len(part) for part in parts])
    field = found[index]
    body = data[field.body : field.end]
    choice = rng.randrange(16)
    if choice == 0:
        rng.shuffle(parts)
    elif choice == 1:
        parts.insert(rng.randrange(len(parts) + 1), parts[index])
    elif choice == 2:
        parts.insert(rng.randrange(len(parts) + 1), rng.choice(_STRANGERS))
    elif field.kind != wire.DELIMITED or choice == 3:
        parts[index] = _damage(parts[index], rng)
    elif choice == 4:  # A length in more bytes than it needs.
        head = wire.header(field.number, len(body))
        parts[index] = (
            head[:-1] + bytes([head[-1] | 0x80]) + b"\x80" * rng.randrange(9) + b"\0" + body
        )
    else:
        body = mutate(body, rng)
        parts[index] = wire.header(field.number, len(body)) + body
    return b"".join(parts)


def _damage(data, rng):
    at = rng.randrange(len(data) + 1)
    return data[:at] + rng.choice((b"", rng.randbytes(1) + data[at + 1 :]))
