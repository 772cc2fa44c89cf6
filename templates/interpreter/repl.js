// Runs cells as a browser's console does: with `await` at the top, and `let` that may be repeated.
// Usage: node repl.js REQUESTS_FD ANSWERS_FD
"use strict";
const fs = require("node:fs");
const inspector = require("node:inspector");
const net = require("node:net");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");
const { asScript, importForCell, importNames, requireForCell } = require("./imports.js");

const [requests, answers] = process.argv.splice(2).map(Number);
const session = new inspector.Session();
session.connect();
const post = util.promisify(session.post.bind(session));

// What the inspector's side needs of this module.
const bridge = { importForCell, importNames };
Object.defineProperty(globalThis, "berthBridge", { value: bridge });
globalThis.require = requireForCell;

/** V8 cannot be reseeded, so sfc32 stands in for its generator. */
function reseed() {
  const seed = Buffer.alloc(16);
  const source = fs.openSync("/dev/urandom");
  fs.readSync(source, seed);
  fs.closeSync(source);
  let [a, b, c, d] = [0, 4, 8, 12].map((offset) => seed.readInt32LE(offset));
  const next = () => {
    const sum = (a + b + d++) | 0;
    [a, b, c, d] = [b ^ (b >>> 9), (c + (c << 3)) | 0, (((c << 21) | (c >>> 11)) + sum) | 0, d | 0];
    return sum >>> 0;
  };
  Math.random = () => ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
}

/** @param {string} code @returns {string} */
function withoutTypes(code) {
  const typescript = require("typescript");
  // An import that this cell does not use stays, since the next cell may use it.
  const keep = parseInt(typescript.version) < 5 ? "preserveValueImports" : "verbatimModuleSyntax";
  const compilerOptions = { module: "esnext", target: "es2022", [keep]: true };
  const { outputText, diagnostics } = typescript.transpileModule(code, { compilerOptions, reportDiagnostics: true });
  const problem = diagnostics.find(({ file }) => file);
  if (problem) throw new SyntaxError(typescript.flattenDiagnosticMessageText(problem.messageText, "\n"));
  return outputText.replace(/^export \{\};$/m, "");
}

/** The value behind the inspector's description, in a box so that a promise is not awaited. @param {object} remote */
async function unwrap({ objectId, value, unserializableValue }) {
  const self = await post("Runtime.evaluate", { expression: "berthBridge", objectGroup: "cell" });
  await post("Runtime.callFunctionOn", {
    objectId: self.result.objectId,
    functionDeclaration: "function (value) { this.value = value; }",
    arguments: [{ objectId, value, unserializableValue }],
  });
  return [bridge.value];
}

/** @param {string} expression @returns {Promise<unknown>} */
async function evaluate(expression) {
  const options = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
  bridge.start = () => post("Runtime.evaluate", options);
  const { result, exceptionDetails } = await vm.runInThisContext("berthBridge.start()", { breakOnSigint: true });
  const [value] = await unwrap(exceptionDetails?.exception ?? result);
  await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  if (exceptionDetails) throw value;
  return value;
}

/** @param {unknown} value @returns {Record<string, unknown>} */
function formatsOf(value) {
  const formats = { "text/plain": typeof value === "string" ? value : util.inspect(value) };
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      formats["application/json"] = JSON.parse(JSON.stringify(value));
    } catch {
      // It has a cycle or a BigInt, and its text has to do.
    }
  }
  return formats;
}

let interrupt = () => {};

/** @param {{code: string, changes: Record<string, string | null>, reseed: boolean, typed: boolean}} request */
async function answer(request) {
  if (request.reseed) reseed();
  for (const [name, value] of Object.entries(request.changes)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
  try {
    const code = asScript(request.typed ? withoutTypes(request.code) : request.code, request.typed);
    const interrupted = new Promise((_, reject) => (interrupt = () => reject(new Error("interrupted"))));
    const value = await Promise.race([evaluate(code), interrupted]);
    return value === undefined ? {} : { result: formatsOf(value) };
  } catch (error) {
    if (!util.types.isNativeError(error)) return { error: ["Error", util.inspect(error), ""] };
    const lines = String(error.stack).split("\n    at Session.post")[0].split("\n");
    const traceback = lines.filter((line) => !line.includes(`${__dirname}/`)).join("\n");
    return { error: [String(error.name), String(error.message), traceback] };
  }
}

async function main() {
  process.on("SIGINT", () => interrupt());
  process.on("uncaughtException", (error) => console.error(error));
  for await (const line of readline.createInterface({ input: new net.Socket({ fd: requests, writable: false }) })) {
    fs.writeFileSync(answers, `${JSON.stringify(await answer(JSON.parse(line)))}\n`);
  }
  process.exit();
}

main();
