// graphile-worker as a queue: a task identifier is a queue. It exports only a whole worker, so
// this imports the functions that its worker calls.
import { serve } from "./protocol.mjs";

const inner = (file) => import(new URL(file, import.meta.resolve("graphile-worker")));
const { getUtilsAndReleasersFromOptions } = await inner("lib.js");
const { batchGetJobs } = await inner("sql/getJobs.js");
const { batchCompleteJobs } = await inner("sql/completeJobs.js");
const { batchFailJobs } = await inner("sql/failJobs.js");
const { resetLockedAt } = await inner("sql/resetLockedAt.js");

const [shared] = await getUtilsAndReleasersFromOptions({ connectionString: process.env.DATABASE_URL });
const { withPgClient, addJob } = shared;

const take_many = async ({ queue, worker, limit }) =>
  (await batchGetJobs(shared, withPgClient, { [queue]: null }, worker, null, limit)).map(
    ({ id, payload }) => ({ job: payload.job, receipt: { id } }),
  );

await serve(
  {
    put: ({ queue, job }) => addJob(queue, { job }),
    take: async (args) => (await take_many({ ...args, limit: 1 }))[0],
    take_many,
    ack: ({ worker, receipt }) => batchCompleteJobs(shared, withPgClient, worker, [receipt]),
    fail: ({ worker, receipt }) =>
      batchFailJobs(shared, withPgClient, worker, [{ job: receipt, message: "failed" }]),
    reap: () => resetLockedAt(shared, withPgClient),
    advance: ({ seconds }) =>
      withPgClient((client) =>
        client.query(
          `update graphile_worker._private_jobs
           set run_at = run_at - $1::interval, locked_at = locked_at - $1::interval`,
          [`${seconds} seconds`],
        ),
      ),
  },
  { ttl: 4 * 3600 },
);
