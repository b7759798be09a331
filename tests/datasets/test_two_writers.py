"""Several processes that write one dataset or lessons file all keep their work."""

import subprocess
import sys
from pathlib import Path

import pytest

from agent_evals import Case, Dataset, UsageError
from agent_evals.datasets.append import Appender
from agent_evals.lessons.lesson import load_lessons, read_file, save_lessons, update_lessons

from helpers import write_lines

# Each process imports all that it needs, and then waits for the others.
TOGETHER = """
import sys
from pathlib import Path
from agent_evals.cli.app import app
from agent_evals.datasets import append
from agent_evals.generation import vary
from agent_evals.lessons.lesson import load_lessons, update_lessons
me = sys.argv[1]
def command(*words):
    assert not app(words, standalone_mode=False)
print(flush=True)
input()
"""


def race(*scripts):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    started = [
        subprocess.Popen([sys.executable, "-c", TOGETHER + script, str(number)], **pipes)
        for number, script in enumerate(scripts)
    ]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in started:
        process.communicate()
    assert [process.returncode for process in started] == [0] * len(scripts)


@pytest.mark.lengthy
@pytest.mark.parametrize("name", ["cases.jsonl", "cases.yaml"])
def test_commands_that_add_and_vary_keep_each_others_cases(name):
    Dataset([{"id": "parcel", "input": "Where is my parcel now?"}]).save(name)
    Dataset.load(name).save("source.jsonl")
    for me in "01":
        for n in range(10):
            write_lines(f"{me}-{n}.jsonl", [{"id": f"log-{n}", "input": f"Question {n} of {me}"}])
    add = (
        f"for n in range(10): command('dataset', 'add', '{name}', '--from', f'{{me}}-{{n}}.jsonl')"
    )
    vary = f"command('dataset', 'vary', 'source.jsonl', '--kind', 'chatter', '-o', '{name}')"
    race(add, add, vary, vary)
    ids = [case.id for case in Dataset.load(name)]
    assert (len(ids), len(set(ids)), "parcel-chatter" in ids) == (22, 22, True)


def test_a_case_that_another_writer_added_meanwhile_is_not_added_again():
    ours, theirs = Appender(Path("cases.jsonl")), Appender(Path("cases.jsonl"))
    theirs.add([Case(id="a", input="One wording", created_by="vary"), Case(id="b", input="B")])
    assert ours.add([Case(id="a", input="Another wording", created_by="vary")]) == []
    with pytest.raises(UsageError, match="another case with the id 'b'"):
        ours.add([Case(id="b", input="Something else")])


@pytest.mark.lengthy
def test_processes_that_learn_keep_each_others_lessons():
    learn = "for n in range(15): update_lessons(Path('l.yaml'), load_lessons([]), "
    learn += "load_lessons([f'{me} {n}']))"
    race(learn, learn)
    file = read_file(Path("l.yaml"))
    assert (len(file.lessons), file.version) == (30, 30)


def test_a_change_to_lessons_is_laid_over_what_others_changed():
    before = load_lessons(["kept", "we drop", "they drop"])
    save_lessons(["kept", "we drop", "theirs"], "l.yaml")
    update_lessons(Path("l.yaml"), before, load_lessons(["kept", "they drop", "ours"]))
    assert [lesson.text for lesson in load_lessons("l.yaml")] == ["kept", "ours", "theirs"]
