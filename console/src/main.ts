// Starts the console, and keeps its overview fresh.

import { Refusal, explain, request } from "./api";
import { h } from "./dom";
import { loginForm } from "./login";
import { Overview, type Reading } from "./overview";
import { Poller, pace } from "./poller";
import { Shell } from "./shell";

const REFRESH_MS = 1000;
/** Rates need two readings, so the second comes sooner. */
const SECOND_READING_MS = 300;

const banner = h("p", { class: "banner", role: "alert" });
const poller = new Poller(refresh, report);
let shown: { overview: Overview; shell: Shell } | undefined;

async function refresh(signal: AbortSignal): Promise<number> {
  const reading = (await (await request("console/overview", undefined, signal)).json()) as Reading;
  if (shown) {
    shown.overview.update(reading);
    shown.shell.update();
    return pace(REFRESH_MS, reading.ms);
  }
  const overview = new Overview(reading);
  shown = { overview, shell: new Shell(overview) };
  document.body.replaceChildren(banner, shown.shell.element);
  shown.shell.open();
  return SECOND_READING_MS;
}

function report(error: unknown): void {
  if (error instanceof Refusal && error.status === 401) {
    poller.stop();
    shown?.shell.close();
    document.body.replaceChildren(loginForm());
    document.querySelector<HTMLElement>("input")?.focus();
    return;
  }
  const text = error === undefined ? "" : `${explain(error).replace(/\.?$/, ".")} Trying again…`;
  if (banner.textContent !== text) banner.textContent = text;
}

document.body.replaceChildren(banner);
poller.start();
