"""Kernels that hand each cell to a child: Bash, Node.js, R or Java.

The child reads requests from one pipe. On another it answers each with a line of JSON, which may have `displays`, and
a `result` or an `error`.
"""

import base64
import codecs
import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from ipykernel.kernelbase import Kernel
from surroundings import Surroundings

Changes = dict[str, str | None]
PATIENT_INTERRUPTS = 3
LINE_SECONDS = 0.2
HERE = Path(__file__).parent


class Child:
    def __init__(self, argv: list[str], variables: dict[str, str]) -> None:
        (requests, own_requests), (own_answers, answers) = os.pipe(), os.pipe()
        self.process = subprocess.Popen(
            [*argv, str(requests), str(answers)],
            executable=shutil.which(argv[0]),
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=(requests, answers),
        )
        os.close(requests)
        os.close(answers)
        self.requests, self.answers = os.fdopen(own_requests, "wb"), os.fdopen(own_answers, "rb")
        self.names: dict[Any, str] = {self.process.stdout: "stdout", self.process.stderr: "stderr"}
        self.decoders = {pipe: codecs.getincrementaldecoder("utf-8")("replace") for pipe in self.names}


class ChildKernel(Kernel):
    implementation, implementation_version, banner = "berth", "1", ""
    argv: tuple[str, ...] = ()

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.child: Child | None = None
        self.interrupts = 0

    def request_for(self, code: str, changes: Changes, reseed: bool) -> str:
        raise NotImplementedError

    def pre_handler_hook(self) -> None:
        self.interrupts = 0
        self.saved_sigint_handler = signal.signal(signal.SIGINT, self.note_interrupt)

    def note_interrupt(self, *_: object) -> None:
        """The child has had the signal too. One that goes on regardless is killed."""
        self.interrupts += 1
        if self.child and self.interrupts > PATIENT_INTERRUPTS:
            self.child.process.kill()

    def pass_output(self, child: Child, pipe: Any) -> None:
        # This is all that a pipe holds.
        data = more = os.read(pipe.fileno(), 1 << 20)
        # R and Java write a line in pieces, and a client takes each message for a line.
        deadline = time.monotonic() + LINE_SECONDS
        while more and not more.endswith(b"\n") and len(data) < 1 << 20 and (left := deadline - time.monotonic()) > 0:
            if pipe not in select.select([pipe, child.answers], [], [], left)[0]:
                break
            more = os.read(pipe.fileno(), 1 << 20)
            data += more
        if text := child.decoders[pipe].decode(data):
            self.send_response(self.iopub_socket, "stream", {"name": child.names[pipe], "text": text})
        if not more:
            del child.names[pipe]

    def converse(self, child: Child, request: str) -> dict[str, Any]:
        child.requests.write(request.encode(errors="replace"))
        child.requests.flush()
        while True:
            ended = child.process.poll() is not None
            ready = select.select([*child.names, child.answers], [], [], 0 if ended else 1)[0]
            for pipe in ready:
                if pipe is not child.answers:
                    self.pass_output(child, pipe)
            if child.answers in ready and (line := child.answers.readline()):
                return dict(json.loads(line.decode(errors="replace")))
            if ended or child.answers in ready:
                status = child.process.wait()
                return {"error": ["Exit", f"the interpreter ended with status {status}, and starts afresh", ""]}

    def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> dict[str, Any]:
        request = self.get_parent("shell")
        if self.child is None or self.child.process.poll() is not None:
            # Some variables, such as R_LIBS and JAVA_TOOL_OPTIONS, are read only at the start.
            variables = request["content"].get("variables", {}).get("sandbox", {})
            self.child, self.surroundings = Child(list(self.argv), variables), Surroundings()
        changes = self.surroundings.changes(request)
        answer = self.converse(self.child, self.request_for(code, changes, self.surroundings.is_new_sandbox()))
        count = {"execution_count": self.execution_count}
        for data in answer.get("displays", []):
            self.send_response(self.iopub_socket, "display_data", {"data": data, "metadata": {}})
        if "error" in answer:
            name, value, traceback = answer["error"]
            error = {"ename": name, "evalue": value, "traceback": [traceback]}
            self.send_response(self.iopub_socket, "error", error)
            return {"status": "error"} | count | error
        if "result" in answer and not silent:
            self.send_response(self.iopub_socket, "execute_result", {"data": answer["result"], "metadata": {}} | count)
        return {"status": "ok", "payload": [], "user_expressions": {}} | count


BASH = r"""
exec 250<&$1 251>&$2
set --
shopt -s expand_aliases
while trap '' INT && IFS= read -r -d '' -u 250 berth_cell; do
    trap 'return 130 2>/dev/null' INT
    source /dev/fd/252 252<<<"$berth_cell" 250<&- 251>&-
    berth_status=$?
    if ((berth_status == 0)); then echo '{}'; else echo "{\"error\": [\"Exit\", \"$berth_status\", \"\"]}"; fi >&251
done
"""


class BashKernel(ChildKernel):
    argv = ("bash", "--norc", "-c", BASH, "bash")

    def request_for(self, code: str, changes: Changes, reseed: bool) -> str:
        steps = ["RANDOM=$SRANDOM"] if reseed else []
        for name, value in changes.items():
            if re.fullmatch(r"[A-Za-z_]\w*", name):
                steps.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
        return "".join(f"{step}; " for step in steps) + code.replace("\0", "") + "\0"


class JavaScriptKernel(ChildKernel):
    argv = ("node", str(HERE / "repl.js"))
    is_typed = False

    def request_for(self, code: str, changes: Changes, reseed: bool) -> str:
        return json.dumps({"code": code, "changes": changes, "reseed": reseed, "typed": self.is_typed}) + "\n"


class TypeScriptKernel(JavaScriptKernel):
    is_typed = True


class RKernel(ChildKernel):
    argv = ("Rscript", str(HERE / "repl.R"))

    def request_for(self, code: str, changes: Changes, reseed: bool) -> str:
        code = re.sub("\r\n?", "\n", code.removeprefix("\ufeff"))
        return json.dumps({"code": code, "changes": changes, "reseed": reseed}) + "\n"


class JavaKernel(ChildKernel):
    argv = (
        "java",
        "-XX:MaxRAMPercentage=50",
        *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("lang", "util", "util.concurrent")),
        str(HERE / "Cells.java"),
    )

    def request_for(self, code: str, changes: Changes, reseed: bool) -> str:
        words = [str(reseed), code.removeprefix("\ufeff")]
        words += [name if value is None else f"{name}={value}" for name, value in changes.items()]
        return " ".join(base64.b64encode(word.encode(errors="replace")).decode() for word in words) + "\n"


KERNELS = {
    "bash": BashKernel,
    "javascript": JavaScriptKernel,
    "typescript": TypeScriptKernel,
    "r": RKernel,
    "java": JavaKernel,
}
