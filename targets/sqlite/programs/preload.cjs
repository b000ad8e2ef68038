// Loaded into a Node or Bun store before its own code, to tell deadheat which SQL it runs and from
// which line. It only reports: the store is stepped from outside, by its lock calls.
"use strict";
const { appendFileSync, existsSync } = require("node:fs");
const { basename, isAbsolute, relative } = require("node:path");

const log = process.env.DEADHEAT_SQL_LOG;
const wrappers = new WeakSet();
let depth = 0;

/** `file:line` of the innermost frame that is the store's own code. */
function source() {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 30;
  const frames = String(new Error().stack).split("\n");
  Error.stackTraceLimit = limit;
  const places = frames.flatMap((frame) => {
    const [, file, line] = /(?:at |\()(?:file:\/\/)?(\/.*?):(\d+):\d+\)?$/.exec(frame) ?? [];
    if (!file || file === __filename || file.includes("node_modules")) return [];
    const near = relative(process.cwd(), file);
    return [`${near.startsWith("..") || isAbsolute(near) ? basename(file) : near}:${line}`];
  });
  return places[0] ?? "";
}

const rows = (count) => `${count} row${count == 1 ? "" : "s"}`;

function resultOf(method, sql, value) {
  if (method === "get") return rows(value == null ? 0 : 1);
  if (Array.isArray(value)) return rows(value.length);
  const changesRows = /^\s*(insert|update|delete|replace|with)\b/i.test(sql);
  return changesRows && value?.changes !== undefined ? rows(value.changes) : "";
}

function shown(values) {
  const isNamed = (value) => value?.constructor === Object;
  const flat = values.flatMap((value) => (isNamed(value) ? Object.values(value) : value));
  return flat.slice(0, 24).map((value) => (value == null ? "NULL" : String(value).slice(0, 200)));
}

/** Replace a method by what `around` makes of it, once. */
function wrap(owner, method, around) {
  const original = owner?.[method];
  if (typeof original !== "function" || wrappers.has(original)) return;
  const wrapper = function (...args) {
    return around(this, args, () => original.apply(this, args));
  };
  wrappers.add(wrapper);
  Reflect.set(owner, method, wrapper);
}

/** `statement` gives the SQL and the values of a call. */
function report(owner, methods, statement) {
  const write = (line) => appendFileSync(log, `${JSON.stringify(line)}\n`);
  for (const method of methods) {
    wrap(owner, method, (self, args, run) => {
      if (depth > 0 || !existsSync(log)) return run();
      const [sql, ...values] = statement(self, args);
      write({ sql: String(sql).trim(), values: shown(values), source: source() });
      depth++;
      try {
        const value = run();
        write({ result: resultOf(method, sql, value) });
        return value;
      } catch (error) {
        write({ result: `error ${error?.code ?? error}` });
        throw error;
      } finally {
        depth--;
      }
    });
  }
}

const RUNS = ["run", "get", "all", "iterate"];

if (log && process.versions.bun) {
  const { prototype } = require("bun:sqlite").Database;
  report(prototype, ["run", "exec"], (_, args) => args);
  // Bun gives each statement methods of its own.
  const prepares = (key) => /prepare|^query$/.test(String(key));
  for (const method of Reflect.ownKeys(prototype).filter(prepares)) {
    wrap(prototype, method, (_, [sql], run) => {
      const statement = run();
      report(statement, [...RUNS, "values", "raw"], (_, args) => [sql, ...args]);
      return statement;
    });
  }
} else if (log) {
  // better-sqlite3 is known by its addon, however the package was imported or bundled.
  wrap(process, "dlopen", (_, [module], run) => {
    const loaded = run();
    const { Database, Statement, StatementIterator } = module.exports;
    if (Database && Statement && StatementIterator) {
      report(Database.prototype, ["exec"], (_, args) => args);
      report(Statement.prototype, RUNS, (self, args) => [self.source, ...args]);
    }
    return loaded;
  });
  // Loading node:sqlite warns that it is experimental, which is not for this store's log.
  const { emitWarning } = process;
  process.emitWarning = () => {};
  const builtIn = process.getBuiltinModule?.("node:sqlite");
  process.emitWarning = emitWarning;
  report(builtIn?.DatabaseSync.prototype, ["exec"], (_, args) => args);
  report(builtIn?.StatementSync.prototype, RUNS, (self, args) => [self.sourceSQL, ...args]);
}
