"""Organizations and keys for the tests."""

from client import Api

ORGS = "/admin/api/v1/orgs"


class Tenant:
    def __init__(self, operator, name, **limits):
        self.operator, self.name, self.path = operator, name, f"{ORGS}/{name}"
        self.id = operator.call("POST", ORGS, {"name": name} | limits)["id"]
        self.admin = self.key("admin")

    def key(self, role="member", **more):
        """A client with a new key, whose record is its `record`."""
        issued = self.operator.call("POST", f"{self.path}/api-keys", {"name": role, "role": role} | more)
        client = Api(self.operator.url, issued["secret"])
        client.record = issued["api_key"]
        return client

    def limit(self, **quota):
        self.operator.call("PATCH", self.path, {"quota": quota})

    @property
    def usage(self):
        return self.operator.get(self.path)["usage"]

    def close(self):
        self.operator.call("PATCH", self.path, {"requests_per_second": None})
        self.admin.delete_everything()
        for secret in self.admin.get("/v1/secrets")["data"]:
            self.admin.call("DELETE", f"/v1/secrets/{secret['id']}")
        self.operator.call("DELETE", self.path)
