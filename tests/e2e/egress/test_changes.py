"""Properties 46 to 49, and the rest of what happens over time: new policies, restarts, floods, rotation and expiry."""

import os
import signal
import threading
import time

import pytest
from client import eventually
from internet import A, B, response
from lab import PRIVATE
from test_requests import raw

from guest import MOCK_ROOT, Guest, audit, binding, policy, to
from server import BLOAT, SANITIZED, kill_and_wait, process_status

URL = "https://a.test"
BANNER = b"SSH-2.0-mock\r\n"

POLL = """
    import time
    def poll():
        for number in range(3000):
            fetch(f'http://a.test/{number}', to=%r)
            time.sleep(0.02)
    threading.Thread(target=poll).start()
"""


@pytest.mark.smoke
def test_46_a_tightened_policy_closes_its_flows_before_it_is_reported_applied(launch, internet):
    internet.routes["/stream"] = lambda request: (
        piece or request.reader.read(1) for piece in [raw("HTTP/1.1 200 OK", body=b"x"), None]
    )
    kept = [to("b.test", 22, protocol="tcp"), "b.test"]
    guest = launch(
        policy=policy(
            "a.test",
            "pinned.test",
            to("*.a.test", 22, protocol="tcp"),
            to(A, 7),
            *kept,
            exempt=["pinned.test", "b.test"],
        )
    )
    guest(f"""
        streams = [connect({URL!r})]
        streams += [connect(url, trust={MOCK_ROOT!r}) for url in ('https://pinned.test', 'https://b.test')]
        for stream in streams:
            stream.sendall(request({URL!r} + '/stream')), stream.recv(999)
        idle, http2 = connect({URL!r}), Http2({URL!r})
        ssh, unaffected = connect('http://ssh.a.test:22'), connect('http://b.test:22')
        ask(idle, request({URL!r})), http2.ask('a.test'), ssh.recv(99), unaffected.recv(99)
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.settimeout(20), datagrams.connect(({A!r}, 7)), datagrams.send(b'before'), datagrams.recv(9)
    """)
    internet.take()
    guest.set_policy(policy(*kept))
    # The last of them was relayed unread, and would now be inspected.
    assert [guest(f"read_all({name})")[0] for name in ("streams[0]", "streams[1]", "streams[2]", "ssh")] == [b""] * 4
    assert guest(f"ask(idle, request({URL!r}))").status == guest("http2.ask('a.test')").status == 403
    assert "Refused" in guest("datagrams.send(b'after'); outcome(lambda: datagrams.recv(9))").error
    assert guest("unaffected.sendall(b'still'); unaffected.recv(9)") == b"still"
    guest.set_policy(policy(to("*.a.test", 22, protocol="tcp")))
    assert guest.probe.talk(f"http://{A}:22", b"unbound") == b"", "its binding was purged"
    assert (internet.take(), internet.datagrams, internet.raw) == ([], [b"before"], [b"still"])


@pytest.mark.parametrize("change", ["denied", "unbound"])
def test_47_a_policy_that_changes_during_the_dial_is_checked_again(launch, store, internet, change):
    store()
    dialling, proceed = threading.Event(), threading.Event()
    internet.before_handshake = lambda name: dialling.set() or proceed.wait(60)
    guest = launch(policy=policy("a.test", rules=[binding("token")]))
    guest(f"c = connect({URL!r}); c.sendall(request({URL!r}))")
    assert dialling.wait(60)
    guest.set_policy(policy() if change == "denied" else policy("a.test"))
    proceed.set()
    assert guest("read_reply(c)").status == (403 if change == "denied" else 200)
    assert [request.all("authorization") for request in internet.take()] == ([] if change == "denied" else [[]])


def test_48_nothing_leaves_without_a_gateway_or_under_the_policy_of_a_snapshot(server, api, launch, internet):
    def stays_silent():
        time.sleep(0.5)
        internet.take()
        time.sleep(1.5)
        return internet.take() == []

    server.expects_dead_gateways = True
    guest = launch("a.test")
    guest(POLL % A)
    eventually(internet.take)
    server.end(signal.SIGKILL)
    assert not stays_silent(), "a gateway outlives the server"
    kill_and_wait(*server.gateways().values())
    assert stays_silent()
    server.start()
    eventually(internet.take)

    (stuck,) = server.gateways().values()
    os.kill(stuck, signal.SIGSTOP)
    guest.set_policy(policy())
    assert stuck not in server.gateways().values(), "one that cannot take the new policy is ended"
    assert stays_silent()
    guest.set_policy(policy("a.test"))
    eventually(internet.take)

    snapshot = guest.snapshot()
    guest.do("suspend")
    guest.set_policy(policy())
    internet.take()
    guest.do("wake")
    guest.audit(1, kind="egress_denied", since=guest.info()["updated_at"])
    guest.do("rollback", snapshot_name=snapshot, auto_restart=True)
    copy = Guest(api, api.create(snapshot=snapshot).id)
    copy.audit(1, kind="egress_denied")
    assert internet.take() == []
    api.call("DELETE", f"/v1/snapshots/{snapshot}")
    guest.set_policy(policy("a.test"))
    eventually(internet.take)


@pytest.mark.slow
def test_49_floods_slow_heads_and_resets_meet_limits_and_spare_the_neighbour(server, launch, internet):
    guest, neighbour = launch("a.test"), launch("a.test")
    guest(f"""
        slow = [connect(url) for url in ('http://a.test', {URL!r}, 'http://a.test:443')]
        [c.sendall(b'\\x16\\3' if c is slow[2] else b'GET / HTTP/1.1\\r\\nHo') for c in slow]
    """)
    ended = guest(f"""
        c = Http2({URL!r})
        flood = b''.join(c.head('a.test', '/reset') + c.frame(3, 0, b'\\0\\0\\0\\x08') for _ in range(1500))
        outcome(lambda: c.socket.sendall(flood))
        read_all(c.socket)[1]
    """)
    assert ended != "TimeoutError"
    assert guest.status(URL, headers={"X": "x" * 70000}) == 431
    # Each sends a request, or else a slow guest's first would time out before its last was open.
    guest(f"""
        many, message = [], request('http://{A}')
        for _ in range(1100):
            outcome(lambda: many.append(connect('http://{A}')) or many[-1].sendall(message))
        0
    """)
    eventually(lambda: any("connections open" in record.reason for record in guest.audit(kind="egress_denied")))
    assert neighbour.status(URL) == 200
    assert int(process_status(server.gateways()[server.record(guest)["vm"]], "VmHWM")[0]) < 64 * BLOAT << 10
    assert "TimeoutError" not in guest("[c.close() for c in many]; [read_all(c)[1] for c in slow]")
    eventually(lambda: guest.status(URL) == 200)
    assert "too many HTTP/2 streams were reset" in [record.reason for record in guest.audit(kind="egress_denied")]
    # A stream whose reset comes in a later packet may have been sent on by then.
    targets = internet.targets()
    assert set(targets) - {"/reset"} == {"/"} and targets.count("/reset") < 20


def test_a_flood_is_summarised_and_pushes_out_nobody_elses_records(server, launch, store):
    store()
    server.restart_with(*server.flags, "--audit-max-records", "50")
    guest, neighbour = launch(policy=policy("a.test", rules=[binding("token")])), launch()
    assert (neighbour.status("http://evil.test/before", to=A), guest.status(URL)) == (403, 200)
    guest("""flood = b''.join(request(f"http://{'evil' if n < 4900 else n}.test/{n}") for n in range(5000)); 0""")
    assert guest(f"talk('http://{A}', flood).count(b' 403 ')") == 5000
    # A summary covers 2 s, and a gateway under a sanitizer needs several for the flood.
    least = 100 if SANITIZED else 3000
    eventually(lambda: any(record.count > least for record in guest.audit(kind="egress_denied")))
    assert len(guest.audit(kind="egress_denied")) == 50
    eventually(lambda: any(record.host is None and record.count > 1 for record in guest.audit(kind="egress_denied")))
    assert len(guest.audit(kind="secret_injected")) == 1
    assert [record.path for record in neighbour.audit(kind="egress_denied")] == ["/before"]


@pytest.mark.slow
def test_a_flood_of_injections_is_counted_in_full(launch, store, internet):
    store()
    guest = launch(policy=policy("a.test", rules=[binding("token")]))
    flood = f"request({URL!r}) * 1999 + request({URL!r}, headers={{'Connection': 'close'}})"
    assert guest(f"talk({URL!r}, {flood}).count(b' 200 ')") == 2000
    for kind, expected in [("secret_injected", 2000), ("egress_allowed", 2001)]:
        records = guest.audit(expected, kind=kind)
        assert sum(record.count for record in records) == expected > len(records)


def test_records_wait_for_a_server_survive_its_crash_and_expire(server, api, launch, internet):
    guest = launch("a.test")
    guest(POLL % A)
    guest.audit(1, kind="egress_allowed")
    server.end(signal.SIGKILL)
    internet.take()
    unseen = eventually(internet.take)[0].target
    server.start()
    eventually(lambda: unseen in [record.path for record in guest.audit()])
    guest.delete()
    server.restart_with(*server.flags, "--audit-retention", "1s")
    eventually(lambda: audit(api) == [])


def test_the_network_works_after_each_step_of_the_lifecycle(server, api, launch, store, internet):
    secret = store()
    rules = policy("a.test", rules=[binding("token")])
    pool = api.set_pool(1)
    eventually(lambda: api.pools()[0]["ready_slots"] == 1)
    sandbox = api.create(network_policy=rules)
    assert api.call("DELETE", f"/admin/api/v1/warm-pools/{pool['id']}")["claimed_slots"] == 1

    def works(sandbox):
        return (
            sandbox.sh(f"curl -fsS {URL}") == "ok" and internet.take()[0]["authorization"] == f"Bearer {secret.value}"
        )

    assert works(sandbox)
    for away, back in [("pause", "resume"), ("suspend", "wake"), ("stop", "start")]:
        sandbox.do(away)
        sandbox.do(back)
        assert works(sandbox)
    assert all(works(child) for child in sandbox.fork(2))

    guest = launch(to(A, 22))
    assert guest(f"kept = connect('http://{A}:22'); kept.recv(99)") == BANNER
    gateways = server.gateways()
    server.restart()
    assert works(sandbox) and server.gateways() == gateways
    guest.snapshot("disk")
    guest.do("pause")
    guest.do("resume")
    assert guest("kept.sendall(b'alive'); kept.recv(9)") == b"alive"

    assert server.cli("down").returncode == server.process.wait(60) == 0
    assert server.gateways() == {} and not server.has_firewall_table()
    server.start()
    sandbox.do("wake")
    assert works(sandbox)


def test_the_network_rate_holds_both_ways_and_stats_count_the_traffic(server, launch, internet):
    internet.routes["/large"] = lambda request: response(bytes(6 << 20))
    server.restart_with(*server.flags, "--network-mib-per-second", "1")
    guest = launch("a.test", to(A, 7))
    # A limit can only make these slower, so a busy host cannot fail them.
    for transfer in (
        "len(fetch('http://a.test/large')['body'])",
        "fetch('http://a.test', body=bytes(6 << 20))['status']",
    ):
        start = time.monotonic()
        assert guest(transfer) in (6 << 20, 200)
        assert time.monotonic() - start > 4
    assert guest.probe.udp(A, 7, b"x") == b"x"
    stats = guest.api.get(f"{guest.path}/stats")
    assert 12 << 20 < stats["bytes_forwarded"] < 13 << 20
    assert min(stats["network_rx_bytes"], stats["network_tx_bytes"]) > 6 << 20
    assert (stats["tcp_total_connections"], stats["udp_active_mappings"]) == (2, 1)


def test_the_intermediate_rotates_under_one_root(server, api, launch):
    guest = launch("a.test")
    root = api.request("GET", "/v1/ca.pem").body.decode()
    assert guest.sh("cat /usr/local/share/ca-certificates/berth.crt") == root.strip()
    server.restart_with(*server.flags, "--ca-rotation", "1s")
    issuers = set()
    for _ in range(3):
        issuers.add(guest(f"connect({URL!r}).getpeercert()['issuer']"))
        time.sleep(1.1)
    assert len(issuers) == 3


@pytest.mark.parametrize("proxy", [f"http://me:p%40ss@{PRIVATE}:3128", f"socks5://me:p%40ss@{PRIVATE}:1080"])
def test_the_gateway_dials_checked_addresses_through_the_operators_proxy(server, launch, internet, proxy):
    internet.routes["/large"] = lambda request: response(bytes(1 << 20))
    server.restart_with(*server.flags, "--upstream-proxy", proxy)
    guest = launch("a.test", to(B, 22), to(A, 7), PRIVATE)
    assert guest(f"len(fetch('{URL}/large')['body'])") == 1 << 20
    assert guest.probe.talk(f"http://{B}:22", b"x") == BANNER + b"xbye"
    assert guest.status(f"http://{PRIVATE}:3128/") == 403
    assert guest.probe.udp(A, 7, b"x") == "ConnectionRefusedError"
    assert internet.tunnels == [((A, 443), b"me:p@ss"), ((B, 22), b"me:p@ss")]


def test_profiles_add_rules_live_and_a_template_gives_the_default(api, launch, internet):
    profile, template = "/admin/api/v1/egress-profiles/packages", "/admin/api/v1/templates/base"
    assert api.request("POST", "/v1/sandboxes", {"egress_profiles": ["packages"]}).details["field"] == "egress_profiles"
    api.call("PUT", profile, {"allow": [to("*.test")]})
    guest = launch(policy=policy(deny=["evil.test"]), egress_profiles=["packages"])
    (child,) = guest.fork()
    assert (child.status(URL), child.status("http://evil.test/", to=A)) == (200, 403)
    assert api.get(f"{guest.path}/network-policy")["egress"]["allow"] == [to("*.test")]
    api.call("PUT", profile, {"allow": [to("b.test")]})
    assert (child.status("http://a.test/", to=A), guest.status("https://b.test/")) == (403, 200)
    api.call("DELETE", profile)
    assert guest.status("http://b.test/", to=B) == 403

    api.call("PATCH", template, {"network_policy": policy("a.test")})
    try:
        assert launch(network_policy=None).status(URL) == 200
        assert launch("b.test").status("http://a.test/", to=A) == 403
        guest.patch(network_policy={"mode": "inherit_template_default"})
        assert guest.status(URL) == 200
    finally:
        api.call("PATCH", template, {"clear_network_policy": True})


def test_an_update_can_require_the_revision_that_was_read(api, launch):
    guest = launch("a.test")
    read = api.request("GET", f"{guest.path}/network-policy")
    headers = {"If-Match": read.headers["ETag"], "Prefer": "wait=60"}
    body = {"network_policy": {"mode": "set", "policy": policy("b.test")}}
    assert [api.call("PATCH", guest.path, body, headers)["operation"]["terminal_error_code"] for _ in range(2)] == [
        None,
        "failed_precondition",
    ]
