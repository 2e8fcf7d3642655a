import pytest

from helpers import assert_same_results, build, fix, fix_and_verify, random_inputs

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def both_ways(op, attributes="", steps=5, batch=2):
    width, state = GATES[op] * 4, f"float[2, {batch}, 4]"
    last = ", h, c" if op == "LSTM" else ", h"
    attributes = f'hidden_size = 4, direction = "bidirectional"{attributes}'
    body = f"y, z = {op} <{attributes}> (x, w, r, b, {last})"
    signature = f"float[{steps}, {batch}, 3] x, {state} h, {state} c => y, z"
    return build(signature, body, w=(2, width, 3), r=(2, width, 4), b=(2, 2 * width))


@pytest.mark.parametrize(
    ("op", "attributes", "products", "nodes"),
    [
        ("RNN", "", 1, 4),
        ("LSTM", "", 1, 12),
        ("GRU", ", linear_before_reset = 1", 1, 15),
        ("GRU", "", 2, 14),
    ],
)
def test_a_step_serves_all_gates_and_both_directions(op, attributes, products, nodes):
    short = fix_and_verify(both_ways(op, attributes))
    longer = fix(both_ways(op, attributes, steps=6), verify=False)
    assert short.ops.count("MatMul") == 1 + (op == "GRU") + 5 * products
    assert len(longer.ops) - len(short.ops) == nodes
    assert short.result.fix.cost.after.macs == short.result.fix.cost.before.macs


def test_directions_with_different_activations_run_apart():
    names = ', activations = ["Sigmoid", "Tanh", "Sigmoid", "Relu"]'
    assert {"Relu", "Tanh"} <= set(fix_and_verify(both_ways("GRU", names, steps=2)).ops)


def test_an_open_batch_stays_open():
    model = both_ways("RNN", steps=3, batch="n")
    fixed = fix(model, "ascend")
    assert "RNN" not in fixed.ops
    shapes = {"x": [3, 7, 3], "h": [2, 7, 4], "c": [2, 7, 4]}
    assert_same_results(model, fixed.model, random_inputs(model, shapes=shapes))
