// An adapter for own_contract.py. Replace each body with a call to your code.
// It has each of the contract's operations, with one more argument: `key`, new in each case.
import postgres from "postgres";
import { type Operations, serve } from "./protocol.js";

// deadheat starts one of these processes for each actor, with the URL of a scratch database.
const sql = postgres(process.env.DATABASE_URL!);

interface Stock {
  create: { key: string };
  reserve: { key: string; amount: number };
  remaining: { key: string };
}

const operations: Operations<Stock> = {
  // Called once on each database, before anything else.
  async setup() {
    await sql`create table stock (key text primary key, units integer)`;
  },

  // Optional. Called before any other call with this key.
  async create({ key }) {
    await sql`insert into stock values (${key}, 3)`;
  },

  async reserve({ key, amount }) {
    // One statement checks and writes. With two, both callers could reserve the last unit.
    const taken = await sql`
      update stock set units = units - ${amount} where key = ${key} and units >= ${amount}`;
    return taken.count === 1;
  },

  async remaining({ key }) {
    const [{ units }] = await sql`select units from stock where key = ${key}`;
    return units;
  },
};

await serve<Stock>(operations);
