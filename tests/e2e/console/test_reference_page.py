"""The console's API reference."""

import json
import os
import re
import subprocess
import tarfile

import jsonschema
import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]

EXAMPLES = """async all => {
    for (const one of all) await new Promise(done => { one.addEventListener("toggle", done); one.open = true })
    return Object.fromEntries(all.map(one => [one.dataset.operation, one.querySelector(".copyable pre").textContent]))
}"""


def open_reference(console, key):
    console.sign_in(key)
    console.open("API reference")
    console.see("Authorization: Bearer KEY")


def test_a_search_by_words_puts_the_plain_operation_first(console, api):
    page = console.page
    open_reference(console, api.key)
    console.look("reference")
    for words, first in (
        ("delete a volume", "DELETE /v1/volumes/{volume_id}"),
        ("Sandboxes list", "GET /v1/sandboxes"),
        ("run command", "POST /v1/sandboxes/{sandbox_id}/exec"),
        ("fork", "POST /v1/sandboxes/{sandbox_id}:fork"),
        ("GET /v1/me", "GET /v1/me"),
        ("create sandbox", "POST /v1/sandboxes"),
    ):
        page.get_by_label("Search").fill(words)
        expect(page.locator("summary").first).to_contain_text(re.compile(f"^{re.escape(first)} "))
    page.reload()
    page.locator("summary").first.click()
    expect(page.get_by_label("Example")).to_contain_text('-X POST "$BERTH_URL/v1/sandboxes"')
    expect(page.get_by_label("Reply 202")).to_contain_text("sandbox_id: string")
    console.look("reference-search")
    page.get_by_label("Search").fill("create unicorn")
    console.see("No route matches")


def test_every_operation_has_an_example_whose_body_fits_its_schema(console, api):
    open_reference(console, api.key)
    examples = console.page.locator(".routes details").evaluate_all(EXAMPLES)
    spec = api.get("/openapi.json")
    for path, item in spec["paths"].items():
        for operation in (
            one for method, one in item.items() if method != "servers" and not path.startswith("/console")
        ):
            example = examples.pop(operation["operationId"])
            assert example.startswith("curl ") and ("Authorization" in example) == bool(operation["security"])
            if content := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                body = json.loads(re.search(r"(?s)--json '(.*)'$", example)[1])
                jsonschema.validate(body, content["schema"] | {"components": spec["components"]})
    assert examples == {}


def test_the_examples_run_as_they_are(console, api, tenant, scratch):
    acme = tenant(secret_paths=["aws_secrets_manager:arn:aws:secretsmanager:*"])
    open_reference(console, api.key)
    examples = console.page.locator(".routes details").evaluate_all(EXAMPLES)
    variables = {"PATH": os.environ["PATH"], "PORT": "8000", "NAME": "app", "ORG": "acme"}
    variables |= {"BERTH_URL": api.url, "BERTH_TOKEN": acme.admin.key}

    def shell(script, **more):
        done = subprocess.run(
            ["bash", "-c", script], env=variables, cwd=scratch, capture_output=True, text=True, **more
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(*operations):
        """Gives the last reply."""
        for operation in operations:
            text, status = shell(examples[operation] + " -w '\\n%{http_code}'").rsplit("\n", 1)
            assert status.startswith("2"), (operation, text)
            reply = json.loads(text) if text.startswith("{") else {"text": text}
            assert reply.get("operation", reply).get("state") != "failed", (operation, text)
        return reply

    start = console.page.get_by_label("How to authenticate").text_content()
    assert json.loads(shell(start, input=f"{api.key}\n"))["org"]["name"] == "default"

    variables["SANDBOX_ID"] = run("createSandbox")["sandbox_id"]
    assert run("getSandbox", "updateSandbox", "setSandboxTimeout", "execCommand")["stdout_base64"] == "aGVsbG8K"
    run("enableFileChanges", "writeFile", "writeFiles", "statFile", "readFile", "listFiles", "listModifiedFiles")
    assert run("uploadFile", "downloadFile") == {"text": "hello"}
    run("renameFile", "makeDirectory", "downloadArchive", "uploadArchive", "removeFile", "createUpload")
    assert tarfile.is_tarfile(scratch / "project.tar")
    run("createTerminalSession", "createFileWatchSession", "createPortSession", "createProtocolSession")
    for attach in ("streamSessionEvents", "attachSession"):
        session = run("createCommand")
        variables |= {"SESSION_ID": session["id"], "SESSION_TOKEN": session["attach"]["token"]}
        assert "aGVsbG8K" in shell(examples[attach], errors="replace")
    variables["SNAPSHOT_ID"] = run("openPort", "closePort", "createSnapshot")["snapshot_id"]
    run("labelSnapshot", "rollbackSandbox", "forkSandbox", "suspendSandboxes")
    assert len(run("deleteSandboxes")["operations"]) == 2

    variables["VOLUME_ID"] = run("createVolume")["volume_id"]
    variables["SECRET_ID"] = run("growVolume", "cloneVolume", "createCredentialReference", "createSecret")["id"]
    assert run("rotateSecret", "putEgressProfile", "deleteEgressProfile", "checkNetworkPolicy")["allowed"]
    assert run("createTemplate", "updateTemplateSettings", "buildTemplate")["template_name"] == "app"
    variables["JOB_ID"] = acme.admin.get("/admin/api/v1/builds")["data"][0]["job_id"]
    assert run("getBuild")["state"] == "succeeded"
    variables["RELEASE_ID"] = run("getTemplate")["variants"][0]["id"]
    variables["POOL_ID"] = run("tagTemplateRelease", "createApiKey", "putWarmPool")["id"]
    run("updateWarmPool", "putWarmPoolPolicy", "disableWarmPool")
    variables["BERTH_TOKEN"] = api.key
    assert run("updateOrg")["quota"]["sandboxes"] == 50
