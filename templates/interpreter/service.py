"""The code interpreter's HTTP API, inside a sandbox. Berth has checked each request that comes from outside."""

import asyncio
import base64
import json
from typing import Any

from contexts import HOME, Context, Contexts, Event, Refusal
from tornado import web
from tornado.iostream import StreamClosedError

PORT = 49999


class Handler(web.RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def field(self, name: str, kind: type) -> Any:
        try:
            value = json.loads(self.request.body or "{}").get(name)
        except (ValueError, AttributeError):
            raise Refusal(400, "the body must be a JSON object") from None
        if value is not None and not isinstance(value, kind):
            raise Refusal(400, f"{name} must be a {kind.__name__}")
        return value

    def reply(self, body: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(body))

    def write_error(self, status_code: int, **more: Any) -> None:
        error = more.get("exc_info", [None, None])[1]
        if isinstance(error, Refusal):
            self.set_status(error.status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error))


class Health(Handler):
    def get(self) -> None:
        self.reply("OK")


class AllContexts(Handler):
    def get(self) -> None:
        self.reply([context.summary for context in self.contexts.by_id.values()])

    async def post(self) -> None:
        context = await self.contexts.create(self.field("language", str), self.field("cwd", str) or HOME)
        self.reply(context.summary)


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(context_id)
        self.reply(None)


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        await self.contexts.get(context_id).restart()
        self.reply(None)


class Execute(Handler):
    gone = False

    def on_connection_close(self) -> None:
        self.gone = True

    def chosen_context(self) -> Context:
        context_id, language = self.field("context_id", str), self.field("language", str)
        if context_id and language:
            raise Refusal(400, "give context_id or language, and not both")
        return self.contexts.get(context_id) if context_id else self.contexts.default(language)

    async def send(self, event: Event | None = None) -> None:
        if event:
            # As ASCII, since a client may decode each piece of the body by itself.
            self.write(json.dumps(event) + "\n")
        try:
            await self.flush()
        except StreamClosedError:
            self.gone = True

    async def post(self) -> None:
        code, own = self.field("code", str), self.field("env_vars", dict) or {}
        if code is None:
            raise Refusal(400, "code is required")
        for name, value in own.items():
            if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
                raise Refusal(400, f"env_vars.{name} is not a variable with a text for its value")
        shared = json.loads(base64.b64decode(self.request.headers.get("X-Berth-Environment", "")) or "{}")
        context = self.chosen_context()
        self.set_header("Content-Type", "application/x-ndjson")
        await self.send()
        async for event in context.execute(code, {"sandbox": shared, "cell": own}, lambda: self.gone):
            await self.send(event)
        await self.send({"type": "end_of_execution"})


async def main() -> None:
    contexts = Contexts()
    await contexts.warm_up()
    routes = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
    }
    application = web.Application([(path, handler, {"contexts": contexts}) for path, handler in routes.items()])
    application.listen(PORT, "127.0.0.1", max_header_size=1 << 20)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
