// Small pieces that several pages show.

import { project } from "./api";
import { type Child, h, patch, svg } from "./dom";
import { count, inShell, relative } from "./format";
import type { Overview, TableInfo } from "./overview";
import { link } from "./route";

/** The rows of a listing. The command lists them all. */
const LISTED = 500;
const DEFAULT_SERVER = ["127.0.0.1:8848", "localhost:8848"];

/** What the shell shows beside the tree. */
export interface Page {
  element: HTMLElement;
  title: string;
  update?(overview: Overview): void;
  /** By key. */
  shortcuts?: Record<string, () => void>;
  /** For a new theme. */
  redraw?(): void;
  close?(): void;
}

export type Tone = "good" | "warn" | "bad" | "plain";

export const badge = (text: string, tone: Tone = "plain"): HTMLElement =>
  h("span", { class: `badge ${tone}` }, text);

export const tableLink = (name: string): HTMLElement =>
  h("a", { href: link("table", { name }) }, relative(name));

export const muted = (text: string): HTMLElement => h("span", { class: "muted" }, text);

export function kind({ storage, shape }: TableInfo): string {
  return storage === "view" && shape === "changing" ? "keyed view" : storage;
}

export function sparkline(values: number[]): SVGElement {
  const top = Math.max(...values) || 1;
  const step = 100 / Math.max(1, values.length - 1);
  const line = values
    .map((value, nth) => `${(nth * step).toFixed(1)},${(19 - (17 * value) / top).toFixed(1)}`)
    .join(" ");
  const isDrawn = values.length > 1 && values.some((value) => value > 0);
  return svg(
    "svg",
    { class: "spark", viewBox: "0 0 100 20", preserveAspectRatio: "none", "aria-hidden": "true" },
    isDrawn && svg("polygon", { points: `0,20 ${line} 100,20` }),
    isDrawn && svg("polyline", { points: line }),
  );
}

/** A heading, how to show an item under it, and whether that is a number. */
export type Field<Item> = [heading: string, show: (item: Item) => Child, align?: "number"];

export function listing<Item>(items: Item[], ...fields: Field<Item>[]): HTMLElement {
  const row = (item: Item): HTMLElement =>
    h("tr", {}, ...fields.map(([, show, align]) => h("td", { class: align }, show(item))));
  const headings = fields.map(([heading, , align]) =>
    h("th", { class: align, scope: "col" }, heading),
  );
  const more = items.length - LISTED;
  return h(
    "div",
    { class: "listing" },
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, ...headings)),
      h("tbody", {}, ...items.slice(0, LISTED).map(row)),
    ),
    more > 0 &&
      h(
        "p",
        { class: "muted" },
        `${count(more)} more are not shown; tabletide status lists them all.`,
      ),
  );
}

export const section = (heading: string, ...children: Child[]): HTMLElement =>
  h("section", {}, h("h2", {}, heading), ...children);

/** Says that there is nothing to show, and what to do about it. */
export function empty(heading: string, advice: string, ...commands: string[]): HTMLElement {
  return h(
    "div",
    { class: "empty" },
    h("h3", {}, heading),
    h("p", {}, advice),
    ...commands.map((line) => h("pre", {}, line)),
  );
}

/** The command, as it would be typed for this server and project. */
export function command(words: string): string {
  const server = DEFAULT_SERVER.includes(location.host)
    ? ""
    : ` --server ${inShell(location.host)}`;
  return `tabletide${server}${project === "default" ? "" : ` --project ${inShell(project)}`} ${words}`;
}

/** A page that is drawn afresh from each reading. */
export function simplePage(title: string, draw: (overview: Overview) => Child[]): Page {
  const body = h("div", { class: "scrolls" });
  return {
    title,
    element: h("div", { class: "page" }, h("header", {}, h("h1", {}, title)), body),
    update: (overview) => patch(body, ...draw(overview)),
  };
}

export function tile(label: string, value: string, history: number[] = []): HTMLElement {
  return h("div", { class: "tile" }, muted(label), h("strong", {}, value), sparkline(history));
}

export function showDialog(heading: string, body: HTMLElement, note: Child = ""): void {
  const footer = h(
    "form",
    { method: "dialog" },
    h("span", { class: "muted" }, note),
    h("button", {}, "Close"),
  );
  const dialog = h(
    "dialog",
    { "aria-label": heading, closedby: "any" },
    h("h2", {}, heading),
    body,
    footer,
  );
  dialog.addEventListener("close", () => dialog.remove());
  document.body.appendChild(dialog).showModal();
}
