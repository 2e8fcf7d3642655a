"""What a session promises beyond its rules."""

from onnxlint.files.reader import read_skeleton
from onnxlint.session import Session
from onnxlint.settings import CheckSettings
from onnxlint.tables.target import load_target

from helpers import build, open_session


def test_a_skeleton_stands_in_for_the_file(tmp_path):
    skeleton = read_skeleton(build("float[1, 3, 3] x", "y = Det(x)").SerializeToString())
    path = tmp_path / "never-read.onnx"
    result = Session(path, load_target("tidl"), CheckSettings(), skeleton).check()
    assert result.path == str(path)
    assert "Det" in [finding.op_type for finding in result.findings]


def test_advice_on_living_with_a_problem_is_given_only_if_fix_leaves_it():
    def rules(op):
        body = f"a = Conv(x, w) b = {op}(a) c = Relu(b) d = {op}(c) y = Conv(d, w)"
        session = open_session(build("float[1, 8, 8, 8] x", body, w=(8, 8, 1, 1)))
        assert "deny-list" in [problem.rule for problem in session.problems()]
        return [finding.rule for finding in session.check().findings]

    assert "deny-list" in rules("Round")
    assert "deny-list" not in rules("Reciprocal")
