"use strict";
const assert = require("node:assert/strict");
const crypto = require("node:crypto");
const fs = require("node:fs");
const os = require("node:os");
const { test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const e2b = require("e2b");

const { Sandbox, Secret, Template, Volume } = e2b;
const noise = crypto.randomBytes(300_000);
const bytesOf = async (stream) => Buffer.from(await new Response(stream).arrayBuffer());

async function eventually(probe) {
  for (let tries = 0; tries < 600; tries++) {
    if (await probe()) return;
    await sleep(100);
  }
  assert.fail(`never: ${probe}`);
}

test("lifecycle", async () => {
  const metadata = { "a b": "50% & é" };
  const box = await Sandbox.create({ metadata, timeoutMs: 100_000 });
  await box.setTimeout(200_000);
  assert.ok((await box.getInfo()).endAt > Date.now() + 150_000);
  assert.ok((await box.getMetrics())[0].memTotal > 0);
  await box.updateNetwork({ denyOut: [e2b.ALL_TRAFFIC], allowOut: ["a.test"] });
  assert.deepEqual((await box.getInfo()).network.allowOut, ["a.test"]);
  await box.files.write("/etc/mcp-gateway/.token", "kept");
  assert.deepEqual([await box.pause(), await box.betaPause(), await box.isRunning()], [true, false, false]);
  const [listed] = await Sandbox.list({ query: { metadata, state: ["paused"] } }).nextItems();
  await Sandbox.connect(listed.sandboxId);
  const [child] = await (await box.connect()).fork();
  assert.equal(await child.getMcpToken(), "kept");

  const { snapshotId } = await box.createSnapshot();
  assert.equal((await box.listSnapshots().nextItems())[0].snapshotId, snapshotId);
  assert.ok(await (await Sandbox.create(snapshotId)).files.exists("/etc/mcp-gateway"));
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);
  const doomed = await box.commands.run("sleep 600", { background: true });
  await box.kill();
  await assert.rejects(doomed.wait(), e2b.TimeoutError);
  await assert.rejects(box.getInfo(), e2b.SandboxNotFoundError);
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), e2b.AuthenticationError);
});

test("commands and terminals", async () => {
  const { commands, pty } = await Sandbox.create();
  const first = await commands.run("cat", { background: true, stdin: true });
  await first.disconnect();
  const again = await commands.connect((await commands.list())[0].pid);
  await commands.sendStdin(first.pid, "é");
  await again.sendStdin("!");
  await commands.closeStdin(first.pid);
  assert.equal((await again.wait()).stdout, "é!");
  assert.equal(await commands.kill(first.pid), false);
  await assert.rejects(commands.run("exit 3"), { exitCode: 3 });
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 1000 }), e2b.TimeoutError);
  await assert.rejects(commands.run("true", { user: "nobody7" }), e2b.AuthenticationError);

  let shown = "";
  const { pid } = await pty.create({ cols: 80, rows: 24, onData: () => {} });
  await pty.connect(pid, { onData: (data) => (shown += Buffer.from(data)) });
  await pty.resize(pid, { cols: 111, rows: 33 });
  await pty.sendInput(pid, Buffer.from("stty size\n"));
  await eventually(() => shown.includes("33 111"));
  assert.ok(await pty.kill(pid));
});

test("files", async () => {
  const box = await Sandbox.create();
  const { files } = box;
  assert.deepEqual([await files.makeDir("a"), await files.makeDir("a")], [true, false]);
  const events = [];
  const watch = await files.watchDir("a", (event) => events.push(`${event.type} ${event.name}`));
  await files.writeFiles([{ path: 'a/q"é', data: new Blob([noise]) }, { path: "a/empty", data: "" }]);
  await eventually(() => events.includes("write empty"));
  await watch.stop();
  assert.deepEqual((await files.list("a")).map((entry) => entry.name), ["empty", 'q"é']);
  assert.deepEqual(await bytesOf(await files.read('a/q"é', { format: "stream" })), noise);
  await files.write("b", new Blob([noise]).stream(), { gzip: true, metadata: { kind: "noise" } });
  await files.rename("b", "c");
  assert.deepEqual((await files.getInfo("c")).metadata, { kind: "noise" });
  assert.deepEqual(await bytesOf((await fetch(await box.downloadUrl("c"))).body), noise);
  await fetch(await box.uploadUrl("c"), { method: "POST", body: "signed" });
  assert.equal(await files.read("c"), "signed");
  await files.remove("c");
  await assert.rejects(files.read("c"), e2b.FileNotFoundError);
});

test("git", async () => {
  const { git, files } = await Sandbox.create();
  const [origin, work] = ["/home/user/origin", "/home/user/work"];
  await git.configureUser("Agent", "agent@example.test");
  await git.setConfig("pull.rebase", "true");
  assert.equal(await git.getConfig("pull.rebase"), "true");
  await git.init(origin, { bare: true, initialBranch: "main" });
  await git.clone(origin, { path: work });
  await git.remoteAdd(work, "spare", origin);
  assert.equal(await git.remoteGet(work, "spare"), origin);
  await files.write(`${work}/a`, "one");
  await git.add(work);
  await git.commit(work, "First");
  await git.push(work, { remote: "origin", branch: "main" });
  await git.pull(work, { remote: "origin", branch: "main" });
  await git.createBranch(work, "side");
  await git.checkoutBranch(work, "main");
  await git.deleteBranch(work, "side");
  await git.restore(work, { paths: ["a"] });
  await git.reset(work, { mode: "hard" });
  await git.dangerouslyAuthenticate({ username: "agent", password: "word", host: "example.test" });
  assert.deepEqual([(await git.status(work)).isClean, (await git.branches(work)).branches], [true, ["main"]]);
});

test("volumes and secrets", async () => {
  const { volumeId } = await Volume.create("data");
  const volume = await Volume.connect(volumeId);
  assert.deepEqual([(await Volume.list())[0].name, (await Volume.getInfo(volumeId)).name], ["data", "data"]);
  await volume.makeDir("/a");
  await volume.writeFile("/a/note", "text");
  await volume.updateMetadata("/a/note", { mode: 0o600 });
  assert.deepEqual([(await volume.getInfo("/a/note")).mode, await volume.readFile("/a/note")], [0o600, "text"]);
  await volume.remove("/a");
  assert.deepEqual([await volume.list("/"), await volume.exists("/a")], [[], false]);
  assert.deepEqual([await Volume.destroy(volumeId), await Volume.destroy(volumeId)], [true, false]);

  await Secret.create("token", "the first");
  await Secret.update("token", "second");
  assert.deepEqual(await Secret.list().nextItems(), [await Secret.getInfo("token")]);
  assert.deepEqual([await Secret.destroy("token"), await Secret.exists("token")], [true, false]);
});

test("templates", async (context) => {
  const fileContextPath = fs.mkdtempSync(`${os.tmpdir()}/berth-test-`);
  context.after(() => fs.rmSync(fileContextPath, { recursive: true }));
  fs.writeFileSync(`${fileContextPath}/note`, "copied");
  const size = { cpuCount: 1, memoryMB: 512 };
  await Template.build(Template({ fileContextPath }).fromBaseImage().copy("note", "note"), "from-js:v1", size);
  await Template.assignTags("from-js:v1", ["default", "old"]);
  await Template.removeTags("from-js", "old");
  assert.deepEqual((await Template.getTags("from-js")).map(({ tag }) => tag).sort(), ["default", "v1"]);
  assert.equal(await (await Sandbox.create("from-js")).files.read("note"), "copied");
  assert.deepEqual([await Template.exists("from-js"), await Template.aliasExists("missing")], [true, false]);
  const failing = await Template.buildInBackground(Template().fromTemplate("missing"), "from-js", size);
  await eventually(async () => (await Template.getBuildStatus(failing)).reason?.step === "base");
});
