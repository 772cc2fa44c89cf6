"use strict";
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Sandbox } = require("@e2b/code-interpreter");

test("code and contexts", async () => {
  const box = await Sandbox.create({ requestTimeoutMs: 2_000_000 });
  const done = await box.runCode("print('é' * 100_000); x = 6; x * 7");
  assert.deepEqual([done.text, done.logs.stdout.join("")], ["42", `${"é".repeat(100_000)}\n`]);
  assert.equal((await box.runCode("1 / 0")).error.name, "ZeroDivisionError");
  const plotted = await box.runCode("plot(1:3); 6 * 7", { language: "r", timeoutMs: 300_000 });
  assert.equal(plotted.text, "[1] 42");
  assert.equal(Buffer.from(plotted.results[0].png, "base64").toString("ascii", 1, 4), "PNG");
  const context = await box.createCodeContext({ language: "bash", cwd: "/tmp", requestTimeoutMs: 300_000 });
  assert.deepEqual((await box.runCode("pwd", { context })).logs.stdout, ["/tmp\n"]);
  await box.restartCodeContext(context);
  await box.removeCodeContext(context);
  assert.ok((await box.listCodeContexts()).every(({ id }) => id !== context.id));
});
