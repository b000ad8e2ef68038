// An adapter for deadheat's claims contract. Replace each body with a call to your code.
// Only `claim` is required. deadheat checks more as you add post, join, leave, dm and inbox.
import Database from "better-sqlite3";
import { type Operations, serve } from "./protocol.js";

// deadheat starts one of these processes for each actor, with the URL of a scratch database.
const db = new Database(process.env.DATABASE_URL!.replace("sqlite:///", ""), { timeout: 5000 });
const ttl = 300;

const operations: Operations = {
  // Called once on each database, before anything else.
  setup() {
    db.pragma("journal_mode = wal");
    db.exec("create table claim (message text primary key, holder text, expires_at integer)");
  },

  claim({ message, handle }) {
    const find = db.prepare("select holder from claim where message = ? and expires_at > ?");
    const take = db.prepare("insert or replace into claim values (?, ?, ?)");
    const decide = db.transaction(() => {
      const live = find.get(message, Date.now()) as { holder: string } | undefined;
      if (live) return live.holder === handle ? { outcome: "held" } : { outcome: "lost", ...live };
      take.run(message, handle, Date.now() + ttl * 1000);
      return { outcome: "claimed" };
    });
    // Immediate takes the write lock first. A transaction that has read cannot wait for that lock.
    return decide.immediate();
  },

  release({ message, handle }) {
    const free = db.prepare("delete from claim where message = ? and holder = ?");
    return free.run(message, handle).changes === 1;
  },

  // Lets deadheat test expiry without waiting: every claim gets this much older.
  advance({ seconds }) {
    db.prepare("update claim set expires_at = expires_at - ?").run(Math.round(seconds * 1000));
  },
};

await serve(operations, { databases: ["sqlite"], ttl });
