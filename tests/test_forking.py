"""A second core may change how long `check` takes, and nothing else."""

import json
import os
import subprocess
import sys

import pytest

from onnxlint.forking import head_start

from helpers import build, save

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]


def who_answers(question):
    return os.getpid(), question() + 1


def test_the_copy_answers():
    with head_start(who_answers, forks=True) as ask:
        process, answer = ask(1)
    assert (process != os.getpid(), answer) == (True, 2)
    with pytest.raises(ChildProcessError):
        os.waitpid(process, os.WNOHANG)


@pytest.mark.parametrize("mishap", [lambda: os._exit(3), lambda: 1 / 0])
def test_the_work_is_done_here_if_the_copy_fails(mishap):
    def work(question, parent=os.getpid()):  # noqa: B008
        if os.getpid() != parent:
            mishap()
        return len(question())

    with head_start(work, forks=True) as ask:
        assert ask(bytes(1 << 20)) == 1 << 20


def test_the_work_is_done_here_if_there_can_be_no_copy(monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    before = os.listdir("/proc/self/fd")  # noqa: PTH208
    with head_start(who_answers, forks=True) as ask:
        assert ask(1) == (os.getpid(), 2)
    assert os.listdir("/proc/self/fd") == before  # noqa: PTH208


def test_a_copy_that_is_never_asked_is_ended():
    reading, writing = os.pipe()
    with head_start(lambda _: os.read(os.pipe()[0], 1), forks=True):
        os.close(writing)
    assert os.read(reading, 1) == b""
    os.close(reading)


# Says on stderr whether it forked, and forks whatever the cores.
CHECK = """
import os, sys
os.sched_getaffinity = lambda _: {0, 1}
os.register_at_fork(after_in_parent=lambda: print("forked", file=sys.stderr))
from onnxlint.cli.main import main
main()
"""


@pytest.mark.parametrize(("has_cycle", "fixable"), [(False, {True, False}), (True, {False})])
def test_the_report_is_the_same_with_one_process(has_cycle, fixable, tmp_path):
    steps = (f"t{n + 1} = " + (f"Relu(t{n})" if n % 9 else f"Sub(t{n}, x)") for n in range(1200))
    model = build("float[1, 4, 6, 6] x", f"t0 = Relu(x) {' '.join(steps)} y = Round(t1200)")
    if has_cycle:
        model.graph.node[-1].op_type = "Add"
        model.graph.node[-1].input.append("y")
    command = [sys.executable, "-c", CHECK, "check", "-t", "tidl", "--format", "json"]
    command.append(str(save(model, tmp_path / "m.onnx")))
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    two, one = (
        subprocess.run([*command, *flags], capture_output=True, text=True, env=environment)
        for flags in ([], ["-j", "1"])
    )
    assert (two.stderr, one.stderr) == ("forked\n", "")
    assert (two.stdout, two.returncode) == (one.stdout, one.returncode)
    assert {f["fixable"] for f in json.loads(two.stdout)["results"][0]["findings"]} == fixable
