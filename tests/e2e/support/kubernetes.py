"""A real kube-apiserver with its etcd, and Helm. Make and use it in a network namespace of its own."""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest
from client import eventually


class Kubernetes:
    def __init__(self, directory, cleanup, address="127.0.0.1"):
        if "TEST_KUBERNETES" not in os.environ:
            pytest.skip("it needs Kubernetes and Helm, which scripts/test installs if it finds micromamba")
        self.directory, self.cleanup, self.programs = directory, cleanup, Path(os.environ["TEST_KUBERNETES"])
        self.config = directory / "kubeconfig"
        self.environment = {"HOME": str(directory), "KUBECONFIG": str(self.config), "PATH": os.environ["PATH"]}
        token, key = secrets.token_hex(16), directory / "accounts.key"
        (directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        server = {"server": f"https://{address}:6443", "certificate-authority": str(directory / "tls/apiserver.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.config.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "test"} | config))
        self.config.chmod(0o600)
        self.start("etcd", f"--data-dir={directory}/etcd", "--unsafe-no-fsync")
        self.start(
            "kube-apiserver",
            *(
                "--etcd-servers=http://127.0.0.1:2379",
                f"--cert-dir={directory}/tls",
                f"--token-auth-file={directory}/tokens",
            ),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/24"),
            *(f"--advertise-address={address}", "--endpoint-reconciler-type=none", "--allow-privileged"),
        )
        eventually(lambda: self.attempt("kubectl", "get", "namespace", "default").returncode == 0, 300)

    def start(self, program, *arguments):
        with (self.directory / f"{program}.log").open("a") as log:
            process = subprocess.Popen(
                [self.programs / program, *arguments], env=self.environment, stdout=log, stderr=log
            )
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)

    def attempt(self, program, *arguments, **more):
        command = [self.programs / program, *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=300, **more)

    def run(self, program, *arguments, **more):
        done = self.attempt(program, *arguments, **more)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def get(self, what):
        return json.loads(self.run("kubectl", "get", what, "-o", "json"))
