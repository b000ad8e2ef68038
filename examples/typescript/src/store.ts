// The correct store, on postgres.js.
import postgres from "postgres";
import { serveStore } from "./serve.js";

await serveStore(postgres(process.env.DATABASE_URL!));
