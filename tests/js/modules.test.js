import assert from "node:assert/strict";
import { globSync } from "node:fs";
import { test } from "node:test";

const ROOT_URL = new URL("../../static/js/", import.meta.url);

test("only entry modules access the page on import", async () => {
  const paths = globSync("**/*.js", { cwd: ROOT_URL, exclude: ["pages/*", "workspace/main.js"] });
  assert.ok(paths.length > 0);
  // Node.js has no `document`, `addEventListener` or `matchMedia`, so any use of them throws.
  for (const path of paths) await assert.doesNotReject(import(new URL(path, ROOT_URL)), path);
});
