// A coupon that is redeemed twice, through the driver that the argument names. The tests find a line
// by the comment at its end.
import { createServer } from "node:http";

const url = process.env.DATABASE_URL;

const drivers = {
  async pg() {
    const pool = new (await import("pg")).Pool({ connectionString: url });
    const query = (sql, ...values) => pool.query(sql, values); // pg helper
    return async () => {
      const { rows } = await query("select uses from coupon where id = $1", 1); // pg read
      await query("update coupon set uses = $1 where id = 1", rows[0].uses + 1); // pg write
    };
  },
  async postgres() {
    const sql = (await import("postgres")).default(url);
    return async () => {
      const [{ uses }] = await sql`select uses from coupon where id = ${1}`; // postgres read
      await sql`update coupon set uses = ${uses + 1} where id = 1`; // postgres write
    };
  },
  async sequelize() {
    const { Sequelize, INTEGER } = await import("sequelize");
    const options = { tableName: "coupon", timestamps: false };
    const Coupon = new Sequelize(url, { logging: false }).define("c", { uses: INTEGER }, options);
    return async () => {
      const coupon = await Coupon.findByPk(1); // sequelize read
      await coupon.update({ uses: coupon.uses + 1 }); // sequelize write
    };
  },
  async knex() {
    const knex = (await import("knex")).default({ client: "pg", connection: url });
    return async () => {
      const { uses } = await knex("coupon").where({ id: 1 }).first("uses"); // knex read
      await knex("coupon").where({ id: 1 }).update({ uses: uses + 1 }); // knex write
    };
  },
  async drizzle() {
    const { integer, pgTable } = await import("drizzle-orm/pg-core");
    const db = (await import("drizzle-orm/postgres-js")).drizzle(url);
    const coupon = pgTable("coupon", { uses: integer() });
    return async () => {
      const [{ uses }] = await db.select().from(coupon); // drizzle read
      await db.update(coupon).set({ uses: uses + 1 }); // drizzle write
    };
  },
  // Each request waits for the one connection, and gets it inside the other's callback.
  async queue() {
    const pool = new (await import("pg")).Pool({ connectionString: url, max: 1 });
    const [read, write] = ["select uses from coupon", "update coupon set uses = $1"];
    const one = async () => {
      const { rows } = await pool.query(read); // one read
      await pool.query(write, [rows[0].uses + 1]); // one write
    };
    const two = async () => {
      const { rows } = await pool.query(read); // two read
      await pool.query(write, [rows[0].uses + 2]); // two write
    };
    return (path) => (path === "/one" ? one() : two());
  },
  async crash() {
    const pool = new (await import("pg")).Pool({ connectionString: url });
    return async () => {
      if ((await pool.query("select from coupon where id = 2")).rowCount) return;
      await pool.query("insert into coupon values (2, 0)"); // crash write
    };
  },
  async mysql2() {
    const pool = (await import("mysql2/promise")).createPool(url);
    const read = `select uses from coupon where id = ?${process.env.LOCK ?? ""}`;
    return async () => {
      const db = await pool.getConnection();
      await db.beginTransaction();
      const [[{ uses }]] = await db.execute(read, [1]); // mysql2 read
      await db.query("update coupon set uses = ? where id = 1", [uses + 1]); // mysql2 write
      await db.commit();
      db.release();
    };
  },
  async mysql2_pool() {
    const pool = (await import("mysql2/promise")).createPool({ uri: url, connectionLimit: 1 });
    const write = "update coupon set uses = ? where id = 1 and ? > '' and ? is null";
    return async () => {
      const [[{ uses }]] = await pool.query("select uses from coupon"); // mysql2_pool read
      await pool.execute(write, [uses + 1, "é", null]); // mysql2_pool write
    };
  },
  async sqlite() {
    const { createRequire } = await import("node:module");
    const Database = createRequire(import.meta.url)(process.env.BETTER_SQLITE);
    const db = new Database(url.replace("sqlite:///", ""));
    return async () => {
      const { uses } = db.prepare("select uses from coupon").get(); // sqlite read
      db.prepare("update coupon set uses = ?").run(uses + 1); // sqlite write
    };
  },
};

const redeem = await drivers[process.argv[2]]();
createServer(async (request, response) => {
  try {
    if (request.method === "POST") await Promise.resolve(request.url).then(redeem);
  } catch (error) {
    console.error(error);
    response.statusCode = 500;
  }
  response.end();
}).listen(process.env.PORT, "127.0.0.1");
