// pg-boss as a queue. An attempt lives as long as its heartbeat, and supervise() is the sweeper.
import { getConstructionPlans, PgBoss } from "pg-boss";
import manifest from "pg-boss/package.json" with { type: "json" };
import { serve } from "./protocol.mjs";

const ttl = 60;
const connectionString = process.env.DATABASE_URL;
// No timer may send a statement of its own.
const quiet = { migrate: false, supervise: false, schedule: false, queueCacheIntervalSeconds: 3600 };
const sweeps = { monitorIntervalSeconds: 1, reindex: false, monitorVacuum: false };
const boss = new PgBoss({ connectionString, ...quiet, ...sweeps }).on("error", console.error);
const sql = (text, values) => boss.getDb().executeSql(text, values);
// It does not start on an empty database, and `setup` then starts it.
await boss.start().catch(console.error);

// From 12.35.0 on, a call may be given the fetched job in place of its id.
const takesJobs = manifest.version.localeCompare("12.35.0", "en", { numeric: true }) >= 0;
const settle = (method) => async ({ queue, receipt }) =>
  (await boss[method](queue, takesJobs ? receipt : receipt.id)).affected > 0;

const take_many = async ({ queue, limit }) =>
  (await boss.fetch(queue, { batchSize: limit })).map(
    ({ id, retryCount, data }) => ({ job: data.job, receipt: { id, retryCount } }),
  );

await serve(
  {
    async setup() {
      await sql(getConstructionPlans("pgboss"));
      // pg-boss reads the time through this function.
      await sql(`create table moved as select interval '0' as amount;
        create or replace function pgboss.job_now() returns timestamptz language sql stable
          as 'select now() + amount from public.moved'`);
      await boss.start();
    },
    advance: ({ seconds }) => sql("update moved set amount = amount + $1", [`${seconds} s`]),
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
