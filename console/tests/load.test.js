import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { tableFromArrays, tableToIPC } from "@uwdata/flechette";
import { Server, becomes, legend, offsets, visit } from "./rig.js";

const BATCH_ROWS = 20_000;
const ROWS_A_SECOND = 1_000_000;
const BATCHES = 400;
const END_BYTES = 8;

/** The start of an Arrow stream, with one batch; and a batch that can follow any number of times. */
function stream() {
  const each = (make) => Array.from({ length: BATCH_ROWS }, (_, nth) => make(nth));
  const columns = {
    sym: each((nth) => `S${nth % 8}`),
    price: Float64Array.from(each((nth) => 10 * (nth % 8) + Math.sin(nth))),
    qty: Int32Array.from(each((nth) => nth)),
  };
  const bytes = (options) => tableToIPC(tableFromArrays(columns, options)).subarray(0, -END_BYTES);
  const start = bytes();
  const twice = Object.entries(columns).map(([name, values]) => [
    name,
    values.constructor.from([...values, ...values]),
  ]);
  const longer = tableToIPC(
    tableFromArrays(Object.fromEntries(twice), { maxBatchRows: BATCH_ROWS }),
  );
  return [start, longer.subarray(start.length, -END_BYTES)];
}

/** Runs in the page, and notes when each frame is drawn and when the top row changes. */
function watch() {
  const seen = (window.seen = { frames: [], changes: 0, top: "" });
  const frame = (at) => {
    const top = document.querySelector("regular-table tbody th")?.textContent;
    seen.changes += top !== seen.top;
    seen.top = top;
    seen.frames.push(at);
    requestAnimationFrame(frame);
  };
  requestAnimationFrame(frame);
}

// How smooth it is depends on the build and on the machine, so that is reported and not judged.
test("on a table that is offered a million rows a second, it is sent only a screenful", async (t) => {
  const server = await Server.start(t);
  await server.run(["create", "t", "sym symbol, price float64, qty int32"]);
  const page = await visit(t, `${server.url}#/table?name=t`);
  await page.getByText("No rows yet").waitFor();
  const sizes = [];
  page.on("response", (response) => sizes.push(Number(response.headers()["content-length"])));
  await page.evaluate(watch);

  const [[start, batch], publisher, began] = [
    stream(),
    server.spawn("publish", "t"),
    performance.now(),
  ];
  for (let nth = 0; nth < BATCHES; nth++) {
    if (!publisher.stdin.write(nth === 0 ? start : batch)) await once(publisher.stdin, "drain");
    await sleep(began + (1000 * (nth + 1) * BATCH_ROWS) / ROWS_A_SECOND - performance.now());
  }
  publisher.stdin.end();
  await becomes(async () => (await offsets(page))[0], BATCHES * BATCH_ROWS - 1);
  const seconds = (performance.now() - began) / 1000;
  const { frames, changes } = await page.evaluate(() => window.seen);
  await becomes(async () => (await legend(page)).offset, "7,999,999");

  const sent = sizes.reduce((a, b) => a + b);
  const gaps = frames
    .slice(1)
    .map((at, nth) => at - frames[nth])
    .sort((a, b) => a - b);
  const rate = (count) => Math.round(count / seconds).toLocaleString("en");
  t.diagnostic(
    `each second: ${rate(BATCHES * BATCH_ROWS)} rows, ${rate(sent)} bytes to the page, ` +
      `${rate(changes)} new screens, ${rate(frames.length)} frames; ` +
      `p99 between frames ${gaps[Math.floor(0.99 * gaps.length)].toFixed(0)} ms`,
  );
  assert.ok(changes >= 5, `${changes} new screens`);
  assert.ok(sent / seconds < 500_000, `${sent} bytes in ${seconds} s`);
});
