// pg-boss as a queue. An attempt lives as long as its heartbeat, and supervise() is the sweeper.
import { PgBoss } from "pg-boss";
import manifest from "pg-boss/package.json" with { type: "json" };
import { serve } from "./protocol.mjs";

const ttl = 60;
const quiet = { supervise: false, schedule: false, reindex: false, monitorVacuum: false };
const options = { ...quiet, queueCacheIntervalSeconds: 3600, monitorIntervalSeconds: 1 };
const instance = new PgBoss({ connectionString: process.env.DATABASE_URL, ...options });
const boss = await instance.on("error", console.error).start();

// From 12.35.0 on, a call may be given the fetched job in place of its id.
const takesJobs = manifest.version.localeCompare("12.35.0", "en", { numeric: true }) >= 0;
const settle = (method) => async ({ queue, receipt }) =>
  (await boss[method](queue, takesJobs ? receipt : receipt.id)).affected > 0;

const take_many = async ({ queue, limit }) =>
  (await boss.fetch(queue, { batchSize: limit, includeMetadata: true })).map(
    ({ id, retryCount, data }) => ({ job: data.job, receipt: { id, retryCount } }),
  );

await serve(
  {
    // pg-boss reads the time through this function.
    setup: () => boss.getDb().executeSql(`
      create table moved as select interval '0' as amount;
      create or replace function pgboss.job_now() returns timestamptz language sql stable
        as 'select now() + amount from public.moved'`),
    advance: ({ seconds }) =>
      boss.getDb().executeSql("update moved set amount = amount + $1 * interval '1s'", [seconds]),
    create_queue: ({ queue }) =>
      boss.createQueue(queue, { heartbeatSeconds: ttl, expireInSeconds: 80_000, retryLimit: 100 }),
    put: ({ queue, job }) => boss.send(queue, { job }),
    take: async ({ queue }) => (await take_many({ queue, limit: 1 }))[0],
    take_many,
    ack: settle("complete"),
    fail: settle("fail"),
    extend: settle("touch"),
    reap: ({ queue }) => boss.supervise(queue),
  },
  { ttl, ids: "[A-Za-z0-9_.-]{1,64}" },
);
