"""Metrics, logs and traces, as Prometheus's own tool and OpenTelemetry's own schema read them."""

import base64
import http.server
import json
import re
import signal
import subprocess
import threading

import pytest
from client import WAIT, Sandbox, eventually
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from server import ROOT, run_cli

ALERTS = ROOT / "deploy/prometheus/alerts.yaml"


def scrape(api):
    lines = api.request("GET", "/metrics").body.decode().splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))}


@pytest.mark.host
def test_the_metrics_count_what_happened_and_fit_the_alerts_and_the_dashboard(own_server, promtool, scratch):
    api = own_server().start().api
    first = api.create(name="a-tenants-name")
    api.set_pool(1)
    eventually(lambda: api.pools()[0]["ready_slots"] == 1)
    api.create()
    api.create(snapshot=first.snapshot())
    assert first.exec("getent hosts a-guests-name.test").code != 0
    first.do("suspend")
    assert first.attempt("pause")["state"] == "failed"
    for number in range(20):
        api.request("GET", f"/no/such/{number}")
    expected = {
        **{f'berth_create_duration_seconds_count{{path="{path}"}}': 1 for path in ("pool", "template", "snapshot")},
        'berth_create_phase_duration_seconds_count{path="template",phase="restore"}': 1,
        'berth_create_phase_duration_seconds_count{path="pool",phase="assign"}': 1,
        'berth_pool_requests_total{result="hit"}': 1,
        'berth_operations_total{action="create",outcome="succeeded"}': 3,
        'berth_operations_total{action="pause",outcome="refused"}': 1,
        'berth_snapshots_total{type="full"}': 2,
        'berth_sandboxes{state="running"}': 2,
        'berth_sandboxes{state="suspended"}': 1,
        'berth_nodes{state="ready"}': 1,
        'berth_http_requests_total{route="none",status="4xx"}': 20,
        'berth_http_requests_total{route="POST /v1/sandboxes",status="2xx"}': 3,
    }
    found = scrape(api)
    assert {name: found.get(name) for name in expected} == expected
    assert eventually(lambda: scrape(api)['berth_egress_decisions_total{decision="denied"}'])
    assert 1 << 30 < found["berth_memory_committed_bytes"] < found["berth_memory_capacity_bytes"]

    text = api.request("GET", "/metrics").body.decode()
    assert not re.search("a-tenants|a-guests|sbx_|no/such", text)
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
    dashboard = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
    queries = [
        target["expr"].replace("$__rate_interval", "1m") for one in dashboard["panels"] for target in one["targets"]
    ]
    rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(queries)]
    (scratch / "panels.json").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    subprocess.run([promtool, "check", "rules", "--lint-fatal", ALERTS, scratch / "panels.json"], check=True)
    used = set(re.findall(r"berth_\w+", " ".join(queries) + ALERTS.read_text()))
    assert used <= {name.split("{")[0] for name in found}
    manual = (ROOT / "docs/observability.md").read_text()
    assert [name for name in re.findall(r"# TYPE (\w+)", text) if f"`{name}`" not in manual] == []


def test_the_metrics_need_a_key_of_the_operators_organization(api, tenant):
    def status(key):
        return api.request("GET", "/metrics", headers={"Authorization": key and f"Bearer {key}"}).status

    def own(scope):
        return api.call(
            "POST", "/admin/api/v1/orgs/default/api-keys", {"name": "p", "role": "read_only", "scope": scope}
        )

    keys = (None, tenant().admin.key, own("/team")["secret"], own("/")["secret"])
    assert [status(key) for key in keys] == [401, 403, 403, 200]


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        def with_plain_ids(members):
            """OTLP has hex where protobuf's own JSON has base64."""
            ids = {name: members[name] for name in ("traceId", "spanId", "parentSpanId") if name in members}
            return members | {name: base64.b64encode(bytes.fromhex(id)).decode() for name, id in ids.items()}

        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])), object_hook=with_plain_ids)
        if (self.path, self.headers["X-Key"], self.headers["Content-Type"]) == (
            "/v1/traces",
            "a b=",
            "application/json",
        ):
            self.server.spans += ParseDict(body, ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans
        self.send_response(self.server.status)
        self.end_headers()


@pytest.mark.smoke
def test_a_request_can_be_followed_through_the_log_and_into_its_trace(own_server):
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector:
        collector.spans, collector.status = [], 200
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{collector.server_port}/"
        server = own_server("--otlp-endpoint", url, "--log-format", "json", "--log-level", "debug")
        server.variables = {"OTEL_EXPORTER_OTLP_HEADERS": "X-Key=a%20b="}
        api, trace, parent = server.start().api, "12" * 16, "34" * 8
        headers = WAIT | {"X-Request-Id": "mine-1", "traceparent": f"00-{trace}-{parent}-01"}
        sandbox = Sandbox(api, api.call("POST", "/v1/sandboxes", {}, headers)["sandbox_id"])
        *phases, root = eventually(lambda: list(collector.spans))
        assert (root.name, root.trace_id.hex(), root.parent_span_id.hex()) == ("create", trace, parent)
        assert [span.name for span in phases] == ["queue", "restore", "commit", "network"]
        assert {span.parent_span_id for span in phases} == {root.span_id}
        times = [time for span in phases for time in (span.start_time_unix_nano, span.end_time_unix_nano)]
        times = [root.start_time_unix_nano, *times, root.end_time_unix_nano]
        assert times == sorted(times)
        assert {pair.key: pair.value.string_value for pair in root.attributes}["berth.sandbox_id"] == sandbox.id

        collector.status = 503
        sandbox.do("pause")
        eventually(lambda: scrape(api)["berth_traces_dropped_total"] == 1)
        collector.status = 200
        api.call("POST", f"{sandbox.path}:rollback", {"snapshot_name": '"}\\ %v'}, WAIT | {"traceparent": "00-x"})
        assert server.end(signal.SIGTERM) == 0
        assert (collector.spans[-1].name, collector.spans[-1].status.code) == ("rollback", 2)
        collector.shutdown()

    entries = [json.loads(line) for line in server.log.read_text().splitlines()]
    mine = {entry["message"]: entry for entry in entries if entry.get("request_id") == "mine-1"}
    assert mine["request"].items() >= {"level": "debug", "route": "POST /v1/sandboxes", "status": 202}.items()
    assert mine["create succeeded"].items() >= {"sandbox_id": sandbox.id, "trace_id": trace}.items()
    assert any(entry["level"] == "warning" and '"}\\' in entry["message"] for entry in entries)
    assert api.key not in server.log.read_text()
    refused = run_cli("serve", "--otlp-endpoint", url, env={"OTEL_EXPORTER_OTLP_HEADERS": "a=hidden%0Ab"})
    assert b"OTEL_EXPORTER_OTLP_HEADERS must be" in refused.stderr and b"hidden" not in refused.stderr
