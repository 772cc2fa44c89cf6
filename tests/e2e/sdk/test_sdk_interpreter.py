import base64
import struct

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


def size_of(result):
    png = base64.b64decode(result.png, validate=True)
    assert png.startswith(b"\x89PNG\r\n\x1a\n")
    return struct.unpack(">II", png[16:24])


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
    with pytest.raises(e2b.SandboxException, match="'cobol' is not supported"):
        box.run_code("1", language="cobol")


@once
def test_a_javascript_cell_imports_as_a_module_does(create):
    box = create()
    code = """
        console.log(typeof readFileSync); import { readFileSync } from 'fs'
        import os, {
            EOL as end, // a comment
        } from "node:os"
        export const same = os.EOL === end
        ;`${same} ${(await import('path')).sep}
import x from 'y'`"""
    done = box.run_code(code, language="js")
    assert (done.logs.stdout, done.text) == (["function\n"], "true /\nimport x from 'y'")
    assert text(box, "const os = require('os'); typeof readFileSync", language="js") == "function"
    assert "named 'nope'" in box.run_code("import { nope } from 'fs'", language="js").error.value
    assert box.run_code("import fs from 'fs'\nlet = = 1", language="js").error.value == "Unexpected token (2:6)"
    late = "import late from 'late'; import data from './data.json' with { type: 'json' }; late + data.n"
    assert box.run_code(late, language="js").error.value == "Cannot find module 'late'"
    box.files.write("node_modules/late/package.json", '{"type": "module", "exports": {"import": "./main.js"}}')
    box.files.write("node_modules/late/main.js", "export default 40")
    box.files.write("data.json", '{"n": 2}')
    assert text(box, late, language="js") == "42"


@once
def test_an_image_that_a_cell_saves_or_shows_is_a_result(create):
    box = create()
    done = box.run_code("from PIL import Image; i = Image.new('RGB', (3, 2)); i.save('a.png'); print('saved')")
    assert ([size_of(one) for one in done.results], done.logs.stdout) == ([(3, 2)], ["saved\n"])
    assert box.files.read("a.png", format="bytes").startswith(b"\x89PNG")
    done = box.run_code("import io; i.show(); i.save(io.BytesIO(), 'PNG'); Image.new('CMYK', (4096, 4)).save('b.tif')")
    assert [size_of(one) for one in done.results] == [(3, 2), (2048, 2)]
    done = box.run_code("for n in range(22): i.save(f'{n}.png')")
    assert len(done.results) == 20 and "first 20" in "".join(done.logs.stderr) and box.files.exists("21.png")
    assert box.run_code("import matplotlib.pyplot as p; p.imsave('c.png', [[0]])").results == []


@once
@pytest.mark.parametrize(
    ("language", "start", "endless", "after"),
    [
        ("python", "a = 7", "while True: pass", "print(a)"),
        ("js", "var a = 7", "for (;;);", "console.log(a)"),
        ("js", "var a = 7", "await new Promise(() => {})", "console.log(a)"),
        ("bash", "a=7", "sleep 1000; sleep 1000", "echo $a"),
        pytest.param("r", "a <- 7", "repeat {}", "writeLines(format(a))", marks=pytest.mark.slow),
        pytest.param("java", "int a = 7;", "while (true) {} a = 8;", "System.out.println(a)", marks=pytest.mark.slow),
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


@once
@pytest.mark.slow
def test_r_cells(create):
    box = create(envs={"WHO": "é"})
    assert box.commands.run("ps -eo comm").stdout.split().count("R") == 0
    done = box.run_code('print("Hello")\r\nx <- 20; message("note"); x + 1', language="r")
    assert (done.logs.stdout, done.logs.stderr, done.text) == (['[1] "Hello"\n'], ["note\n"], "[1] 21")
    assert text(box, 'paste(x, Sys.getenv("WHO"), Sys.getenv("N"))', language="R", envs={"N": "1"}) == '[1] "20 é 1"'
    assert text(box, 'closeAllConnections(); Sys.getenv("N")', language="r") == '[1] ""'
    [frame] = box.run_code('data.frame(a = c(1.5, NA), b = c("x", "y"))', language="r").results
    assert frame.data == {"a": [1.5, None], "b": ["x", "y"]} and "<table" in frame.html
    plots = "plot(1:3); lines(1:3); library(ggplot2); ggplot(dplyr::filter(cars, speed > 9), aes(speed)) + geom_bar()"
    assert [size_of(one) for one in box.run_code(plots, language="r").results] == [(840, 600)] * 2
    error = box.run_code('f <- function() stop("no luck"); f()', language="r").error
    assert (error.name, error.value) == ("simpleError", "no luck") and error.traceback.startswith("f()\n")
    assert "unexpected" in box.run_code("1 +* 2", language="r").error.value

    box.run_code("runif(1)", language="r")
    [child] = box.fork(timeout=300)
    assert text(child, "x", language="r") == "[1] 20"
    assert text(child, "runif(2)", language="r") != text(box, "runif(2)", language="r")
    context = box.create_code_context(language="r", cwd="/tmp", request_timeout=300)
    assert text(box, 'paste(getwd(), exists("x"))', context=context) == '[1] "/tmp FALSE"'
    assert box.run_code("quit()", context=context).error.name == "Exit" and text(box, "1", context=context) == "[1] 1"


@once
@pytest.mark.slow
def test_java_cells(create):
    box = create(envs={"WHO": "é"}, timeout=1200)
    assert box.commands.run("ps -eo comm").stdout.split().count("java") == 0
    assert box.run_code('System.out.println("Hello, é")', language="java").logs.stdout == ["Hello, é\n"]
    code = "int x = 20;\r\nrecord Pair(int a, int b) {}\nint next(int n) { return n + 1; }\nnew Pair(x, next(x))"
    assert text(box, code, language="java") == "Pair[a=20, b=21]"
    variables = 'System.getenv("WHO") + "\\n" + System.getenv("N")'
    assert text(box, variables, language="java", envs={"N": "1"}) == "é\n1"
    assert text(box, variables, language="java") == "é\nnull"
    error = box.run_code("x / 0", language="java").error
    assert (error.name, error.value) == ("java.lang.ArithmeticException", "/ by zero")
    error = box.run_code('int y = "a"; x = 0;', language="java").error
    assert error.name == "CompilationError" and "incompatible types" in error.value

    draw = 'x + " " + Math.random() + " " + ThreadLocalRandom.current().nextLong()'
    text(box, draw, language="java")
    [child] = box.fork(timeout=300)
    own, forked = (text(one, draw, language="java").split() for one in (box, child))
    assert own[0] == forked[0] == "20" and len({*own[1:], *forked[1:]}) == 4


@once
@pytest.mark.slow
def test_the_libraries_for_data(create):
    box = create(timeout=1200)
    code = """
import pandas as pd
pd.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]}).to_excel("a.xlsx", index=False)
frame = pd.read_excel("a.xlsx"); frame"""
    assert box.run_code(code).results[0].data == {"x": [1, 2, 3], "y": [2, 4, 6]}
    answers = {
        "frame.to_markdown(index=False).split()[1]": "x",
        "pd.read_html(frame.to_html(), flavor='bs4')[0].y.sum()": "12",
        "from sklearn import linear_model as m; round(m.LinearRegression().fit(frame[['x']], frame.y).coef_[0])": "2",
        "import bs4; bs4.BeautifulSoup('<p>a<b>c', 'lxml').b.text": "c",
        "import docx; d = docx.Document(); d.add_paragraph('é'); d.save('a.docx'); "
        "docx.Document('a.docx').paragraphs[0].text": "é",
    }
    assert {code: text(box, code) for code in answers} == answers
    assert "sqrt{2}" in box.run_code("import sympy; sympy.sqrt(8)").results[0].latex
    [bars] = box.run_code("import seaborn; seaborn.barplot(frame, x='x', y='y').figure.savefig('a.png')").results
    assert size_of(bars) and [bar.value for bar in bars.chart.elements] == [2, 4, 6]
    for code, kind in {"px.bar(frame, x='x', y='y')": "bar", "px.imshow(frame.corr()).show()": "heatmap"}.items():
        [figure] = box.run_code(f"import plotly.express as px; {code}").results
        assert figure.extra["application/vnd.plotly.v1+json"]["data"][0]["type"] == kind
        assert "Plotly.newPlot" in figure.html and len(figure.html) < 100_000


@once
@pytest.mark.slow
def test_cells_import_what_npm_installs(create):
    box = create(timeout=1200)
    for name, option in {"near": "", "far": "--global"}.items():
        box.files.write(f"/tmp/{name}/package.json", f'{{"name": "{name}", "version": "1.0.0", "main": "main.js"}}')
        box.files.write(f"/tmp/{name}/main.js", f"exports.{name} = '{name}'")
        assert box.run_code(f"require('{name}')", language="js").error
        install = f"npm install --offline --no-audit --install-links {option} /tmp/{name}"
        assert box.run_code(install, language="bash").error is None
    assert text(box, "import { near } from 'near'; near + require('far').far", language="js") == "nearfar"
    assert box.run_code("  import { far } from 'far'; import { PathLike } from 'fs'", language="ts").error is None
    assert text(box, "const place: PathLike = far; place", language="ts") == "far"
    assert box.run_code("let a: = 1", language="ts").error.name == "SyntaxError"
