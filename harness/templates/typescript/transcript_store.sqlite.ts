// An adapter for deadheat's transcript contract. Replace each body with a call to your code.
// These three are required. deadheat checks more as you add append_once, finalize, persist_turn,
// count_user_messages and next_position.
import Database from "better-sqlite3";
import { type Operations, Rejected, serve } from "./protocol.js";

// deadheat starts one of these processes for each actor, with the URL of a scratch database.
const db = new Database(process.env.DATABASE_URL!.replace("sqlite:///", ""), { timeout: 5000 });

const isName = (value: unknown) => typeof value === "string" && value !== "";

const operations: Operations = {
  // Called once on each database, before anything else.
  setup() {
    db.pragma("journal_mode = wal");
    db.exec(`
      create table entry (
        chat text, id text, position integer, body text,
        primary key (chat, id), unique (chat, position)
      )`);
  },

  // A chat is just its entries here, so there is nothing to create.
  create_chat() {},

  persist({ chat, messages }) {
    const ids = messages.map((message) => message?.id);
    const bad = ids.findIndex(
      (id, index) => !isName(id) || !isName(messages[index].role) || ids.indexOf(id) < index,
    );
    // A rejection must never quote a message's content.
    if (bad >= 0) throw new Rejected(`chat ${chat}: message ${bad} needs a role and its own id`);
    const append = db.prepare(`
      insert into entry select @chat, @id, coalesce(max(position), 0) + 1, @body
      from entry where chat = @chat on conflict (chat, id) do nothing`);
    const appendAll = db.transaction(() => {
      for (const each of messages) append.run({ chat, id: each.id, body: JSON.stringify(each) });
    });
    // Immediate takes the write lock first. A transaction that has read cannot wait for that lock.
    appendAll.immediate();
  },

  read({ chat }) {
    const entries = db.prepare("select body, position from entry where chat = ? order by position");
    const rows = entries.all(chat) as { body: string; position: number }[];
    return rows.map(({ body, position }) => ({ message: JSON.parse(body), position }));
  },
};

await serve(operations, { databases: ["sqlite"] });
