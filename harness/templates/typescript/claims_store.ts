// An adapter for deadheat's claims contract. Replace each body with a call to your code.
// Only `claim` is required. deadheat checks more as you add post, join, leave, dm and inbox.
import postgres from "postgres";
import { type Operations, serve } from "./protocol.js";

// deadheat starts one of these processes for each actor, with the URL of a scratch database.
const sql = postgres(process.env.DATABASE_URL!);
const ttl = 300;

const operations: Operations = {
  // Called once on each database, before anything else.
  async setup() {
    await sql`create table claim (message text primary key, holder text, expires_at timestamptz)`;
  },

  async claim({ message, handle }) {
    return sql.begin(async (sql) => {
      // One statement decides, and keeps the row locked whether it wins or not.
      const taken = await sql`
        insert into claim values (${message}, ${handle}, now() + make_interval(secs => ${ttl}))
        on conflict (message) do update set holder = ${handle}, expires_at = excluded.expires_at
        where claim.expires_at <= now()`;
      if (taken.count === 1) return { outcome: "claimed" };
      const [{ holder }] = await sql`select holder from claim where message = ${message}`;
      return holder === handle ? { outcome: "held" } : { outcome: "lost", holder };
    });
  },

  async release({ message, handle }) {
    const freed = await sql`delete from claim where message = ${message} and holder = ${handle}`;
    return freed.count === 1;
  },

  // Lets deadheat test expiry without waiting: every claim gets this much older.
  async advance({ seconds }) {
    await sql`update claim set expires_at = expires_at - make_interval(secs => ${seconds})`;
  },
};

await serve(operations, { ttl });
