"""The commands of the terminal prompt, and ``neurosim debug``."""

import io
import re

import pytest

import neurosim as ns
from neurosim.cells import RateCells
from neurosim.debug.terminal.prompt import Prompt
from neurosim.lab.cli import main
from tests.components import Counter, make_network
from tests.debug.models import build_recurrent_scheduler

SCRIPT = """
import neurosim as ns
from neurosim.cells import RateCells

net = ns.Network()
net.add("cell", RateCells(2, rate=0.5, bias=1.0, activation="identity"))
"""
SCENARIO = """
import dataclasses
import neurosim as ns
from neurosim import cells, lab

@dataclasses.dataclass
class Config(lab.Options):
    rate: float = 0.1

def build(config):
    net = ns.Network()
    net.add("cell", cells.RateCells(2, rate=config.rate, bias=1.0, activation="identity"))
    return net

def run(config):
    raise SystemExit("the experiment must not run")
"""


@pytest.fixture
def prompt():
    return Prompt(ns.Debugger(build_recurrent_scheduler()))


@pytest.fixture
def run_commands(prompt, capsys):
    def run_lines(*lines):
        for line in lines:
            prompt.onecmd(line)
        return capsys.readouterr().out

    return run_lines


def test_the_commands_and_abbreviations_of_pdb_work(run_commands):
    assert "ran noise.step\n  noise.x[" in run_commands("s")
    assert "> tick 0, before a.step" in run_commands("")
    assert run_commands("n", "").endswith("> tick 2, before noise.step\n")
    assert "Stopped at tick 4 by breakpoint 1: before b.step if tick > 2" in run_commands("b b if tick > 2", "c")
    assert run_commands("l").startswith("-> b.step  RateCells(u[3] -> x[3])\n       synapse.x -> b.u")
    assert "at tick 100" in run_commands("clear 1", "break 1e2", "continue")
    assert "> tick 90" in run_commands("back 10")
    assert "> tick 7, before synapse.learn" in run_commands("goto 7 before synapse.learn")
    assert "continue, c" in run_commands("help")
    assert run_commands("help b").startswith("break [TICK")


def test_paths_are_names_even_where_they_look_like_commands(run_commands):
    assert run_commands("b.rate = 0.25", "b.rate *= 2", "b.x[0] = 4", "p b.rate * b.x.max()") == "2.0\n"
    assert run_commands("b.x[0] > 3", "p `*.x`.shape") == "np.True_\n(5, 3)\n"
    assert re.search(r"x +Output +float64\[3\] +\[4\. 0\. 0\.\]", run_commands("p b"))
    assert run_commands("old = b.x.copy()", "goto 0", "p old[0]").endswith("4.0\n")


def test_a_name_that_is_not_an_identifier_goes_in_backticks(capsys):
    prompt = Prompt(ns.Debugger(ns.Scheduler(make_network(**{"my cell": Counter(), "7": Counter()}))))
    for line in "watch `my cell.x`[0] >= 3", "c", "b `7`", "c", "p `7.x`":
        prompt.onecmd(line)
    assert capsys.readouterr().out.endswith("> tick 3, before 7.step\n[3.]\n")


def test_the_define_watch_feed_display_and_why_commands(run_commands, prompt):
    assert "size > 1.74 becomes true" in run_commands("define size = norm(synapse.W)", "watch size > 1.74")
    run_commands("feed free.u = np.ones((500, 3))", "display size", "c")
    assert prompt.debugger["size"] > 1.74
    assert prompt.debugger.breakpoints[0].compiled
    assert float(run_commands("back").split("size = ")[1]) <= 1.74
    assert "1. from the row of inputs" in run_commands("why free.u[0]")
    assert "free.x settles within 1e-09 for 2 ticks" in run_commands("watch free.x settles 1e-9 2")
    assert not prompt.has_failed


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("contineu", "Did you mean 'continue'"),
        ("wacth a.x", "Did you mean 'watch'"),
        ("xyzzy", "'help' lists"),
        ("p synaps.W", "Did you mean 'synapse'"),
        ("p a.rat", "Did you mean 'rate'"),
        ("a.rat = 1", "Did you mean 'rate'"),
        ("a.rate = 9", "rate must be"),
        ("watch nrom(a.x)", "Did you mean 'norm'"),
        ("watch tick", "names no field"),
        ("watch", "requires an expression"),
        ("b if a.x > 0", "ambiguous"),
        ("b nosie", "Did you mean 'noise'"),
        ("why a.x", "not an Input"),
        ("p a.x[7]", "IndexError"),
        ("p (", "SyntaxError"),
        ("back", "history begins"),
        ("goto", "the tick is required"),
        ("next -1", "at least 0"),
        ("continue", "nothing would stop"),
        ("help stp", "Did you mean 'step'"),
        ("feed a.u = [1, 2]", "a row for each tick"),
        ("diverge nowhere.npz", "no file"),
    ],
)
def test_an_error_is_reported_in_one_line_without_a_traceback(run_commands, line, expected_message):
    output = run_commands(line)
    assert output.startswith("*** ")
    assert expected_message in output
    assert output.count("\n") == 1


def test_completion_offers_commands_components_and_fields(prompt):
    assert prompt.completenames("s") == ["step ", "save ", "synapse"]
    assert prompt.completedefault("synapse.p") == ["synapse.pre", "synapse.post"]
    assert prompt.completedefault("nothing.") == []


@pytest.fixture
def run_debug_command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run_main(arguments, stdin_text=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin_text))
        status, output = main(["debug", *arguments]), capsys.readouterr()
        return status, output.out + output.err

    return run_main


def test_the_command_opens_a_script_a_scenario_and_a_checkpoint(run_debug_command, tmp_path):
    (tmp_path / "plain_script.py").write_text(SCRIPT)
    (tmp_path / "a_scenario.py").write_text(SCENARIO)
    status, output = run_debug_command(["plain_script.py"], "n 2\np cell.x\nsave two.npz\n")
    assert (status, "(tick 2) p cell.x\n[0.75 0.75]" in output) == (0, True)
    assert "[0.25 0.25]" in run_debug_command(["a_scenario.py", "--rate", "0.25"], "n\np cell.x\n")[1]
    status, output = run_debug_command(
        ["two.npz"], "n\np cell.x\ncell.x[1] = 0\nn 3\ndiverge two.npz\nreplay page.html\nq\n"
    )
    assert (status, (tmp_path / "page.html").exists()) == (0, True)
    assert "[0.875 0.875]" in output
    assert "The runs diverge at tick 3\n  cell.x[1]: 0 against 0.875" in output
    assert run_debug_command(["two.npz"], "typo\n")[0] == 2


def test_the_command_reports_a_target_that_it_cannot_open(run_debug_command, tmp_path):
    (tmp_path / "empty_script.py").write_text("")
    (tmp_path / "text.npz").write_text("hello")
    ns.save(RateCells(), tmp_path / "cell.npz")
    for target, expected_message in {
        "empty_script.py": "no Scheduler or Network",
        "text.npz": "can't load",
        "cell.npz": "holds a RateCells",
        "missing.npz": "no file",
        "nonsense": "no scenario",
    }.items():
        status, output = run_debug_command([target])
        assert (status, expected_message in output, "Traceback" in output) == (2, True, False)
