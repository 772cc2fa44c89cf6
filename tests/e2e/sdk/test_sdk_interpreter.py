import base64

import e2b
import pytest
from flavours import IS_OLD, once

if IS_OLD:
    pytest.skip("e2b-code-interpreter needs the current e2b", allow_module_level=True)

import e2b_code_interpreter

pytestmark = [pytest.mark.host, pytest.mark.timeout(2400)]


@pytest.fixture(scope="module")
def built(sdk_server):
    e2b_code_interpreter.Sandbox.create(request_timeout=2000).kill()


@pytest.fixture
def create(sdk, built):
    return sdk.pick("Sandbox", e2b_code_interpreter).create


def text(box, code, **more):
    execution = box.run_code(code, **more)
    assert execution.error is None, execution.error
    return execution.text


def test_variables_outlast_calls_a_pause_and_a_fork_and_a_figure_is_a_png(create):
    box = create()
    assert box.run_code("x = 20").execution_count == 1 and text(box, "x += 1; x") == "21"
    box.pause()
    box.connect()
    [child] = box.fork(timeout=300)
    assert (text(child, "x *= 2; x"), text(box, "x")) == ("42", "21")
    plot = "import matplotlib.pyplot as p; p.plot([1, 2], [x, 0], label='x'); p.xlabel('Time (s)'); p.show()"
    [figure] = child.run_code(plot).results
    assert base64.b64decode(figure.png).startswith(b"\x89PNG\r\n\x1a\n")
    assert (figure.chart.type, figure.chart.x_unit, figure.chart.elements[0].points) == ("line", "s", [(1, 42), (2, 0)])


@once
def test_each_sandbox_has_its_own_random_numbers_and_variables(create):
    first, second = create(envs={"WHO": "first"}), create()
    draws = {
        "python": "import random, numpy; f'{random.random()} {numpy.random.rand()}'",
        "javascript": "`${Math.random()}`",
        "bash": "echo $RANDOM$RANDOM$RANDOM",
    }
    [child] = first.fork(timeout=300)
    for language, code in draws.items():
        done = [box.run_code(code, language=language) for box in (first, second, child)]
        numbers = " ".join(one.text or "".join(one.logs.stdout) for one in done).split()
        assert len(set(numbers)) == len(numbers) >= 3
    who = "import os; os.environ.get('WHO', 'nobody')"
    assert [text(first, who, envs={"WHO": "cell"}), text(first, who), text(second, who)] == ["cell", "first", "nobody"]
    assert text(first, "process.env.WHO", language="js") == "first"
    assert first.run_code("echo $WHO", language="bash", envs={"WHO": "it's"}).logs.stdout == ["it's\n"]


@once
def test_output_results_and_errors(create):
    box, seen = create(), []
    done = box.run_code("import sys; print('é' * 3); print('e', file=sys.stderr); {'a': [1]}", on_stdout=seen.append)
    assert ("".join(done.logs.stdout), done.logs.stderr, done.results[0].json) == ("ééé\n", ["e\n"], {"a": [1]})
    assert seen[0].timestamp > 0
    [frame] = box.run_code("import pandas; pandas.DataFrame({'a': [1.5, None]})").results
    assert frame.data == {"a": [1.5, None]} and "<table" in frame.html
    error = box.run_code("1 / 0").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero") and "1 / 0" in error.traceback
    assert box.run_code("import os; os._exit(1)").error.name == "KernelDied" and text(box, "1 + 1") == "2"


@once
def test_charts_of_each_kind(create):
    code = """
import datetime, matplotlib.pyplot as p
_, (bar, pie, box, dots, days) = p.subplots(1, 5)
bar.bar(["a", "b"], [3, 4], label="sold"); pie.pie([1, 3], labels=["c", "d"])
box.boxplot([[1, 2, 3, 4, 50]], labels=["e"]); dots.scatter([1, 2], [3, 4]); dots.set_yscale("log")
days.plot([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)], [1, 2]); p.show()"""
    bar, pie, box, dots, days = create().run_code(code).results[0].chart.elements
    assert [(item.label, item.group, item.value) for item in bar.elements] == [("a", "sold", 3), ("b", "sold", 4)]
    assert [(item.label, round(item.angle)) for item in pie.elements] == [("c", 90), ("d", 270)]
    assert vars(box.elements[0]) == {
        "label": "e",
        "min": 1,
        "first_quartile": 2,
        "median": 3,
        "third_quartile": 4,
        "max": 4,
        "outliers": [50],
    }
    assert (dots.type, dots.y_scale, dots.elements[0].points) == ("scatter", "log", [(1, 3), (2, 4)])
    assert (days.x_scale, days.elements[0].points[0]) == ("datetime", ("2020-01-01T00:00:00", 1))


@once
def test_javascript_typescript_and_bash_keep_their_state(create):
    box = create()
    assert text(box, "import { join as j } from 'path'; let a = await Promise.resolve(2); a", language="js") == "2"
    assert text(box, "let a = 3; j('x', `${a}`)", language="js") == "x/3"
    assert box.run_code("null.a", language="js").error.name == "TypeError"
    assert text(box, "const n: number = 4; n", language="ts") == "4"
    box.run_code("cd /tmp; a=5; f() { echo $a $PWD; }", language="bash")
    failed = box.run_code("f; echo e >&2; false", language="bash")
    assert (failed.logs.stdout, failed.logs.stderr, failed.error.value) == (["5 /tmp\n"], ["e\n"], "1")
    assert box.run_code("exit 3", language="bash").error and box.run_code("true", language="bash").error is None
    with pytest.raises(e2b.SandboxException, match="'java' is not supported"):
        box.run_code("1", language="java")


@once
@pytest.mark.parametrize(
    ("language", "start", "endless", "after"),
    [
        ("python", "a = 7", "while True: pass", "print(a)"),
        ("js", "var a = 7", "for (;;);", "console.log(a)"),
        ("js", "var a = 7", "await new Promise(() => {})", "console.log(a)"),
        ("bash", "a=7", "sleep 1000; sleep 1000", "echo $a"),
    ],
)
def test_a_client_that_gives_up_interrupts_its_cell(create, language, start, endless, after):
    box = create()
    box.run_code(start, language=language)
    with pytest.raises(e2b.TimeoutException):
        box.run_code(endless, language=language, timeout=2)
    assert "".join(box.run_code(after, language=language, timeout=60).logs.stdout) == "7\n"


@pytest.mark.slow
def test_contexts_are_apart_and_can_be_restarted_and_removed(create):
    box = create(network={"allow_public_traffic": False})
    context = box.create_code_context(cwd="/tmp", request_timeout=300)
    assert text(box, "import os; a = 1; os.getcwd()", context=context) == "/tmp"
    assert box.run_code("a").error.name == "NameError" and context.id in [one.id for one in box.list_code_contexts()]
    box.restart_code_context(context)
    assert box.run_code("a", context=context).error.name == "NameError"
    box.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        box.run_code("1", context=context)
