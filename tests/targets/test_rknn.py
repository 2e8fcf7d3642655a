from helpers import build, findings


def test_twin_products_are_found_behind_a_long_chain_of_doublings():
    """Followed once for each operand, the chain would be a billion paths."""
    chain = " ".join(f"t{n + 1} = Add(t{n}, t{n})" for n in range(30))
    body = f"t0 = MatMul(x, w) {chain} b = MatMul(x, v) y = Add(t30, b)"
    model = build("float[1, 8, 64] x", body, w=(64, 32), v=(64, 32))
    assert [f for f in findings(model, "rknn") if "twin-products" in f] == [("y", "twin-products")]
