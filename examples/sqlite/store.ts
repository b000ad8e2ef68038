import { Claims, serveClaims } from "./claims.ts";

await serveClaims(new Claims());
