// A live chart of one number column, with a line for each value of a key.

import { type Column, columnsOf, explain, request } from "../api";
import { h } from "../dom";
import { count, isNumber, isTime } from "../format";
import type { TableInfo } from "../overview";
import { Poller, pace } from "../poller";
import type { Source } from "./feed";
import { Lines, type Summary } from "./lines";
import { Plot } from "./plot";

const FRAME_MS = 200;
const SPANS: [string, string][] = [
  ["", "all"],
  ["10000", "10 seconds"],
  ["60000", "minute"],
  ["600000", "10 minutes"],
  ["3600000", "hour"],
  ["86400000", "day"],
];

interface About {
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

export class Chart {
  readonly #y: HTMLSelectElement;
  readonly #key: HTMLSelectElement;
  readonly #x: HTMLSelectElement;
  readonly #span = choice(
    "Period",
    SPANS.map(([ms, text]) => [ms, ms ? `last ${text}` : text]),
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
      numbers.find(({ type }) => !type.includes("int")) ?? numbers.find((column) => column !== key);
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
      this.#note,
    );
    controls.addEventListener("change", () => this.#restart());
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
    const at = (column: number, row: number): number => table.getChildAt(column).at(row) as number;
    const point = (_: unknown, row: number): [number, Summary] => [
      at(0, row),
      { x: at(1, row), y: at(2, row), min: at(3, row), max: at(4, row) },
    ];
    gathered.lines.add(about.width, Array.from({ length: table.numRows }, point));
    gathered.last = about;
    gathered.hasOtherKeys ||= about.hasOtherKeys;
    if (!last && about.isPartial) gathered.firstRows = about.read[1] - about.read[0];
    if (last && this.hasOffsets && about.read[0] > last.read[1]) gathered.hasGaps = true;
    if (!last || table.numRows > 0 || !this.hasOffsets) this.#draw(about.keys);
    return pace(FRAME_MS, last ? about.ms : 0);
  }

  #draw(keys: (string | null)[]): void {
    const labels = keys.map((key) => (this.#key.value === "" ? this.#y.value : (key ?? "null")));
    this.#plot.draw({ labels, zone: this.#zone(), buckets: this.#gathered.lines.sorted() });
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
    this.#note.textContent = this.#note.title =
      error === undefined ? notes.filter(Boolean).join(" ") : explain(error);
  }
}
