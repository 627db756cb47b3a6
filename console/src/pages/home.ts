// The server at a glance.

import { project } from "../api";
import { h } from "../dom";
import { count, duration, inShell, perSecond, size } from "../format";
import { type Overview, type TableInfo, latest } from "../overview";
import {
  type Page,
  badge,
  command,
  empty,
  kind,
  listing,
  muted,
  section,
  simplePage,
  sparkline,
  tableLink,
  tile,
} from "../parts";

export const homePage = (): Page =>
  simplePage("Overview", (overview) => [tiles(overview), section("Tables", tables(overview))]);

function tiles({
  rows,
  bytes,
  messages,
  syncMs,
  connections,
  memory,
  reading,
}: Overview): HTMLElement {
  return h(
    "div",
    { class: "tiles" },
    tile("Rows in", perSecond(latest(rows.totals)), rows.totals),
    tile("Bytes in", `${size(latest(bytes.totals))}/s`, bytes.totals),
    tile("Messages", perSecond(latest(messages.totals)), messages.totals),
    reading.syncs !== null &&
      tile("Sync time", syncMs.length > 0 ? duration(latest(syncMs)) : "–", syncMs),
    tile("Connections", count(reading.connections), connections),
    reading.memory !== null && tile("Memory", size(reading.memory), memory),
  );
}

function tables({ status, rows, reading }: Overview): HTMLElement {
  if (status.tables.length === 0 && reading.projects.length > 1 && project === "default") {
    return empty(
      "No tables in this project",
      "Other projects have some. Choose one at the top right.",
    );
  }
  if (status.tables.length === 0) {
    const url = new URL(
      `api/tables/trades${project === "default" ? "" : `?project=${project}`}`,
      location.href,
    );
    const user = reading.user === null ? "" : ` -u ${inShell(reading.user)}`;
    return empty(
      "No tables yet",
      "Publish a CSV, JSON Lines or Arrow file in either of these ways, and a table is made from it. Or run tabletide demo for a made-up feed.",
      command("publish trades trades.csv"),
      `curl${user} --data-binary @trades.csv ${inShell(url.href)}`,
    );
  }
  const subscribers = Map.groupBy(status.subscriptions, ({ table }) => table);
  const lags = ({ table }: TableInfo): number[] =>
    subscribers.get(table)?.map(({ lag }) => lag) ?? [];
  const rate = ({ table }: TableInfo): number => latest(rows.of(table));
  return listing(
    status.tables,
    ["Table", ({ table }) => tableLink(table)],
    ["Storage", (info) => (info.failure === null ? badge(kind(info)) : badge("failed", "bad"))],
    ["Rows", (info) => (info.rows === null ? muted("–") : count(info.rows)), "number"],
    ["Size", (info) => (info.rows === null ? muted("–") : size(info.bytes)), "number"],
    ["Rate", (info) => (rate(info) > 0 ? perSecond(rate(info)) : muted("–")), "number"],
    ["", ({ table }) => sparkline(rows.of(table))],
    ["Subscribers", (info) => count(lags(info).length), "number"],
    [
      "Greatest lag",
      (info) =>
        lags(info).length > 0 ? count(lags(info).reduce((a, b) => Math.max(a, b))) : muted("–"),
      "number",
    ],
  );
}
