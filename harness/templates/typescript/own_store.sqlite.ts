// An adapter for own_contract.py. Replace each body with a call to your code.
// It has each of the contract's operations, with one more argument: `key`, new in each case.
import Database from "better-sqlite3";
import { type Operations, serve } from "./protocol.js";

// deadheat starts one of these processes for each actor, with the URL of a scratch database.
const db = new Database(process.env.DATABASE_URL!.replace("sqlite:///", ""), { timeout: 5000 });

interface Stock {
  create: { key: string };
  reserve: { key: string; amount: number };
  remaining: { key: string };
}

const operations: Operations<Stock> = {
  // Called once on each database, before anything else.
  setup() {
    db.pragma("journal_mode = wal");
    db.exec("create table stock (key text primary key, units integer)");
  },

  // Optional. Called before any other call with this key.
  create({ key }) {
    db.prepare("insert into stock values (?, 3)").run(key);
  },

  reserve({ key, amount }) {
    // One statement checks and writes. With two, both callers could reserve the last unit.
    const take = db.prepare("update stock set units = units - ? where key = ? and units >= ?");
    return take.run(amount, key, amount).changes === 1;
  },

  remaining({ key }) {
    return db.prepare("select units from stock where key = ?").pluck().get(key);
  },
};

await serve<Stock>(operations, { databases: ["sqlite"] });
