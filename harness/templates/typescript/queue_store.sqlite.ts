// An adapter for deadheat's queue contract. Replace each body with a call to your code.
// `put`, `take` and `ack` are required. deadheat checks more as you add take_many and put_once.
// If expired jobs return only through a sweeper, offer that as `reap`.
import { randomUUID } from "node:crypto";
import Database from "better-sqlite3";
import { type Operations, serve } from "./protocol.js";

// deadheat starts one of these processes for each actor, with the URL of a scratch database.
const db = new Database(process.env.DATABASE_URL!.replace("sqlite:///", ""), { timeout: 5000 });
const ttl = 300;
// Remove these if your queue settles a job by its id, whichever attempt asks.
const promises = ["fenced-ack", "fenced-fail", "fenced-extend"];

// The receipt may be any JSON value. It is whatever `take` returned with the job.
type Attempt = { queue: string; worker: string; job: string; receipt: string };

interface Queue {
  put: { queue: string; job: string };
  take: { queue: string; worker: string };
  ack: Attempt;
  fail: Attempt;
  extend: Attempt;
  advance: { seconds: number };
}

function settle(change: string, { queue, job, receipt }: Attempt, ...values: number[]) {
  // The receipt keeps a worker whose attempt has expired from ending the next one.
  const statement = db.prepare(`${change} where queue = ? and id = ? and receipt = ?`);
  return statement.run(...values, queue, job, receipt).changes === 1;
}

const operations: Operations<Queue> = {
  // Called once on each database, before anything else.
  setup() {
    db.pragma("journal_mode = wal");
    db.exec(`
      create table job (queue text, id text, receipt text, held_until integer default 0,
                        primary key (queue, id))`);
  },

  put({ queue, job }) {
    db.prepare("insert into job (queue, id) values (?, ?)").run(queue, job);
  },

  take({ queue }) {
    // One statement finds the job and holds it. With two, both workers could get the same one.
    const take = db.prepare(`
      update job set receipt = ?, held_until = ?
      where rowid = (select rowid from job where queue = ? and held_until <= ? limit 1)
      returning id as job, receipt`);
    // `all` runs the statement to its end, and so reports a commit that fails.
    return take.all(randomUUID(), Date.now() + ttl * 1000, queue, Date.now())[0];
  },

  ack: (attempt) => settle("delete from job", attempt),

  fail: (attempt) => settle("update job set receipt = null, held_until = 0", attempt),

  extend: (attempt) => settle("update job set held_until = ?", attempt, Date.now() + ttl * 1000),

  // Lets deadheat test expiry without waiting: every attempt gets this much older.
  advance({ seconds }) {
    db.prepare("update job set held_until = held_until - ?").run(Math.round(seconds * 1000));
  },
};

await serve<Queue>(operations, { databases: ["sqlite"], ttl, promises });
