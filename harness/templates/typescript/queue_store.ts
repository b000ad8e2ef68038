// An adapter for deadheat's queue contract. Replace each body with a call to your code.
// `put`, `take` and `ack` are required. deadheat checks more as you add take_many and put_once.
// If expired jobs return only through a sweeper, offer that as `reap`.
import { randomUUID } from "node:crypto";
import postgres from "postgres";
import { type Operations, serve } from "./protocol.js";

// deadheat starts one of these processes for each actor, with the URL of a scratch database.
const sql = postgres(process.env.DATABASE_URL!);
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

// The receipt keeps a worker whose attempt has expired from ending the next one.
const ofAttempt = ({ queue, job, receipt }: Attempt) =>
  sql`queue = ${queue} and id = ${job} and receipt = ${receipt}`;
const wholeTtl = () => sql`now() + make_interval(secs => ${ttl})`;

const operations: Operations<Queue> = {
  // Called once on each database, before anything else.
  async setup() {
    await sql`
      create table job (queue text, id text, receipt text,
                        held_until timestamptz default '-infinity', primary key (queue, id))`;
  },

  async put({ queue, job }) {
    await sql`insert into job (queue, id) values (${queue}, ${job})`;
  },

  async take({ queue }) {
    // One statement finds the job and holds it. With two, both workers could get the same one.
    const [taken] = await sql`
      update job set receipt = ${randomUUID()}, held_until = ${wholeTtl()}
      where (queue, id) = (select queue, id from job where queue = ${queue} and held_until <= now()
                           limit 1 for update skip locked)
      returning id as job, receipt`;
    return taken;
  },

  async ack(attempt) {
    return (await sql`delete from job where ${ofAttempt(attempt)}`).count === 1;
  },

  async fail(attempt) {
    const freed = await sql`
      update job set receipt = null, held_until = default where ${ofAttempt(attempt)}`;
    return freed.count === 1;
  },

  async extend(attempt) {
    const held = await sql`update job set held_until = ${wholeTtl()} where ${ofAttempt(attempt)}`;
    return held.count === 1;
  },

  // Lets deadheat test expiry without waiting: every attempt gets this much older.
  async advance({ seconds }) {
    await sql`update job set held_until = held_until - make_interval(secs => ${seconds})`;
  },
};

await serve<Queue>(operations, { ttl, promises });
