"""No route drops a field or a parameter in silence."""

import re

import pytest

DENY = {"egress": {"default_action": "deny"}}
# What follows these is for a browser or a guest to judge.
LENIENT = re.compile(r"/console|/v1/sessions/\{\w+\}/proxy|/(files|envs|health)$|/(process|filesystem)\.")
# Their bodies are files.
UPLOADS = re.compile(r"PUT .*/(files|archive|file|\{digest\})$|POST .*/uploads$")


@pytest.fixture
def routes(api):
    """Each as its method and a path, whose ids name nothing."""
    strict = [route for route in api.get("/v1/routes") if not LENIENT.match(route["path"])]
    assert len(strict) > 150 and {route["surface"] for route in strict} == {"native", "e2b"}
    return [(route["method"], route["path"], re.sub(r"\{\w+\}", "x", route["path"])) for route in strict]


def message_of(reply):
    return reply.json.get("error", reply.json)["message"]


def test_every_route_refuses_an_unknown_parameter(api, routes):
    for method, _, path in routes:
        reply = api.request(method, f"{path}?no_such_name=1")
        assert reply.status == 400 and "no_such_name is unknown" in message_of(reply), (method, path)


def test_every_route_refuses_an_unknown_field(api, routes):
    for method, pattern, path in routes:
        if not UPLOADS.match(f"{method} {pattern}"):
            reply = api.request(method, path, {"no_such_name": 1})
            assert reply.status in (400, 422) and "no_such_name is unknown" in message_of(reply), (method, path)


def strays(schema, schemas):
    """Yields a value for each object that `schema` describes, with an unknown field in that one, and its path."""
    if "$ref" in schema:
        yield from strays(schemas[schema["$ref"].split("/")[-1]], schemas)
    for choice in schema.get("anyOf", []):
        yield from strays(choice, schemas)
    if "items" in schema:
        yield from (([value], f"[0]{path}") for value, path in strays(schema["items"], schemas))
    members = schema.get("properties", {})
    if members:
        assert schema["additionalProperties"] is False
        yield {"no_such_name": 1}, ".no_such_name"
    elif isinstance(schema.get("additionalProperties"), dict):
        members = {"any": schema["additionalProperties"]}
    for name, member in members.items():
        yield from (({name: value}, f".{name}{path}") for value, path in strays(member, schemas))


def test_an_unknown_field_is_refused_at_any_depth(api):
    spec, tried = api.get("/openapi.json"), set()
    for pattern, item in spec["paths"].items():
        path = item.get("servers", spec["servers"])[0]["url"].rstrip("/") + re.sub(r"\{\w+\}", "x", pattern)
        for method in item.keys() - {"servers"}:
            described = item[method].get("requestBody", {}).get("content", {}).get("application/json", {})
            for body, field in strays(described.get("schema", {}), spec["components"]["schemas"]):
                reply = api.request(method.upper(), path, body)
                assert (reply.status, reply.details) == (422, {"field": field[1:]}), (method, path)
                tried.add(field)
    assert {".recipe.steps[0].run.no_such_name", ".auto_lifecycle.stages[0].no_such_name"} <= tried


def test_a_mistyped_request_has_no_effect_and_is_told_the_nearest_name(api, sandbox):
    sandbox.put("/tmp/notes", b"kept")
    overwrite = {"path": "/tmp/notes", "data_base64": ""}
    for method, path, body, advice in [
        ("PATCH", "", {"networkPolicy": {"mode": "set", "policy": DENY}}, "did you mean network_policy?"),
        ("PATCH", "", {"network_policy": {"mode": "inherit_template_default", "policy": DENY}}, "needs the mode set"),
        ("POST", ":fork", {"networkPolicy": DENY}, "did you mean network_policy?"),
        ("POST", "/files:write", overwrite | {"apend": True}, "did you mean append?"),
        ("POST", "/files:write_batch", {"entries": [overwrite | {"user": "nobody"}]}, "entries[0].user is unknown"),
        ("POST", "/exec", {"command": ["rm", "/tmp/notes"], "timeout_sec": 1}, "did you mean timeout?"),
        ("DELETE", "", {"dry_run": True}, "dry_run is unknown"),
        ("DELETE", "?dry_run=true", None, "dry_run is unknown"),
    ]:
        reply = api.request(method, sandbox.path + path, body)
        assert reply.status in (400, 422) and advice in reply.json["message"]
    for query, nearest in [("status=stopped", "state"), ("metadata_job=1", "metadata.KEY")]:
        assert f"did you mean {nearest}?" in api.request("GET", f"/v1/sandboxes?{query}").json["message"]
    assert sandbox.read("/tmp/notes") == b"kept" and len(api.sandboxes()) == 1


@pytest.mark.parametrize("nothing", [b"", b"{}", b"null", b" \n"])
def test_a_route_without_a_body_takes_an_empty_one_of_any_type(api, nothing):
    assert api.request("DELETE", "/admin/api/v1/build-cache?&", nothing, {"Content-Type": "text/plain"}).status == 200


def test_sandboxes_are_listed_by_name(api, sandbox):
    named = api.create(name="a b%")
    assert [found.id for found in api.sandboxes("name=a%20b%25")] == [named.id]
    assert api.sandboxes("name=a") == [] and api.sandboxes("name=") == []


def overflows(schema, schemas):
    """Yields a value for each integer that `schema` describes, with that one past its maximum, and its path."""
    if "$ref" in schema:
        yield from overflows(schemas[schema["$ref"].split("/")[-1]], schemas)
    for choice in schema.get("anyOf", []):
        yield from overflows(choice, schemas)
    if "integer" in schema.get("type", ""):
        yield schema["maximum"] + 1, ""
    for name, member in schema.get("properties", {}).items():
        yield from (({name: value}, f".{name}{path}") for value, path in overflows(member, schemas))


def test_a_create_has_the_bounds_that_openapi_gives(api):
    schemas = api.get("/openapi.json")["components"]["schemas"]
    create = schemas["CreateSandbox"]
    too_long = [
        ({name: "x" * (create["properties"][name]["maxLength"] + 1)}, f".{name}") for name in ("name", "template")
    ]
    cases = [*overflows(create, schemas), *too_long, ({"runtime": "other"}, ".runtime")]
    assert len(cases) > 6 and "qemu" in create["properties"]["runtime"]["enum"]
    for body, field in cases:
        reply = api.request("POST", "/v1/sandboxes", body)
        assert (reply.status, reply.details) == (400, {"field": field[1:]})
