// Shows rows of text. Only those on screen are in the page.

import "regular-table";
import type { RegularTableElement } from "regular-table";
import type { Column, Row } from "./api";
import { h } from "./dom";
import { isNumber } from "./format";
import { muted, showDialog } from "./parts";

/** As in the style sheet. */
const ROW_PX = 24;
/** More of a value than a cell has room for. */
const CELL_CHARACTERS = 200;

export interface Contents {
  columns: Column[];
  count: number;
  /** Undefined while it is on its way. */
  row(nth: number): Row | undefined;
  hasOffsets?: boolean;
  /** Only if the rows can be sorted. */
  order?: Order;
}

export interface Order {
  sort?: string;
  descending?: boolean;
}

type Slice = Awaited<ReturnType<Parameters<RegularTableElement["setDataListener"]>[0]>>;

/** Characters that would break a line, or turn the text around them. */
const unseen = (text: string): string =>
  text.replace(
    /[\p{Cc}\p{Bidi_Control}]/gu,
    (c) => ({ "\n": "\\n", "\r": "\\r", "\t": "\\t" })[c] ?? `\\u{${c.charCodeAt(0).toString(16)}}`,
  );

/** The characters from the point to the end. */
const decimals = (cell: unknown): number =>
  typeof cell === "string" ? (/\.\d+$/.exec(cell)?.[0].length ?? 0) : 0;

export class Grid {
  readonly #table = document.createElement("regular-table");
  readonly element = h("div", { class: "grid" }, this.#table);
  readonly #sizes = new ResizeObserver(() => void this.#draw());
  #contents: Contents = { columns: [], count: 0, row: () => undefined };
  #shape = "";
  /** By column, the most decimals that have been seen, so that floats line up at their points. */
  #decimals: number[] = [];
  /** The first row on screen. */
  first = 0;
  onScroll = (): void => undefined;
  onSort: (column: string) => void = () => undefined;

  constructor() {
    this.#table.setAttribute("aria-label", "Rows");
    this.#table.addStyleListener(() => this.#style());
    this.#table.addEventListener("regular-table-scroll", () => this.onScroll());
    this.#table.addEventListener("click", (event) => this.#sortAt(event.target));
    this.#table.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      if (event.target === this.#table) this.#open(this.first);
      else this.#sortAt(event.target);
    });
    this.#table.addEventListener("mouseover", ({ target }) => {
      if (target instanceof HTMLTableCellElement)
        target.title =
          target.scrollWidth > target.clientWidth ? "Double-click to see the whole row" : "";
    });
    this.#table.addEventListener("dblclick", ({ target }) => {
      const meta = target instanceof HTMLElement ? this.#table.getMeta(target) : undefined;
      if (meta?.type === "body") this.#open(meta.y);
    });
    this.#sizes.observe(this.element);
  }

  /** How many rows fit on screen. */
  get capacity(): number {
    return Math.ceil(Math.max(this.element.clientHeight, 10 * ROW_PX) / ROW_PX);
  }

  get isAtTop(): boolean {
    return this.#table.scrollTop < 1;
  }

  /** `shift` rows have come in above those on screen, which stay where they are. */
  async show(contents: Contents, shift = 0): Promise<void> {
    const top = this.#table.scrollTop;
    this.#contents = contents;
    await this.#draw();
    if (shift !== 0) {
      this.#table.scrollTop = top + shift * ROW_PX;
      await this.#draw();
    }
  }

  scrollToTop(): void {
    this.#table.scrollTop = 0;
    this.first = 0;
  }

  focus(): void {
    this.#table.focus();
  }

  close(): void {
    this.#sizes.disconnect();
  }

  async #draw(): Promise<void> {
    if (this.element.clientHeight === 0) return;
    const shape = JSON.stringify([this.#contents.columns, this.#contents.hasOffsets]);
    if (shape !== this.#shape) {
      [this.#shape, this.#decimals] = [shape, []];
      this.#table.clear();
      this.#table.resetAutoSize();
      this.#table.setDataListener((...box) => Promise.resolve(this.#slice(...box)));
    }
    await this.#table.draw();
  }

  #slice(x0: number, y0: number, x1: number, y1: number): Slice {
    const { columns, count, hasOffsets } = this.#contents;
    const rows = Array.from({ length: Math.max(0, Math.min(y1, count) - y0) }, (_, nth) =>
      this.#contents.row(y0 + nth),
    );
    if (rows.length > 0) this.first = y0;
    const shown = columns.slice(x0, x1);
    shown.forEach(({ type }, nth) => {
      if (!type.startsWith("float")) return;
      const most = Math.max(
        this.#decimals[x0 + nth] ?? 0,
        ...rows.map((row) => decimals(row?.cells[x0 + nth])),
      );
      this.#decimals[x0 + nth] = most;
    });
    return {
      num_rows: count,
      num_columns: columns.length,
      num_row_headers: 1,
      num_column_headers: 1,
      row_height: ROW_PX,
      merge_headers: "column",
      column_headers: shown.map(({ name }) => [name]),
      row_headers: rows.map((row, nth) => [hasOffsets ? (row?.offset ?? "") : y0 + nth + 1]),
      data: shown.map((_, nth) =>
        rows.map((row) => {
          const cell = row ? row.cells[x0 + nth] : "";
          return typeof cell === "string" ? unseen(cell.slice(0, CELL_CHARACTERS)) : null;
        }),
      ),
    };
  }

  #style(): void {
    const { columns, order, hasOffsets } = this.#contents;
    for (const cell of this.#table.querySelectorAll<HTMLElement>("td, thead th")) {
      const meta = this.#table.getMeta(cell);
      const column =
        meta?.type === "body" || meta?.type === "column_header" ? columns[meta.x] : undefined;
      cell.classList.toggle("number", column === undefined || isNumber(column.type));
      cell.classList.toggle("null", meta?.type === "body" && meta.value === null);
      if (meta?.type === "body") {
        const short = (this.#decimals[meta.x] ?? 0) - decimals(meta.value);
        cell.style.setProperty("--short", String(Math.max(0, short)));
      } else {
        cell.dataset.type = column?.type ?? (hasOffsets ? "offset" : "row");
        const direction = order?.descending ? "descending" : "ascending";
        cell.ariaSort = order && column ? (order.sort === column.name ? direction : "none") : null;
        if (cell.ariaSort) cell.tabIndex = 0;
      }
    }
  }

  /** Shows one row's values whole, with their line breaks. */
  #open(nth: number): void {
    const { columns, hasOffsets } = this.#contents;
    const row = this.#contents.row(nth);
    if (!row) return;
    const entry = ({ name }: Column, at: number): HTMLElement[] => [
      h("dt", {}, name),
      h("dd", {}, row.cells[at] ?? muted("null")),
    ];
    const heading = hasOffsets ? `Offset ${row.offset}` : `Row ${nth + 1}`;
    showDialog(heading, h("dl", { class: "values" }, ...columns.flatMap(entry)));
  }

  #sortAt(target: EventTarget | null): void {
    const heading = target instanceof Element ? target.closest<HTMLElement>("th[aria-sort]") : null;
    if (heading && !(target as Element).matches(".rt-column-resize"))
      this.onSort(heading.textContent);
  }
}
