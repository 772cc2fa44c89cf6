// A cell is a script and no module, so its `import` and `export` are rewritten, and modules are loaded for it.
"use strict";
const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

/** Where `npm install --global` makes its node_modules. */
const GLOBAL_PREFIX = "/usr/local/lib";
const NOT_FOUND = ["ERR_MODULE_NOT_FOUND", "ERR_UNSUPPORTED_DIR_IMPORT"];

/** The `require` and `import()` of a file in that directory. @param {string} directory */
function loadersIn(directory) {
  const file = path.join(directory, "cell.js");
  const holder = new Module(file);
  holder._compile("exports.import = (name, options) => import(name, options)", file);
  return { require: Module.createRequire(file), import: holder.exports.import };
}

/**
 * The loaders of the working directory, or those of the global packages if only they have it. Node.js remembers a
 * package.json that it did not find, so it is not asked for a package that a later cell may install.
 * @param {string} name
 */
function loadersFor(name) {
  const local = loadersIn(process.cwd());
  const [packageName] = name.match(/^(@[^/]+\/)?[^./#][^/:]*(?=\/|$)/) ?? [];
  if (!packageName || Module.isBuiltin(name)) return local;
  const has = (directory) => ["", ".js"].some((end) => fs.existsSync(path.join(directory, packageName + end)));
  const places = local.require.resolve.paths(name);
  if (places.filter((place) => place.endsWith("/node_modules")).some(has)) return local;
  if (has(`${GLOBAL_PREFIX}/node_modules`)) return loadersIn(GLOBAL_PREFIX);
  if (places.some(has)) return local;
  throw Object.assign(new Error(`Cannot find module '${name}'`), { code: "MODULE_NOT_FOUND" });
}

const requireForCell = Object.assign((name) => loadersFor(name).require(name), {
  cache: require.cache,
  resolve: (name, options) => (options ? require : loadersFor(name).require).resolve(name, options),
});

/** @param {string | URL} specifier @param {object} [options] */
async function importForCell(specifier, options) {
  const name = String(specifier);
  const loaders = loadersFor(name);
  if (name.endsWith(".json")) return { default: loaders.require(name) };
  try {
    return await loaders.import(name, options);
  } catch (error) {
    if (!NOT_FOUND.includes(error.code)) throw error;
    // Only `require` finds Debian's packages, and files without their extension.
    return loaders.import(pathToFileURL(loaders.require.resolve(name)).href, options);
  }
}

/**
 * The values of an import's names, with "*" for the module itself.
 * @param {string} source @param {string[]} names @param {boolean} typed Whether a name may be that of a type.
 */
async function importNames(source, names, typed) {
  const loaded = await importForCell(source);
  return names.map((name) => {
    if (name === "*") return loaded;
    if (name in loaded) return loaded[name];
    // Node.js does not detect every export of a CommonJS module.
    if (name in Object(loaded.default)) return loaded.default[name];
    if (typed) return undefined;
    throw new SyntaxError(`The module '${source}' does not provide an export named '${name}'`);
  });
}

function declarationFor({ source, specifiers }, typed) {
  const nameOf = ({ type, imported }) =>
    imported?.name ?? imported?.value ?? (type === "ImportDefaultSpecifier" ? "default" : "*");
  const names = JSON.stringify(specifiers.map(nameOf));
  const locals = specifiers.map(({ local }) => local.name);
  return `const [${locals}] = await berthBridge.importNames(${source.raw}, ${names}, ${typed});`;
}

/** Each line keeps its number. @param {string} code @param {boolean} typed */
function asScript(code, typed) {
  if (!/\b(import|export)\b/.test(code)) return code;
  const acorn = require("acorn");
  const edits = [];
  const hoisted = [];
  // This parser notes each `import()`, skips an import's attributes, and lets a cell export an earlier cell's names.
  const Parser = class extends acorn.Parser {
    parseExprAtom(...rest) {
      const node = super.parseExprAtom(...rest);
      if (node.type === "ImportExpression") edits.push([node.start, node.start + 6, "berthBridge.importForCell"]);
      return node;
    }
    semicolon() {
      if (["with", "assert"].includes(this.value) && /^\s*\{/.test(code.slice(this.end))) {
        this.next();
        this.parseObj(false);
      }
      super.semicolon();
    }
    checkLocalExport() {}
  };
  let program;
  try {
    const options = { ecmaVersion: "latest", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true };
    program = Parser.parse(code, options);
  } catch (error) {
    // V8 describes a mistake better, but would blame the first import.
    if (/^\s*(import\s|export\s)/m.test(code)) throw new SyntaxError(error.message, { cause: error });
    return code;
  }
  for (const node of program.body) {
    if (node.type === "ImportDeclaration") hoisted.push(declarationFor(node, typed));
    if (/^(Import|Export)/.test(node.type)) edits.push([node.start, node.declaration?.start ?? node.end, ";"]);
  }
  for (const [start, end, text] of edits.sort(([first], [second]) => second - first)) {
    code = code.slice(0, start) + text + code.slice(start, end).replace(/[^\n]/g, "") + code.slice(end);
  }
  return hoisted.join("") + code;
}

module.exports = { asScript, importForCell, importNames, requireForCell };
