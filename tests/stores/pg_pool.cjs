// A counter on node-postgres, as a concurrent program: `pg_pool.cjs TRANSACTIONS [http]`.
const pg = require("pg");

const [way, protocol] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
pool.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));
let shared;

async function inTransaction(db, work) {
  await db.query("begin");
  const result = await work(db);
  await db.query("commit");
  return result;
}

const transaction = {
  async correct(work) {
    const client = await pool.connect();
    try {
      const result = await inTransaction(client, work);
      client.release();
      return result;
    } catch (error) {
      client.release(true);
      throw error;
    }
  },
  "shared-client": async (work) => inTransaction(await (shared ??= pool.connect()), work),
  "pool-begin": (work) => inTransaction(pool, work),
}[way];

const operations = {
  describe: () => ({ ops: ["setup", "add", "get"], concurrent: true }),
  setup: () => pool.query("create table counter (key text primary key, n int)").then(() => null),
  add: ({ key }) =>
    transaction(async (db) => {
      await db.query("insert into counter values ($1, 0) on conflict do nothing", [key]);
      const { rows } = await db.query("select n from counter where key = $1 for update", [key]);
      const n = (rows[0]?.n ?? 0) + 1;
      await db.query("update counter set n = $2 where key = $1", [key, n]);
      return n;
    }),
  get: async ({ key }) =>
    (await pool.query("select n from counter where key = $1", [key])).rows[0]?.n ?? 0,
};

async function answer({ id, op, args }) {
  try {
    return JSON.stringify({ id, ok: await operations[op](args) });
  } catch (error) {
    return JSON.stringify({ id, error: { kind: "failed", message: String(error) } });
  }
}

if (protocol === "http") {
  require("node:http")
    .createServer(async (request, response) => {
      if (request.method !== "POST") return response.end();
      const args = await require("node:stream/consumers").json(request);
      response.end(await answer({ op: request.url.split("/").pop(), args }));
    })
    .listen(process.env.PORT, "127.0.0.1");
} else {
  require("node:readline")
    .createInterface({ input: process.stdin })
    .on("line", async (line) => console.log(await answer(JSON.parse(line))))
    .on("close", () => process.exit(0));
}
