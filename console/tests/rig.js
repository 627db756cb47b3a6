// A real server and a page of Chromium, for one test.

import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const ROOT = resolve(import.meta.dirname, "../..");
const PROGRAM = resolve(ROOT, process.env.TABLETIDE_PROGRAM ?? "target/debug/tabletide");
/** Far longer than anything should take, so that only a hang reaches it. */
const PATIENCE_MS = 60_000;

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], {
  encoding: "utf8",
}).trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

export class Server {
  #folder = mkdtempSync(join(tmpdir(), "tabletide-console-"));
  #children = [];

  constructor(test) {
    test.after(async () => {
      await this.kill();
      rmSync(this.#folder, { recursive: true });
    });
  }

  static async start(test, ...options) {
    return new Server(test).serve("127.0.0.1:0", ...options);
  }

  async serve(listen, ...options) {
    const child = this.spawn("serve", "--listen", listen, ...options);
    const [line] = await once(createInterface(child.stdout), "line");
    this.address = line.replace("listening on ", "");
    this.url = `http://${this.address}/`;
    return this;
  }

  #options() {
    const env = { ...process.env, TABLETIDE_SERVER: this.address };
    return { cwd: this.#folder, env };
  }

  /** Starts a command that goes on until the server is killed. */
  spawn(...words) {
    const child = spawn(PROGRAM, words, { ...this.#options(), stdio: ["pipe", "pipe", "ignore"] });
    this.#children.push([child, once(child, "exit")]);
    return child;
  }

  async run(words, input) {
    const running = promisify(execFile)(PROGRAM, words, this.#options());
    running.child.stdin.end(input);
    return (await running).stdout;
  }

  async kill() {
    for (const [child, exited] of this.#children.splice(0)) {
      child.kill("SIGKILL");
      await exited;
    }
  }

  async post(path, body, headers) {
    const response = await fetch(`${this.url}api/${path}`, { method: "POST", body, headers });
    const text = await response.text();
    assert.ok(response.ok, text);
    return text;
  }

  /** Publishes rows `n, sym, price` for each `n` from `start` up to `end`. */
  publish(table, start, end) {
    const row = (_, nth) => `${start + nth},${"ABC"[(start + nth) % 3]},${start + nth}.5\n`;
    return this.post(
      `tables/${table}`,
      `n,sym,price\n${Array.from({ length: end - start }, row).join("")}`,
    );
  }
}

/** The test fails if the page throws, or breaks its own policy. */
export async function visit(test, url, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  const [page, faults] = [await context.newPage(), []];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (said) => said.text().includes("Security Policy") && faults.push(said.text()));
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** Tries until `check` passes, and returns what it gives. */
export async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(25)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Waits until `look` gives `wanted`. */
export const becomes = (look, wanted) =>
  eventually(async () => assert.deepEqual(await look(), wanted));

export const cells = (page, selector) =>
  page.evaluate((selector) => {
    const rows = [...document.querySelectorAll(selector)];
    const pane = rows[0]?.closest("regular-table");
    // The grid keeps a spare row below its edge.
    const edge = pane ? pane.getBoundingClientRect().top + pane.clientHeight - 1 : Infinity;
    const seen = rows.filter((row) => row.getBoundingClientRect().top < edge);
    return seen.map((row) => [...row.children].map((cell) => cell.textContent));
  }, selector);

/** The rows in the grid, each with its offset first. */
export const grid = (page) => cells(page, "regular-table tbody tr");

export const offsets = async (page) => (await grid(page)).map(([offset]) => Number(offset));

export const legend = async (page) => Object.fromEntries(await cells(page, ".u-legend .u-series"));

/** Lets the page ask the server for its overview twice, as proof that time has passed. */
export async function twoReadings(page) {
  await page.waitForResponse(/overview/);
  await page.waitForResponse(/overview/);
}

export async function filter(page, where) {
  await page.getByLabel("Filter").fill(where);
  await page.keyboard.press("Enter");
}
