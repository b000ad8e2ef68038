import express from "express";
import pg from "pg";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const app = express();
app.use(express.json());

app.post("/coupons/:code/redeem", async (req, res) => {
  const { code } = req.params;
  const client = await pool.connect();
  try {
    await client.query("begin");
    const found = await client.query("select uses_left from coupon where code = $1", [code]);
    if (!(found.rows[0]?.uses_left > 0)) {
      await client.query("rollback");
      return res.status(409).json({ error: "used up" });
    }
    await client.query("update coupon set uses_left = uses_left - 1 where code = $1", [code]);
    const made = await client.query(
      "insert into redemption (code, customer) values ($1, $2) returning id, created_at",
      [code, req.body.customer],
    );
    await client.query("commit");
    res.status(201).json(made.rows[0]);
  } catch (error) {
    await client.query("rollback");
    throw error;
  } finally {
    client.release();
  }
});

let usedUp = 0;
setInterval(async () => {
  usedUp = (await pool.query("select 1 from coupon where uses_left = 0")).rowCount;
}, 200);
app.get("/stock", (req, res) => res.json({ usedUp }));

app.listen(process.env.PORT ?? 3000, "127.0.0.1");
