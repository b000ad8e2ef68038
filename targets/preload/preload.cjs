// Loaded into a Node or Bun program before its own code, to tell deadheat which SQL it runs and from
// which line. It only reports, and only while the file in DEADHEAT_SQL_LOG exists.
"use strict";
const { createHook, executionAsyncResource } = require("node:async_hooks");
const { appendFileSync, constants, existsSync } = require("node:fs");
const { basename, isAbsolute, relative } = require("node:path");

const { DEADHEAT_SQL_LOG: log, DEADHEAT_SENDER: sender } = process.env;
const wrappers = new WeakSet();
let depth = 0;

/** These send SQL for their callers, so the line to change is never in them. */
const DRIVERS = new RegExp(
  "^(pg(-[a-z-]+)?|postgres|mysql2|better-sqlite3|sequelize(-pool)?|retry-as-promised|knex|" +
    "tarn|drizzle-orm|kysely|typeorm|objection|lodash|bluebird|@(prisma|mikro-orm|sequelize))/",
);
/** These call a request's handler, so what lies beyond them is no caller of it. */
const SERVERS = /^(express|router|koa(-compose)?|fastify|hono|h3|@(hapi|hono|koa|nestjs))\//;
/** Work that goes on from where it was made. A socket, by contrast, serves one caller after another. */
const CONTINUATIONS = new Set(["PROMISE", "TickObject", "Microtask", "Immediate", "Timeout"]);
const FRAME = /(?:at (?:async )?|\()(file:\/\/)?(\/.*?):(\d+):\d+\)?$/;
const MOST_FRAMES = 50;
const MOST_CONTINUATIONS = 200;

/** An origin is a stack, and the origin of the continuation that this stack was running in. */
const origins = new WeakMap();
/** Set while a pool calls back a caller that had to wait, on the stack of another. */
let waiter = null;
/** The hook that notes origins, while it is on. Bun has no such hooks. */
let following = null;

function origin() {
  if (waiter) return waiter;
  const limit = Error.stackTraceLimit;
  Reflect.set(Error, "stackTraceLimit", MOST_FRAMES);
  const error = new Error();
  Reflect.set(Error, "stackTraceLimit", limit);
  return { error, earlier: following && origins.get(executionAsyncResource()) };
}

/** The lines of a stack that may be shown, innermost first. */
function placesIn(error) {
  const places = [];
  for (const frame of String(error.stack).split("\n")) {
    const [, url, path, line] = FRAME.exec(frame) ?? [];
    if (!path || path === __filename) continue;
    const file = url ? decodeURIComponent(path.split("?")[0]) : path;
    const installed = /.*\/node_modules\/(.*)/.exec(file)?.[1];
    if (SERVERS.test(installed)) return { places, isWhole: true };
    // Beyond a driver that has called back, there may be another request's code.
    if (DRIVERS.test(installed) && places.some((place) => !place.installed)) break;
    const near = relative(process.cwd(), file);
    const shown = installed ?? (near.startsWith("..") || isAbsolute(near) ? basename(file) : near);
    if (!DRIVERS.test(installed)) places.push({ text: `${shown}:${line}`, installed });
  }
  return { places, isWhole: false };
}

/** `file:line` and its caller. Installed packages count only where the program has no line. */
function source(from) {
  let found = [];
  for (let count = 0; from && count < MOST_CONTINUATIONS; from = from.earlier, count++) {
    from.read = from.read ?? placesIn(from.error);
    const { places, isWhole } = from.read;
    const own = places.filter((place) => !place.installed);
    if (own.length || !found.length) found = own.length ? own : places;
    if (own.length || isWhole) break;
  }
  return [...new Set(found.map((place) => place.text))].slice(0, 2).join(", from ");
}

/** `line` is a function, so that nothing that goes wrong in it reaches the program. */
function write(line) {
  try {
    // The file is never created here, so a line that comes too late is dropped.
    const flag = constants.O_WRONLY | constants.O_APPEND;
    appendFileSync(log, `${JSON.stringify({ ...line(), sender })}\n`, { flag });
  } catch {}
}

const rows = (count) => `${count} row${count == 1 ? "" : "s"}`;

function resultOf(method, sql, value) {
  if (method === "get") return rows(value == null ? 0 : 1);
  if (Array.isArray(value)) return rows(value.length);
  const changesRows = /^\s*(insert|update|delete|replace|with)\b/i.test(sql);
  return changesRows && value?.changes !== undefined ? rows(value.changes) : "";
}

/** The column and the value, if the result is just one value. */
function cellOf(method, value) {
  const [row, ...others] = method === "get" ? [value] : method === "all" ? value : [];
  const cells = row && typeof row === "object" && !Array.isArray(row) ? Object.entries(row) : [];
  const isPlain = ([, each]) => each === null || ["number", "string"].includes(typeof each);
  return cells.length === 1 && !others.length && isPlain(cells[0]) ? row : {};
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
  for (const method of methods) {
    wrap(owner, method, (self, args, run) => {
      if (depth > 0 || !isTraced()) return run();
      const [sql, ...values] = statement(self, args);
      write(() => ({ sql: String(sql).trim(), values: shown(values), source: source(origin()) }));
      depth++;
      try {
        const value = run();
        write(() => ({ result: resultOf(method, sql, value), cell: cellOf(method, value) }));
        return value;
      } catch (error) {
        write(() => ({ result: `error ${error?.code ?? error}` }));
        throw error;
      } finally {
        depth--;
      }
    });
  }
}

/** postgres.js may be an ES module, which cannot be patched. But its queries are promises, and as it
 * sends one it gives that the connection's `state`. Before version 4 it sets a `statement` too. */
function watchPostgresJs(query, from) {
  for (const field of ["state", "statement"]) {
    let held;
    Object.defineProperty(query, field, {
      configurable: true,
      enumerable: true,
      get: () => held,
      set(value) {
        held = value;
        const session = query.state?.pid;
        const sql = query.built?.text ?? query.statement?.string;
        if (session && sql) write(() => ({ session, sql, source: source(from) }));
      },
    });
  }
}

/** An ORM sends its SQL some promises later, when its caller is no longer on the stack. */
function noteOrigin(_, type, __, resource) {
  if (!CONTINUATIONS.has(type)) return;
  origins.set(resource, origin());
  if (type === "PROMISE" && resource.constructor?.name === "Query" && resource.describe) {
    watchPostgresJs(resource, origins.get(resource));
  }
}

/** Following continuations slows every promise down, so it is switched with the tracing. */
function isTraced() {
  const traced = existsSync(log);
  if (traced && !following && !process.versions.bun) {
    following = createHook({ init: noteOrigin }).enable();
  } else if (!traced && following) {
    following.disable();
    following = null;
  }
  return traced;
}

/** A pool's callback, which is to run as if its caller at `from` had called it. */
function onBehalfOf(from, callback) {
  return (...args) => {
    const before = waiter;
    waiter = from;
    try {
      return callback(...args);
    } finally {
      waiter = before;
    }
  };
}

function watchMysql2(file, { prototype }) {
  if (!/\/mysql2\/lib\/(base\/)?(connection|pool)\.js$/.test(file)) return;
  wrap(prototype, "addCommand", ({ threadId: session }, [{ sql }], run) => {
    if (session && sql && isTraced()) write(() => ({ session, sql, source: source(origin()) }));
    return run();
  });
  wrap(prototype, "getConnection", (_, args, run) => {
    if (typeof args[0] === "function" && isTraced()) args[0] = onBehalfOf(origin(), args[0]);
    return run();
  });
}

function watchPg(file, { prototype }) {
  if (file.endsWith("/pg/lib/client.js")) {
    wrap(prototype, "query", (client, [query], run) => {
      const session = client.processID;
      if (session && isTraced()) {
        write(() => ({ session, sql: query.text ?? query, source: source(origin()) }));
      }
      return run();
    });
  } else if (file.endsWith("/pg-pool/index.js")) {
    // The connection comes by a callback, perhaps from inside another caller's `release`.
    wrap(prototype, "query", (pool, _, run) => {
      if (!isTraced() || Object.hasOwn(pool, "connect")) return run();
      const from = origin();
      pool.connect = (callback) => {
        delete pool.connect;
        return pool.connect(onBehalfOf(from, callback));
      };
      try {
        return run();
      } finally {
        delete pool.connect;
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
  // A command is traced from its start, and a service from the connection of a request.
  isTraced();
  require("node:diagnostics_channel").subscribe?.("net.server.socket", isTraced);
  wrap(require("node:module").prototype, "load", (module, [file], run) => {
    const loaded = run();
    if (typeof module.exports === "function") {
      watchPg(String(file), module.exports);
      watchMysql2(String(file), module.exports);
    }
    return loaded;
  });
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
  // Loading node:sqlite warns that it is experimental, which is not for this program's log.
  const { emitWarning } = process;
  process.emitWarning = () => {};
  const builtIn = process.getBuiltinModule?.("node:sqlite");
  process.emitWarning = emitWarning;
  report(builtIn?.DatabaseSync.prototype, ["exec"], (_, args) => args);
  report(builtIn?.StatementSync.prototype, RUNS, (self, args) => [self.sourceSQL, ...args]);
}
