from pathlib import Path
from textwrap import dedent

import pytest

from helpers import build, cli, save


class Workspace:
    """An empty working folder, and small models whose findings on TIDL are known."""

    def write(self, path, text):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(dedent(text), encoding="utf-8")

    def save(self, model, path, **external):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return save(model, path, **external)

    def clean(self, path):
        return self.save(build("float[1, 3, 8, 8] x", "y = Relu(x)"), path)

    def fixable(self, path, **external):
        """One `unsupported-op` at /sum, which reduce-to-conv removes."""
        body = 'a = Conv(x, w) ["/sum"] s = ReduceSum(a, axes) y = Relu(s)'
        model = build("float[2, 32, 8, 8] x", body, w=(64, 32, 1, 1), axes=[0])
        return self.save(model, path, **external)

    def unfixable(self, path, *names):
        """An `unsupported-op` for each name."""
        names = names or ("/det",)
        outputs = [f"y{index}" for index in range(len(names))]
        body = " ".join(f"{output} = Det(x)" for output in outputs)
        model = build(f"float[1, 3, 3] x => {', '.join(outputs)}", body)
        for node, name in zip(model.graph.node, names, strict=True):
            node.name = name
        return self.save(model, path)

    def dynamic(self, path, name="x", shape="N, 3, H, W"):
        model = build(f"float[{shape}] x", "y = Relu(x)")
        model.graph.input[0].name = model.graph.node[0].input[0] = name
        return self.save(model, path)

    def table(self, path, text=""):
        self.write(path, f'format = 1\nextends = "tidl"\n{dedent(text)}')

    def results(self, *arguments):
        outcome = cli(*arguments, "--format", "json", "--jobs", "1")
        assert outcome.status != 2, outcome.err
        return outcome.json["results"]

    def refusal(self, *arguments):
        """The one line of a wrong call, which writes nothing."""
        before = self.files()
        outcome = cli(*arguments, "--jobs", "1")
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
        assert self.files() == before
        return outcome.err

    def files(self):
        return {p.as_posix(): p.read_bytes() for p in sorted(Path().rglob("*")) if p.is_file()}


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for name in ("NO_COLOR", "FORCE_COLOR", "ONNXLINT_DEBUG"):
        monkeypatch.delenv(name, raising=False)
    return Workspace()
