import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Server, becomes, eventually, filter, grid, offsets, twoReadings, visit } from "./rig.js";

const top = async (page) => (await offsets(page))[0];

async function table(t, rows, name = "t") {
  const server = await Server.start(t);
  await server.publish("t", 0, rows);
  return [server, await visit(t, `${server.url}#/table?name=${name}`)];
}

/** Each row is the one at its offset, and the next is `step` before it. */
async function checkRows(page, step = 1) {
  const rows = await grid(page);
  assert.ok(rows.length > 5);
  const wanted = rows.map((_, nth) => String(rows[0][0] - step * nth));
  assert.deepEqual(
    rows.map(([offset, n]) => [offset, n]),
    wanted.map((n) => [n, n]),
  );
}

async function scroll(page, pixels, until, step) {
  await page.locator("regular-table").hover();
  await eventually(async () => {
    await page.mouse.wheel(0, pixels);
    assert.ok(until(await offsets(page)));
  });
  await checkRows(page, step);
}

test("new rows come in at the top, unless it is paused", async (t) => {
  const [server, page] = await table(t, 100);
  await becomes(async () => (await grid(page))[0], ["99", "99", "A", "99.5"]);
  await server.publish("t", 100, 103);
  await becomes(() => top(page), 102);
  await checkRows(page);
  await page.getByRole("button", { name: "Pause" }).click();
  await server.publish("t", 103, 5000);
  await page.getByText("5,000 rows").waitFor();
  await twoReadings(page);
  assert.equal(await top(page), 102);
  await page.getByRole("button", { name: "Resume" }).click();
  await becomes(() => top(page), 4999);
  await checkRows(page);
});

test("scrolling pauses and goes through the whole history, and scrolling back resumes", async (t) => {
  const [server, page] = await table(t, 1500);
  await becomes(() => top(page), 1499);
  await scroll(page, 3000, (shown) => shown.includes(0));
  await page.getByRole("button", { name: "Resume" }).waitFor();
  await server.publish("t", 1500, 1510);
  await scroll(page, -9000, ([first]) => first === 1509);
  await page.getByRole("button", { name: "Pause" }).waitFor();
});

test("an offset or the slider goes anywhere, and scrolling goes on both ways from there", async (t) => {
  const [, page] = await table(t, 200_000);
  await becomes(() => top(page), 199_999);
  await page.getByLabel("Go to offset").fill("70,000");
  await page.keyboard.press("Enter");
  await becomes(() => top(page), 70_000);
  // Newer rows are fetched too, and must not move it.
  await twoReadings(page);
  await becomes(() => top(page), 70_000);
  await scroll(page, -2000, ([first]) => first > 70_500);
  await scroll(page, 4000, ([first]) => first < 69_500);
  await page.getByRole("slider").fill("12");
  await twoReadings(page);
  await becomes(() => top(page), 12);
});

test("a filter searches the history and passes new rows; a bad one says why", async (t) => {
  const [server, page] = await table(t, 200_000);
  await filter(page, "n in (3, 90000, 200007)");
  await becomes(() => offsets(page), [90_000, 3]);
  await server.publish("t", 200_000, 200_010);
  await becomes(() => offsets(page), [200_007, 90_000, 3]);
  await page.reload();
  await becomes(() => offsets(page), [200_007, 90_000, 3]);
  await filter(page, "sym = 'B' and _offset < 3000");
  await becomes(() => top(page), 2998);
  await scroll(page, 4000, (shown) => shown.includes(1), 3);
  await filter(page, "n < 0");
  await page.getByText("No row passes the filter").waitFor();
  await filter(page, "cost > 1");
  await page
    .getByRole("alert")
    .filter({ hasText: /cost.*price/ })
    .waitFor();
});

test("views and blink tables are live, and those without a history can be sorted", async (t) => {
  const [server, page] = await table(t, 300);
  await server.post("sql", "create view only_a as select n from t where sym = 'A'");
  await server.post(
    "sql",
    "create view sums as select n % 100 as k, sum(n) as total from t group by k",
  );
  await page.getByRole("treeitem", { name: "only_a" }).click();
  await becomes(() => top(page), 297);
  await checkRows(page, 3);
  await page.getByRole("treeitem", { name: "sums" }).click();
  await page.getByRole("columnheader", { name: "total" }).click();
  await becomes(async () => (await grid(page))[0], ["1", "0", "300"]);
  await server.publish("t", 300, 301);
  await becomes(async () => (await grid(page))[0], ["1", "1", "303"]);
  await page.locator("regular-table").press("End");
  await becomes(async () => (await grid(page)).at(-1), ["100", "0", "600"]);
  await server.publish("b?storage=blink", 0, 9);
  await page.getByRole("treeitem", { name: /^b/ }).click();
  await server.publish("b", 9, 10);
  await becomes(() => grid(page), [["1", "9", "A", "9.5"]]);
});

test("it follows a table that gains a column, is trimmed, is dropped and is made again", async (t) => {
  const [server, page] = await table(t, 3);
  await becomes(() => offsets(page), [2, 1, 0]);
  await server.run(["alter", "t", "--add", "venue symbol"]);
  await page.getByRole("columnheader", { name: "venue" }).waitFor();
  await server.run(["trim", "t", "--before", "2"]);
  await becomes(() => offsets(page), [2]);
  await server.run(["drop", "t"]);
  await server.run(["create", "t", "n int64, sym symbol, price float64, venue symbol"]);
  await server.post("tables/t", '{"n": 7}');
  await becomes(() => grid(page), [["0", "7", "", "", ""]]);
  await server.run(["drop", "t"]);
  await page.getByText("There is no table t").waitFor();
});

test("every type is shown as the command prints it", async (t) => {
  const stored = (name) =>
    readFileSync(`${import.meta.dirname}/../../crates/cli/tests/stored/${name}`, "utf8");
  const server = await Server.start(t);
  await server.run(["create", "t", stored("types.columns")]);
  await server.post("tables/t", stored("types.jsonl"));
  const page = await visit(t, `${server.url}#/table?name=t`, {
    viewport: { width: 6000, height: 800 },
  });
  const shown = await eventually(async () => {
    const rows = await grid(page);
    assert.equal(rows.at(-1).length, 27);
    return rows.flat();
  });
  for (const value of [
    "-9223372036854775808",
    "9223372036854775807",
    "18446744073709551615",
    "-123456789012345678901234567890123456.78",
    "1969-12-31T23:59:59.999999999",
    "2027-01-04T23:30:00.123+09:00",
    'a,"b"\\nżółw',
    "[[1.5],[],null]",
  ]) {
    assert.ok(shown.includes(value), `${value} in ${shown}`);
  }
  assert.equal(await page.locator("tr", { hasText: /^1$/ }).locator("td.null").count(), 26);
  await page.getByRole("cell", { name: "żółw" }).dblclick();
  assert.ok((await page.getByRole("definition").allTextContents()).includes('a,"b"\nżółw'));
});

test("markup in cells, keys, columns and names stays text", async (t) => {
  const markup = "<img src=x onerror=alert(1)>";
  const server = await Server.start(t);
  const path = `tables/${encodeURIComponent(markup)}?filter_column=${encodeURIComponent(markup)}`;
  await server.post(path, JSON.stringify({ [markup]: markup, n: 1 }));
  const page = await visit(t, server.url);
  await page.getByRole("link", { name: markup }).click();
  await becomes(() => grid(page), [["0", markup, "1"]]);
  for (const place of ["h1", "regular-table th", ".u-label", "[role=treeitem]"]) {
    await page.locator(place, { hasText: markup }).waitFor();
  }
  await filter(page, `"${markup}!" > 1`);
  await page.getByRole("alert").filter({ hasText: markup }).waitFor();
  assert.equal(await page.locator("img[src=x]").count(), 0);
});
