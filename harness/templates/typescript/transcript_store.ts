// An adapter for deadheat's transcript contract. Replace each body with a call to your code.
// These three are required. deadheat checks more as you add append_once, finalize, persist_turn,
// count_user_messages and next_position.
import postgres from "postgres";
import { Rejected, serve } from "./protocol.js";

// deadheat starts one of these processes for each actor, with the URL of a scratch database.
const sql = postgres(process.env.DATABASE_URL!);

const isName = (value: unknown) => typeof value === "string" && value !== "";

await serve({
  // Called once on each database, before anything else.
  async setup() {
    await sql`create table chat (id text primary key)`;
    await sql`
      create table entry (
        chat text, id text, position integer, body text,
        primary key (chat, id), unique (chat, position)
      )`;
  },

  async create_chat({ chat }) {
    await sql`insert into chat values (${chat}) on conflict do nothing`;
  },

  async persist({ chat, messages }) {
    const ids = messages.map((message) => message?.id);
    const bad = ids.findIndex(
      (id, index) => !isName(id) || !isName(messages[index].role) || ids.indexOf(id) < index,
    );
    // A rejection must never quote a message's content.
    if (bad >= 0) throw new Rejected(`chat ${chat}: message ${bad} needs a role and its own id`);
    await sql.begin(async (sql) => {
      // The lock lasts until commit, so positions become visible in order.
      const locked = await sql`select from chat where id = ${chat} for update`;
      if (locked.count === 0) throw new Rejected(`chat ${chat} does not exist`);
      const entries = await sql`select id from entry where chat = ${chat}`;
      const stored = new Set(entries.map((entry) => entry.id));
      const rows = messages
        .filter(({ id }) => !stored.has(id))
        .map((message, index) => ({
          chat,
          id: message.id,
          position: stored.size + index + 1,
          body: JSON.stringify(message),
        }));
      if (rows.length > 0) await sql`insert into entry ${sql(rows)}`;
    });
  },

  async read({ chat }) {
    const rows = await sql`select body, position from entry where chat = ${chat} order by position`;
    return rows.map(({ body, position }) => ({ message: JSON.parse(body), position }));
  },
});
