"""Whole evals, by Inspect's own command and with its mock model."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from client import eventually
from local_tasks import BUILD_POLICY, PROBE, start_in_foreground, write
from manual import blocks, run_example

pytest.importorskip("inspect_ai", reason="`scripts/test harness` installs Inspect")

from inspect_ai.log import read_eval_log

pytestmark = [pytest.mark.slow, pytest.mark.host, pytest.mark.timeout(1800)]

INSPECT = Path(sys.executable).with_name("inspect")
TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import ComposeConfig, SandboxEnvironmentSpec, sandbox

from berth.harness.inspect import BerthConfig


def reply(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm/model", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mockllm/model", "bash", {{"command": {command!r}}})
    output.usage = ModelUsage()
    return output


@scorer(metrics=[mean()])
def printed():
    async def score(state, target):
        found = state.output.completion.strip()
        elsewhere = await sandbox({service!r}).exec(["sh", "-c", {afterwards!r}])
        return Score(value=int(found == target.text), answer=found, explanation=elsewhere.stdout)

    return score


@task
def example():
    samples = [
        Sample(input="Go.", target={target!r}.format(n), files={{"given": f"{{n}}"}}, metadata={{"number": n}})
        for n in range({samples})
    ]
    model = get_model("mockllm/model", custom_outputs=reply)
    return Task(samples, solver=[use_tools(bash()), generate()], scorer=printed(), model=model, sandbox={sandbox})
"""
STACK = f"""
    x-berth: {{build_network_policy: {BUILD_POLICY}}}
    services:
      web:
        image: registry.internal/tools:1
        command: sh -c 'cat /proc/sys/kernel/random/uuid >/tmp/start; echo $WORD >/tmp/index.html; httpd -f -h /tmp'
        healthcheck: {{test: "wget -qO- http://127.0.0.1/", interval: 5m, start_period: 5m, start_interval: 1s}}
      agent: {{build: agent, command: sleep 1d, x-default: true}}
    networks:
      default: {{internal: true}}
    """


def configured(**fields):
    return f"SandboxEnvironmentSpec('berth', BerthConfig(**{fields | {'build_network_policy': BUILD_POLICY}}))"


def launch(folder, *flags, command, target="", sandbox="'berth'", samples=2, service=None, afterwards="true"):
    fields = {"command": command, "target": target, "sandbox": sandbox, "samples": samples}
    (folder / "task.py").write_text(TASK.format(**fields, service=service, afterwards=afterwards))
    arguments = [INSPECT, "eval", "task.py", "--display", "plain", "--log-dir", folder / "logs", *flags]
    return start_in_foreground(arguments, cwd=folder)


def evaluate(folder, *flags, **more):
    """The score of each sample, all of which have to be 1."""
    assert launch(folder, *flags, **more).wait() == 0
    log = read_eval_log(max(folder.glob("logs/*.eval"), key=lambda file: file.stat().st_mtime))
    assert log.status == "success", log.error
    scores = [sample.scores["printed"] for sample in log.samples]
    assert log.results.scores[0].metrics["mean"].value == 1, scores
    return scores


def test_an_eval_without_a_definition_runs_offline_in_base(server, tmp_path):
    command = f"cat given; whoami; {PROBE.format('site')} || echo offline"
    assert len(evaluate(tmp_path, command=command, target="{}user\noffline")) == 2


def test_a_dockerfile_is_built_once_and_again_only_if_its_context_changes(server, images, tmp_path):
    folder = tmp_path / "a tâsk"
    dockerfile = f"\ufeffFROM {images.image}\r\nWORKDIR /app\r\nCOPY word .\r\n"
    write(folder, {"Dockerfile": dockerfile.encode(), "word": "one", ".dockerignore": "*\n!word\n"})
    more = {
        "command": "cat word given; touch given.$$; ls given.* | wc -l",
        "sandbox": configured(dockerfile="Dockerfile"),
    }

    def builds():
        return len(server.api.get("/admin/api/v1/templates/inspect-a-t-sk/builds")["data"])

    for _ in range(2):
        evaluate(folder, "--epochs", "2", target="one{}1", **more)
        assert builds() == 1
    write(folder, {"word": "two"})
    evaluate(folder, target="two{}1", **more)
    assert builds() == 2


def test_an_image_gets_the_size_and_the_network_that_are_asked_for(server, images, tmp_path):
    policy = {"egress": {"default_action": "deny", "allow": [{"domain": "site.internal"}]}}
    command = f"nproc; pwd; {PROBE.format('site')} && ! {PROBE.format('registry')} 2>/dev/null && echo only"
    sandbox = configured(image=images.image, vcpu=2, network_policy=policy)
    evaluate(tmp_path, command=command, target="2\n/\nonly", sandbox=sandbox)


@pytest.mark.parametrize(("word", "target", "starts"), [("same", "same", 1), ("$SAMPLE_METADATA_NUMBER", "{}", 2)])
def test_samples_share_one_start_of_a_stack_unless_it_reads_their_metadata(server, tmp_path, word, target, starts):
    dockerfile = "FROM registry.internal/tools:1\nWORKDIR /app\n"
    write(tmp_path, {"compose.yaml": STACK.replace("$WORD", word), "agent/Dockerfile": dockerfile})
    command = "test -e /app/given && test ! -e used && touch used && wget -qO- http://web/"
    scores = evaluate(tmp_path, command=command, target=target, service="web", afterwards="cat /tmp/start")
    assert len({score.explanation for score in scores}) == starts


@pytest.mark.parametrize(("network", "action"), [({"network_mode": "none"}, "deny"), ({}, "allow")])
def test_a_stack_is_offline_unless_a_service_has_a_way_out(server, tmp_path, network, action):
    service = {"image": "registry.internal/tools:1", "command": "sleep 1d", "mem_limit": "128m"} | network
    document = {"services": {"default": service}, "x-berth": {"build_network_policy": BUILD_POLICY}}
    sandbox = f"SandboxEnvironmentSpec('berth', ComposeConfig.model_validate({document}))"
    more = {"command": "cat /sys/fs/cgroup/memory.max", "target": str(128 << 20), "sandbox": sandbox, "samples": 1}
    evaluate(tmp_path, "--no-sandbox-cleanup", **more)

    (kept,) = server.api.sandboxes()
    egress = server.api.get(f"{kept.path}/network-policy")["egress"]
    assert (egress["default_action"], egress.get("allow", [])) == (action, [])
    assert kept.info()["expires_action"] == "suspend"
    subprocess.run([INSPECT, "sandbox", "cleanup", "berth"], check=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_an_interrupted_eval_leaves_nothing(server, tmp_path, number):
    process = launch(tmp_path, command="sleep 600", samples=3)
    eventually(lambda: len(server.api.sandboxes("state=running")) == 3, 300)
    os.killpg(process.pid, number)
    process.wait(120)
    eventually(lambda: not server.api.sandboxes())


def test_the_guides_examples_run(server):
    configuration, rollouts = blocks("docs/evaluations.md", "python")
    run_example(server, "-c", configuration)
    seeds = [line for line in run_example(server, "-c", rollouts).splitlines() if line.startswith("prepared")]
    assert seeds == [f"prepared{seed}" for seed in (0, 0, 1, 1, 2, 2)]
