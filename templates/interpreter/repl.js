// Runs cells as a browser's console does: with `await` at the top, and `let` that may be repeated.
// Usage: node repl.js REQUESTS_FD ANSWERS_FD
"use strict";
const fs = require("node:fs");
const inspector = require("node:inspector");
const { createRequire, isBuiltin } = require("node:module");
const net = require("node:net");
const readline = require("node:readline");
const { pathToFileURL } = require("node:url");
const util = require("node:util");
const vm = require("node:vm");

const [requests, answers] = process.argv.splice(2).map(Number);
const session = new inspector.Session();
session.connect();
const post = util.promisify(session.post.bind(session));

// What the inspector's side needs of this module.
const bridge = {
  load: (name) => import(isBuiltin(name) ? name : pathToFileURL(globalThis.require.resolve(name)).href),
};
Object.defineProperty(globalThis, "berthBridge", { value: bridge });
globalThis.require = createRequire(`${process.cwd()}/`);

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
  const compilerOptions = { module: "esnext", target: "es2022", preserveValueImports: true };
  return require("typescript").transpile(code, compilerOptions).replace(/^export \{\};$/m, "");
}

/** A cell is no module, so its imports become declarations. @param {string} code @returns {string} */
function withoutImports(code) {
  const statement = /^import\s+(?:([\w$\s,*{}]+?)\s*from\s*)?(["'][^"'\n]+["']);?/gm;
  return code.replace(statement, (_, names = "", source) => {
    const loaded = `(await berthBridge.load(${source}))`;
    const parts = names.match(/\{[^}]*\}|\*\s*as\s+[\w$]+|[\w$]+/g) ?? [];
    const declare = (part) => {
      if (part.startsWith("{")) return `var ${part.replace(/\s+as\s+/g, ": ")} = ${loaded};`;
      return part.startsWith("*") ? `var ${part.split(/\s/).at(-1)} = ${loaded};` : `var ${part} = ${loaded}.default;`;
    };
    return `void ${loaded};${parts.map(declare).join("")}`;
  });
}

/** Whether it parses as it is, in which case any `import` is part of a string. @param {string} code */
function isScript(code) {
  try {
    return Boolean(new vm.Script(`async () => {\n${code}\n}`));
  } catch {
    return false;
  }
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

/** @param {string} code @returns {Promise<unknown>} */
async function evaluate(code) {
  const expression = isScript(code) ? code : withoutImports(code);
  bridge.start = () => post("Runtime.evaluate", { expression, replMode: true, awaitPromise: true, objectGroup: "cell" });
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
    const interrupted = new Promise((_, reject) => (interrupt = () => reject(new Error("interrupted"))));
    const value = await Promise.race([evaluate(request.typed ? withoutTypes(request.code) : request.code), interrupted]);
    return value === undefined ? {} : { result: formatsOf(value) };
  } catch (error) {
    if (!util.types.isNativeError(error)) return { error: ["Error", util.inspect(error), ""] };
    return { error: [String(error.name), String(error.message), String(error.stack).split("\n    at Session.post")[0]] };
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
