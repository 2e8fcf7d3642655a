"""Each step by which runs of accepted nodes become subgraphs, and the deny list that helps."""

import itertools
import json
import random
from pathlib import Path

import onnxruntime
import pytest

from helpers import build, check, open_session, random_inputs

X = "float[1,4,8,8] x"
GELU = "a = Div({}, root) b = Erf(a) c = Add(b, one) d = Mul({}, c) {} = Mul(d, half)"
GELU_CONSTANTS = {"root": 2**0.5, "one": 1.0, "half": 0.5}
WEIGHT = (4, 4, 3, 3)
CONV = "Conv <pads=[1,1,1,1]>"
# No release takes Hardmax, and no rewrite removes it: it stands for any node on the CPU.


def placed(model, target="tidl", **options):
    return open_session(model, target, options).analysis.placement


def subgraphs(model, target="tidl", **options):
    groups = placed(model, target, **options).subgraphs
    return [" ".join(node.label for node in group) for group in groups]


def chain(ops, **constants):
    """One node for each letter: R is accepted, H is not, C is a convolution."""
    names = ["x", *(f"n{index}" for index in range(len(ops) - 1)), "y"]
    calls = {"R": "Relu({})", "H": "Hardmax({})", "C": CONV + " ({}, w)"}
    steps = zip(ops, names, names[1:], strict=False)
    body = " ".join(f"{out} = {calls[op].format(source)}" for op, source, out in steps)
    return build(X, body, w=WEIGHT, **constants)


def sizes(model, target="tidl", **options):
    return [len(group) for group in placed(model, target, **options).subgraphs]


def test_nodes_are_visited_breadth_first_one_root_at_a_time():
    body = "a = Relu(x) r = Relu(x) b = Relu(a) d = Relu(b) c = Relu(a) y = Sum(d, c, r)"
    assert [node.label for node in placed(build(X, body)).nodes] == list("abcdry")


def test_constant_nodes_are_neither_placed_nor_counted():
    model = build(X, "c = Constant <value_float=2.0> () y = Mul(x, c)")
    partition = check(model).partition
    assert (partition.nodes, partition.offloaded, partition.subgraphs) == (1, 1, 1)


def test_a_cpu_node_on_one_branch_cuts_the_branch_beside_it():
    body = "a = Relu(x) h = Hardmax(a) b = Relu(a) c = Relu(h) d = Relu(b)"
    model = build(f"{X} => c, d", body)
    assert subgraphs(model) == ["a", "b c d"]
    assert check(model).partition.cut_by == ["h"]


def test_cpu_nodes_at_the_ends_cut_nothing():
    partition = check(chain("HRRH")).partition
    assert (partition.offloaded, partition.subgraphs, partition.cut_by) == (2, 1, [])


def test_a_run_that_reads_only_an_earlier_group_merges_into_it():
    model = build(f"{X} => h, c", "a = Relu(x) h = Hardmax(a) b = Relu(a) c = Relu(b)")
    assert subgraphs(model) == ["a b c"]


def test_a_run_that_reads_a_graph_input_is_never_absorbed():
    model = build(f"{X} => h, b", "a = Relu(x) h = Hardmax(a) b = Add(a, x)")
    assert subgraphs(model) == ["a", "b"]


def test_a_run_that_only_reshapes_goes_to_the_cpu_before_it_could_merge():
    model = build(f"{X} => h, f", "a = Relu(x) h = Hardmax(a) f = Flatten <axis=1> (a)")
    assert subgraphs(model) == ["a"]
    assert sizes(model, "tidl@9.2") == [2]


def test_a_whole_pattern_joins_the_run_at_its_first_node():
    body = f"r = Relu(x) {GELU.format('r', 'r', 'g')} h = Hardmax(r) y = Add(g, h)"
    assert subgraphs(build(X, body, **GELU_CONSTANTS)) == ["r a b c d g", "y"]


def test_a_pattern_needs_static_shapes():
    model = build("float[N,4] x", GELU.format("x", "x", "y"), **GELU_CONSTANTS)
    assert subgraphs(model) == []


@pytest.mark.parametrize(
    ("nodes", "target", "options", "expected"),
    [
        (864, "tidl", {}, [864]),
        (865, "tidl", {}, [433, 432]),
        (865, "tidl", {"prequantized_model": 1}, [865]),
        (2049, "tidl", {"prequantized_model": 1}, [1025, 1024]),
        (865, "tidl@9.2", {}, [865]),
        (10, "tidl", {"max_num_subgraph_nodes": 4}, [4, 4, 2]),
    ],
)
def test_a_large_group_is_divided(nodes, target, options, expected):
    assert sizes(chain("R" * nodes), target, **options) == expected


def test_a_piece_does_not_end_on_a_fused_node():
    body = f"p = Relu(x) q = Relu(p) {GELU.format('q', 'q', 'g')} y = Relu(g)"
    model = build(X, body, **GELU_CONSTANTS)
    assert subgraphs(model, max_num_subgraph_nodes=7)[0] == "p q"


def test_beyond_the_limit_the_largest_groups_are_kept():
    assert sizes(chain("RHRRRHRR"), max_num_subgraphs=2) == [3, 2]
    assert sizes(chain("RHRRRHRR"), "tidl@9.2", max_num_subgraphs=2) == [1, 3]


def test_a_tie_can_push_out_a_later_larger_group():
    assert sizes(chain("RRHRRHRRR"), max_num_subgraphs=2) == [2, 2]


def test_a_pattern_counts_as_one_node_when_groups_are_ranked():
    body = f"{GELU.format('x', 'x', 'g')} h = Hardmax(g) r = Relu(h) y = Relu(r)"
    assert subgraphs(build(X, body, **GELU_CONSTANTS), max_num_subgraphs=1) == ["r y"]


@pytest.mark.parametrize(("groups", "is_over"), [(16, False), (17, True)])
def test_the_limit_on_subgraphs_is_reported(groups, is_over):
    result = check(chain("RH" * groups))
    assert result.partition.subgraphs == 16
    assert ("subgraph-limit" in {finding.rule for finding in result.findings}) == is_over


def random_model(seed, size=14, ops=("Relu", "Add", "Add", "Hardmax")):
    rng, names, lines, unread = random.Random(seed), ["x"], [], {}
    for index in range(size):
        op = rng.choice(ops)
        inputs = rng.choices(names[-5:], k=2 if op == "Add" else 1)
        for name in inputs:
            unread.pop(name, None)
        call = f"{CONV} ({inputs[0]}, w)" if op == "Conv" else f"{op}({', '.join(inputs)})"
        lines.append(f"[n{index}] n{index} = {call}")
        names.append(f"n{index}")
        unread[names[-1]] = None
    return build(f"{X} => {', '.join(unread)}", " ".join(lines), w=WEIGHT)


@pytest.mark.parametrize("seed", range(40))
def test_merging_agrees_with_the_rule_applied_literally(seed):
    placement = placed(random_model(seed, 30))
    runs = itertools.groupby(placement.nodes, lambda node: node.op == "Hardmax")
    groups = [list(run) for on_cpu, run in runs if not on_cpu]
    while pair := next(
        (
            (host, guest)
            for host, guest in itertools.permutations(groups, 2)
            if all(value.producer in host + guest for node in guest for value in node.inputs)
        ),
        None,
    ):
        groups.remove(pair[1])
        pair[0].extend(pair[1])
    assert placement.subgraphs == groups


@pytest.mark.parametrize("seed", range(5))
def test_9_2_visits_nodes_as_onnxruntime_lists_them(seed, tmp_path):
    model, options = random_model(seed), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session.run(None, random_inputs(model))
    events = [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())]
    listed = [name.partition("_")[0] for name in events if name.endswith("_kernel_time")]
    assert [node.label for node in placed(model, "tidl@9.2").nodes] == listed


def suggestion(model, options=None):
    found = [f for f in check(model, options=options).findings if f.rule == "deny-list"]
    assert [finding.severity for finding in found] in ([], ["advice"])
    return found[0].help.partition("deny_list:layer_name=")[2] if found else None


def test_a_cheap_island_is_suggested_for_the_deny_list():
    model = chain("CHRRHC")
    assert suggestion(model) == "n2,n3"
    assert check(model, options={"deny_list:layer_name": "n2,n3"}).partition.subgraphs == 2
    assert suggestion(model, {"deny_list:layer_name": "n2,n3"}) is None


def test_denying_a_join_lets_a_heavy_branch_merge():
    body = f"a = {CONV} (x, w) h = Hardmax(a) b = {CONV} (a, w) y = Add(b, h)"
    model = build(X, body, w=WEIGHT)
    assert suggestion(model) == "y"
    assert subgraphs(model, **{"deny_list:layer_name": "y"}) == ["a b"]


@pytest.mark.parametrize(("ops", "names"), [("CHC", None), ("RHR", None), ("C" * 10 + "HC", "y")])
def test_no_suggestion_gives_up_much_of_the_work(ops, names):
    assert suggestion(chain(ops)) == names


def test_a_suggestion_keeps_the_names_that_the_user_gave():
    assert suggestion(chain("RCHR"), {"deny_list:layer_name": "n0"}) == "n0,y"


def test_nodes_that_only_reshape_are_left_out_of_a_suggestion():
    body = f"a = {CONV} (x, w) h = Hardmax(a) r = Relu(h) y = Flatten <axis=1> (r)"
    assert suggestion(build(X, body, w=WEIGHT)) == "r"


@pytest.mark.parametrize("name", ["last relu", "last,relu", "n0"])
def test_a_node_that_a_list_cannot_single_out_is_not_suggested(name):
    model = chain("CHR")
    model.graph.node[-1].name = name
    assert suggestion(model) is None


def test_a_fused_pattern_is_not_suggested():
    body = f"p = {CONV} (x, w) h = Hardmax(p) {GELU.format('h', 'h', 'y')}"
    assert suggestion(build(X, body, w=WEIGHT, **GELU_CONSTANTS)) is None


@pytest.mark.slow
def test_every_suggestion_leaves_fewer_subgraphs_when_it_is_followed():
    followed = 0
    for seed in range(25):
        model = random_model(seed, ops=("Relu", "Add", "Add", "Hardmax", "Conv"))
        if names := suggestion(model):
            assert len(sizes(model, **{"deny_list:layer_name": names})) < len(sizes(model))
            followed += 1
    assert followed >= 10
