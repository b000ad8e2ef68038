// Claims alone, on Node and better-sqlite3: node lease.mjs immediate, or deferred for the race.
import { createInterface } from "node:readline";
import Database from "better-sqlite3";

const db = new Database(process.env.DATABASE_URL.replace("sqlite:///", ""));

const claim = db.transaction(({ message, handle }) => {
  if (db.prepare("SELECT 1 FROM lease WHERE id = ?").get(message)) return false;
  db.prepare("INSERT INTO lease VALUES (?, ?)").run(message, handle);
  return true;
});

const operations = {
  describe: () => ({ ops: ["setup", "claim"], databases: ["sqlite"] }),
  setup: () => void db.exec("PRAGMA journal_mode = WAL; CREATE TABLE lease (id TEXT, holder TEXT)"),
  claim: claim[process.argv[2]],
};

for await (const line of createInterface({ input: process.stdin })) {
  const { op, args } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ ok: operations[op](args) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: { kind: "failed", message: error.code } }));
  }
}
