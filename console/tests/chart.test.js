import assert from "node:assert/strict";
import { test } from "node:test";
import { tableFromIPC } from "@uwdata/flechette";
import { Server, becomes, filter, legend, visit } from "./rig.js";

test("it has a line for each key, which follows new rows, the choices and the filter", async (t) => {
  const server = await Server.start(t);
  await server.publish("t?filter_column=sym", 0, 3000);
  const page = await visit(t, `${server.url}#/table?name=t`);
  await becomes(() => legend(page), { offset: "2,999", A: "2,997.5", B: "2,998.5", C: "2,999.5" });
  await server.post("tables/t", "n,sym,price\n8,D,-2\n9,D,-1\n");
  await becomes(async () => (await legend(page)).D, "-1");
  await page.getByLabel("Value", { exact: true }).selectOption("n");
  await filter(page, "sym = 'D'");
  await becomes(() => legend(page), { offset: "3,001", D: "9" });
  await page.getByLabel("Scale").selectOption("% change");
  await becomes(async () => (await legend(page)).D, "12.50%");
  await page.getByLabel("Key", { exact: true }).selectOption("n");
  await filter(page, "");
  await page.getByText("The first 10 keys").waitFor();
});

test("it runs along a time column in that column's zone, also for a keyed view", async (t) => {
  const server = await Server.start(t);
  await server.run(["create", "t", "ts timestamp(ms, Asia/Tokyo), sym symbol, qty int32"]);
  await server.post(
    "sql",
    "create view v as select ts, sym, sum(qty) as total from t group by ts, sym",
  );
  await server.post("tables/t", "ts,sym,qty\n2027-01-04T00:00:00Z,A,1\n2027-01-04T01:00:00Z,A,2\n");
  const page = await visit(t, `${server.url}#/table?name=v`);
  await becomes(() => legend(page), { "Asia/Tokyo": "2027-01-04 10:00:00", A: "2" });
  await server.post("tables/t", "ts,sym,qty\n2027-01-04T01:00:00Z,A,5\n");
  await becomes(async () => (await legend(page)).A, "7");
});

test("many rows become few points, and no spike is lost", async (t) => {
  const server = await Server.start(t);
  const value = (_, nth) => ({ 31_337: 900, 70_001: -900 })[nth] ?? nth % 7;
  await server.post("tables/t", `y\n${Array.from({ length: 100_000 }, value).join("\n")}\n`);
  const page = await visit(t, server.url);
  const answered = page.waitForResponse(/points/);
  await page.getByRole("link", { name: "t", exact: true }).click();
  const points = tableFromIPC(await (await answered).body());
  const [, x, , min, max] = points.children.map((column) => [...column]);
  assert.ok(x.length > 500 && x.length <= 1026, `${x.length} points`);
  assert.ok(Math.abs(x[max.indexOf(900)] - 31_337) < 200);
  assert.ok(Math.abs(x[min.indexOf(-900)] - 70_001) < 200);
});
