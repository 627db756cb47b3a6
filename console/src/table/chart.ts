// A live chart of one number column, with a line for each value of a key.

import type { Table } from "@uwdata/flechette";
import { type Column, columnsOf, explain, request } from "../api";
import { h } from "../dom";
import { count, isNumber, isTime } from "../format";
import type { TableInfo } from "../overview";
import { Poller, pace } from "../poller";
import type { Source } from "./feed";
import { Lines, type Summary, asChange } from "./lines";
import { Plot } from "./plot";

const FRAME_MS = 200;
/** What a frame may cost the server. If its rows would cost more, it gets only the newest. */
const WORK_MS = 20;
const LEAST_ROWS = 2000;
/** Numbers that nobody would chart first. */
const LABEL = /^(id|year|month|day|hour|minute)$|_id$/i;
const SPANS: [string, string][] = [
  ["", "all"],
  ["10000", "10 seconds"],
  ["60000", "minute"],
  ["600000", "10 minutes"],
  ["3600000", "hour"],
  ["86400000", "day"],
];

interface About {
  ms: number;
  identity: string;
  read: [start: number, end: number];
  isPartial: boolean;
  keys: (string | null)[];
  hasOtherKeys: boolean;
  width: number;
}

/** What has been gathered since the choices last changed. */
interface Gathered {
  lines: Lines;
  last?: About;
  /** How many rows were read at first, if there were more. */
  firstRows?: number;
  hasOtherKeys?: boolean;
  hasGaps?: boolean;
  /** How many rows the next frame can afford. */
  most?: number;
}

function choice(
  label: string,
  options: [string, string][],
  chosen: string | null | undefined,
): HTMLSelectElement {
  return h(
    "select",
    { "aria-label": label },
    ...options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

const named = (columns: Column[]): [string, string][] => columns.map(({ name }) => [name, name]);

function* points(table: Table): Generator<[line: number, summary: Summary]> {
  const columns = table.children.map((column) => column.toArray() as ArrayLike<number>);
  for (let row = 0; row < table.numRows; row++) {
    const [line = 0, x = 0, y = 0, min = 0, max = 0] = columns.map((column) => column[row]);
    yield [line, { x, y, min, max }];
  }
}

export class Chart {
  readonly #y: HTMLSelectElement;
  readonly #key: HTMLSelectElement;
  readonly #x: HTMLSelectElement;
  readonly #span = choice(
    "Period",
    SPANS.map(([ms, text]) => [ms, ms ? `last ${text}` : text]),
    "",
  );
  readonly #scale = choice(
    "Scale",
    [
      ["", "values"],
      ["change", "% change"],
    ],
    "",
  );
  readonly #note = h("span", { class: "muted note" });
  readonly #plot = new Plot();
  readonly #poller = new Poller(
    (signal) => this.#step(signal),
    (error) => this.#explain(error),
  );
  readonly element: HTMLElement;
  #gathered: Gathered = { lines: new Lines(1, undefined) };
  #isLive = true;

  constructor(
    private readonly info: TableInfo,
    private readonly hasOffsets: boolean,
    private source: Source,
  ) {
    const { columns, filter_column, time_column, view } = info;
    const [numbers, times] = [
      columns.filter(({ type }) => isNumber(type)),
      columns.filter(({ type }) => isTime(type)),
    ];
    const keys = columns.filter(({ type }) => /^(symbol|string|bool|uuid|u?int\d+)$/.test(type));
    const isInKey = ({ name }: Column): boolean => view?.key.includes(name) ?? false;
    const key =
      keys.find(({ name }) => name === filter_column) ??
      keys.find(isInKey) ??
      keys.find(({ type }) => type === "symbol");
    const y =
      numbers.find(({ type }) => !type.includes("int")) ??
      numbers.find((column) => column !== key && !LABEL.test(column.name));
    // A view with one row for each key has no past but what the chart gathers.
    const x = time_column ?? (view?.key.length ? times.find(isInKey) : times[0])?.name;
    this.#y = choice("Value", named(numbers), y?.name);
    this.#key = choice("Key", [["", "nothing"], ...named(keys)], key?.name);
    this.#x = choice("Axis", [["", hasOffsets ? "offset" : "the clock"], ...named(times)], x);
    const controls = h(
      "div",
      { class: "controls" },
      h("label", {}, "Chart", this.#y),
      h("label", {}, "by", this.#key),
      h("label", {}, "along", this.#x),
      this.#span,
      this.#scale,
      this.#note,
    );
    controls.addEventListener("change", ({ target }) =>
      target === this.#scale ? this.#draw() : this.#restart(),
    );
    this.element = h("div", { class: "chart" }, controls, this.#plot.element);
    this.#restart();
  }

  setSource(source: Source): void {
    this.source = source;
    this.#restart();
  }

  setLive(isLive: boolean): void {
    this.#isLive = isLive;
    this.#poller.start();
  }

  /** For a new theme. */
  redraw(): void {
    this.#plot.draw();
  }

  close(): void {
    this.#poller.stop();
    this.#plot.close();
  }

  get #isAlongOffsets(): boolean {
    return this.#x.value === "" && this.hasOffsets;
  }

  get #spanMs(): number | undefined {
    return this.#isAlongOffsets || this.#span.value === "" ? undefined : Number(this.#span.value);
  }

  #restart(): void {
    this.#span.hidden = this.#isAlongOffsets;
    this.#gathered = { lines: this.#newLines() };
    this.#poller.start();
  }

  #newLines(): Lines {
    return new Lines(this.#isAlongOffsets ? 1 : 2 ** -10, this.#spanMs);
  }

  async #step(signal: AbortSignal): Promise<number> {
    const gathered = this.#gathered;
    const { last } = gathered;
    if (last && !this.#isLive) return Infinity;
    // Such a view's rows are all read each time.
    if (!this.hasOffsets && this.#x.value !== "") gathered.lines = this.#newLines();
    const wanted = {
      y: this.#y.value,
      x: this.#x.value || undefined,
      at: this.hasOffsets ? undefined : Date.now(),
      key: this.#key.value || undefined,
      keys: last?.keys ?? [],
      from: last?.read[1],
      most: gathered.most,
      width: gathered.lines.width,
      span: this.#spanMs,
    };
    const [about, table] = await columnsOf<About>(
      await request("console/points", { ...this.source, ...wanted }, signal),
    );
    signal.throwIfAborted();
    if (last && last.identity !== about.identity) {
      this.#gathered = { lines: this.#newLines() };
      return 0;
    }
    gathered.lines.add(about.width, points(table));
    this.#learn(gathered, about);
    if (!last || table.numRows > 0 || !this.hasOffsets) this.#draw();
    return pace(FRAME_MS, last ? about.ms : 0);
  }

  #learn(gathered: Gathered, about: About): void {
    const [{ last }, rows] = [gathered, about.read[1] - about.read[0]];
    gathered.last = about;
    gathered.hasOtherKeys ||= about.hasOtherKeys;
    if (!last && about.isPartial) gathered.firstRows = rows;
    if (!this.hasOffsets) return;
    if (last && about.read[0] > last.read[1]) gathered.hasGaps = true;
    // A few rows say little about what many would cost.
    if (about.ms > WORK_MS || rows >= (gathered.most ?? Infinity)) {
      gathered.most = Math.max(LEAST_ROWS, Math.round((rows * WORK_MS) / about.ms));
    }
  }

  #draw(): void {
    const { lines, last } = this.#gathered;
    const label = (key: string | null): string =>
      this.#key.value === "" ? this.#y.value : (key ?? "null");
    const isChange = this.#scale.value === "change";
    this.#plot.draw({
      labels: last?.keys.map(label) ?? [],
      zone: this.#zone(),
      unit: isChange ? "%" : "",
      buckets: isChange ? asChange(lines.sorted()) : lines.sorted(),
    });
  }

  /** Times without a zone are shown as they are written. */
  #zone(): string | undefined {
    if (this.#x.value === "")
      return this.hasOffsets ? undefined : new Intl.DateTimeFormat().resolvedOptions().timeZone;
    const type = this.info.columns.find(({ name }) => name === this.#x.value)?.type ?? "";
    return /([A-Z+-][\w/:+-]*)\)$/.exec(type)?.[1] ?? "UTC";
  }

  #explain(error: unknown): void {
    const { last, firstRows, hasOtherKeys, hasGaps } = this.#gathered;
    const notes = [
      firstRows !== undefined && `Begins with the newest ${count(firstRows)} rows.`,
      hasGaps && "Sampled.",
      hasOtherKeys && `The first ${count(last?.keys.length ?? 0)} keys; filter for others.`,
    ];
    this.element.classList.toggle("stale", error !== undefined);
    this.#note.textContent =
      error === undefined ? notes.filter(Boolean).join(" ") : "Not updating.";
    this.#note.title = error === undefined ? "" : explain(error);
  }
}
