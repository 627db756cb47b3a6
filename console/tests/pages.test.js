import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Server, becomes, cells, eventually, grid, twoReadings, visit } from "./rig.js";

const listed = (page) => cells(page, ".listing tbody tr");

test("an empty server says what to do, and the tree then shows subjects with their rates", async (t) => {
  const server = await Server.start(t);
  const page = await visit(t, server.url);
  await page.getByText(`curl --data-binary @trades.csv ${server.url}api/tables/trades`).waitFor();
  const item = (name) => page.getByRole("treeitem", { name });
  await eventually(async () => {
    await server.publish("md/nyse", 0, 10);
    await server.run(["send", "/jobs/resize", '{"n": 1}']);
    const items = (await page.getByRole("treeitem").allTextContents()).join(" ");
    assert.match(items, /^jobs\S+\/s resize\S+\/s md\S+\/s nyse\S+\/s$/);
  });
  await item("md").click();
  await item("nyse").waitFor({ state: "detached" });
  await item("resize").click();
  await page.getByText("subscribe /jobs/resize").waitFor();
  await server.publish("elsewhere?project=other", 0, 1);
  await page.getByLabel("Project").selectOption("other");
  await becomes(() => page.getByRole("treeitem").allTextContents(), ["elsewhere"]);
});

test("subscribers are listed with their lag, the slowest first", async (t) => {
  const server = await Server.start(t);
  await server.publish("t", 0, 5000);
  const page = await visit(t, `${server.url}#/subscribers`);
  await page.getByText("No subscribers").waitFor();
  server.spawn("subscribe", "t", "--action", "fast");
  await server.run(["subscribe", "t", "--action", "slow", "--offset", "0", "--limit", "10"]);
  const lags = async () => (await listed(page)).map((row) => [row[1], row[3], row[5]]);
  await becomes(lags, [
    ["slow", "not connected", "4,990"],
    ["fast", "connected", "0"],
  ]);
});

test("the SQL box runs, saves, explains and cancels; a link to it runs nothing", async (t) => {
  const server = await Server.start(t);
  await server.publish("t", 0, 12_000);
  const page = await visit(t, `${server.url}#/sql?query=create view v as select n from t`);
  const run = async (query) => {
    await page.getByLabel("Query").fill(query);
    await page.keyboard.press("Control+Enter");
  };
  await twoReadings(page);
  assert.equal(await page.getByRole("treeitem").count(), 1);
  await page.getByRole("button", { name: "Run" }).click();
  await page.getByRole("treeitem", { name: "v" }).waitFor();
  await run("select sym, count(*), 9007199254740993 from t group by sym order by sym limit 1");
  await becomes(() => grid(page), [["1", "A", "4000", "9007199254740993"]]);
  await run("select n from t");
  await page.getByText("The first 10,000 rows").waitFor();
  const saved = page.waitForEvent("download");
  await page.getByRole("button", { name: "Save as CSV" }).click();
  assert.equal(
    readFileSync(await (await saved).path(), "utf8")
      .split("\n")
      .at(-2),
    "11999",
  );
  await run("explain select n from t where n > 1");
  await page.getByRole("heading", { name: "physical_plan" }).waitFor();
  await run("select cost from t");
  await page.getByRole("alert").filter({ hasText: "cost" }).waitFor();
  await run("select count(*) from t a, t b, t c where a.n + b.n + c.n = 5");
  await page.getByRole("button", { name: "Cancel" }).click();
  await page.getByText("Cancelled.").waitFor();
});

test("the cluster page shows a link, and raises an alarm when that is lost", async (t) => {
  const far = await Server.start(t, "--alias", "far");
  const page = await visit(t, `${(await Server.start(t, "--link", far.address)).url}#/cluster`);
  await becomes(async () => (await listed(page))[0].slice(0, 3), ["far", far.address, "connected"]);
  assert.equal(await page.getByLabel("has trouble").count(), 0);
  await far.kill();
  await page.getByLabel("has trouble").waitFor();
});

test("the keyboard alone finds, filters and pauses a table, and changes the theme", async (t) => {
  const server = await Server.start(t);
  for (const name of ["md/lse", "md/nyse", "orders"]) await server.publish(name, 0, 500);
  const page = await visit(t, server.url, { colorScheme: "dark" });
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await page.getByRole("treeitem", { name: "orders" }).waitFor();
  await press("/", "s", "e", "ArrowDown", "ArrowDown", "ArrowDown", "Enter");
  await page.getByRole("heading", { name: "md/nyse" }).waitFor();
  await press("f", "n", "<", "4", "0", "0", "Enter", "Escape");
  await becomes(async () => (await grid(page))[0][0], "399");
  await press("r", "PageDown");
  await page.getByRole("button", { name: "Resume" }).waitFor();
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.notEqual(await background(), "rgb(255, 255, 255)");
  await press("t", "?");
  await page.getByRole("dialog").waitFor();
  await press("Escape", "4");
  await page.reload();
  await page.getByRole("heading", { name: "Cluster" }).waitFor();
  assert.equal(await background(), "rgb(255, 255, 255)");
});

test("it says when the server is away, and carries on when that is back", async (t) => {
  const server = await Server.start(t);
  await server.publish("t", 0, 1);
  const page = await visit(t, `${server.url}#/table?name=t`);
  await becomes(async () => (await grid(page)).length, 1);
  await server.kill();
  await page.getByText("Trying again").waitFor();
  await server.serve(server.address);
  await server.publish("t", 1, 2);
  await becomes(async () => (await grid(page)).length, 2);
  await page.getByText("Trying again").waitFor({ state: "detached" });
});
