import pg from "pg";

const client = new pg.Client({ connectionString: process.env.DATABASE_URL });
await client.connect();
await client.query(`
  create table coupon (code text primary key, uses_left int not null);
  create table redemption (
    id serial primary key,
    code text not null references coupon,
    customer text not null,
    created_at timestamptz not null default now()
  )`);
await client.end();
