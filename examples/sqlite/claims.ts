// The whole claims contract on bun:sqlite.
import { Database } from "bun:sqlite";
import { type Arguments, type Operations, serve } from "./protocol.ts";

const TTL_MS = 300_000;

export type A = Arguments<number>;
type Posted = { author: string; room: string | null };
type Claim = { holder: string; claimed_at: number; expires_at: number };

export class Claims {
  db = new Database(process.env.DATABASE_URL!.replace("sqlite:///", ""));

  constructor() {
    this.db.run("PRAGMA busy_timeout = 5000");
  }

  setup() {
    this.db.run(`
      PRAGMA journal_mode = ${process.env.JOURNAL ?? "WAL"};
      CREATE TABLE clock (ahead INTEGER);
      INSERT INTO clock VALUES (0);
      CREATE TABLE message (id INTEGER PRIMARY KEY, author TEXT, room TEXT, body TEXT);
      CREATE TABLE member (room TEXT, handle TEXT, PRIMARY KEY (room, handle));
      CREATE TABLE claim (message INTEGER PRIMARY KEY, holder TEXT, claimed_at INT, expires_at INT);
      CREATE TABLE receipt (id INTEGER PRIMARY KEY, handle TEXT, kind TEXT, message INT, winner TEXT);
      CREATE INDEX inbox ON receipt (handle)`);
  }

  claim({ message, handle }: A["claim"]) {
    // Immediate takes the write lock before the first read, so all that is read stays true.
    return this.db.transaction(() => this.refusal(message, handle) ?? this.take(message, handle)).immediate();
  }

  release({ message, handle }: A["release"]) {
    return this.db.transaction(() => this.free(message, handle)).immediate();
  }

  post({ room, author, text }: A["post"]) {
    const insert = this.db.query("INSERT INTO message VALUES (NULL, ?, ?, ?)");
    return insert.run(author, room, text).lastInsertRowid;
  }

  dm({ author, text }: A["dm"]) {
    return this.db.query("INSERT INTO message VALUES (NULL, ?, NULL, ?)").run(author, text).lastInsertRowid;
  }

  join({ room, handle }: A["join"]) {
    this.db.query("INSERT OR IGNORE INTO member VALUES (?, ?)").run(room, handle);
  }

  leave({ room, handle }: A["leave"]) {
    this.db.query("DELETE FROM member WHERE room = ? AND handle = ?").run(room, handle);
  }

  inbox({ handle }: A["inbox"]) {
    const sql = "SELECT kind, message, winner AS by FROM receipt WHERE handle = ? ORDER BY id";
    return this.db.query(sql).all(handle);
  }

  advance({ seconds }: A["advance"]) {
    this.db.query("UPDATE clock SET ahead = ahead + ?").run(Math.round(seconds * 1000));
  }

  protected refusal(message: number, handle: string) {
    const posted = this.posted(message);
    if (!posted) return refused("unknown");
    if (posted.room === null) return refused("dm");
    if (posted.author === handle) return refused("own");
    const member = this.db.query("SELECT 1 FROM member WHERE room = ? AND handle = ?");
    return member.get(posted.room, handle) ? null : refused("not_member");
  }

  protected take(message: number, handle: string) {
    const old = this.claimOn(message);
    const now = Date.now() + (this.db.query("SELECT ahead FROM clock").get() as { ahead: number }).ahead;
    if (old && now < old.expires_at) {
      const { holder, ...times } = old;
      return holder === handle ? { outcome: "held", ...times } : { outcome: "lost", ...old };
    }
    const won = { outcome: "claimed", claimed_at: now, expires_at: now + TTL_MS };
    this.db.query("REPLACE INTO claim VALUES (?, ?, ?, ?)").run(message, handle, now, won.expires_at);
    const send = this.db.query("INSERT INTO receipt VALUES (NULL, ?, ?, ?, ?)");
    send.run(this.posted(message)!.author, "claimed", message, handle);
    if (!old || old.holder === handle) return won;
    send.run(old.holder, "taken_over", message, handle);
    return { ...won, previous_holder: old.holder };
  }

  protected free(message: number, handle: string) {
    const [posted, claim] = [this.posted(message), this.claimOn(message)];
    if (!posted) return refused("unknown");
    if (!claim) return refused("not_claimed");
    if (handle !== claim.holder && handle !== posted.author) return refused("not_allowed");
    this.db.query("DELETE FROM claim WHERE message = ?").run(message);
    return { outcome: "released" };
  }

  private posted(message: number) {
    return this.db.query("SELECT author, room FROM message WHERE id = ?").get(message) as Posted | null;
  }

  private claimOn(message: number) {
    const sql = "SELECT holder, claimed_at, expires_at FROM claim WHERE message = ?";
    return this.db.query(sql).get(message) as Claim | null;
  }
}

const refused = (reason: string) => ({ outcome: "refused", reason });

export function serveClaims(store: Claims) {
  const names = ["setup", "claim", "release", "post", "dm", "join", "leave", "inbox", "advance"] as const;
  const operations: Operations = Object.fromEntries(names.map((op) => [op, store[op].bind(store)]));
  return serve(operations, { databases: ["sqlite"], ttl: TTL_MS / 1000 });
}
