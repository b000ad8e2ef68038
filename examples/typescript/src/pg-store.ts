// The correct store, on node-postgres.
import pg from "pg";
import { serveStore } from "./serve.js";
import type { Query, Sql } from "./sql.js";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
// Without a listener, a lost connection ends the process. The query in flight fails in any case.
pool.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));

function on(client: pg.Pool | pg.PoolClient): Query {
  return async (parts, ...values) => {
    const text = parts.reduce((sofar, part, index) => `${sofar}$${index}${part}`);
    return (await client.query(text, values)).rows;
  };
}

const begin: Sql["begin"] = async (work) => {
  const client = await pool.connect();
  try {
    await client.query("begin");
    const result = await work(on(client));
    await client.query("commit");
    client.release();
    return result;
  } catch (error) {
    // Closing the connection rolls back, whatever state it is in.
    client.release(true);
    throw error;
  }
};

await serveStore(Object.assign(on(pool), { begin }));
