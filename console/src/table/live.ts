// The filter and the pause button, over a table's chart and grid.

import { button, h } from "../dom";
import { inSql, isNumber } from "../format";
import type { TableInfo } from "../overview";
import { link } from "../route";
import { Chart } from "./chart";
import type { Source } from "./feed";
import { Rows } from "./rows";

const HIDES_CHART = "tabletide.hidesChart";

/** A filter that would work on this table. */
function example({ columns }: TableInfo): string {
  const column =
    columns.find(({ type }) => /^(float|decimal)/.test(type)) ??
    columns.find(({ type }) => isNumber(type));
  const name = (column ?? columns[0])?.name ?? "";
  return `${/^[a-z_]\w*$/i.test(name) ? name : inSql(name)} ${column ? "> 100" : "is not null"}`;
}

export class Live {
  readonly filter = h("input", {
    "aria-label": "Filter",
    spellcheck: "false",
    autocomplete: "off",
  });
  readonly #trouble = h("p", { class: "trouble", role: "alert" });
  readonly #pause = button("Pause", () => this.togglePause(), {
    class: "pause",
    title: "Pause or resume (p)",
  });
  readonly #showChart = button("Chart", () => this.toggleChart(), {
    title: "Show or hide the chart (c)",
  });
  readonly #rows: Rows;
  readonly element: HTMLElement;
  #chart: Chart | undefined;
  #source: Source;
  #isLive = true;

  constructor(
    private readonly info: TableInfo,
    where: string,
  ) {
    this.#source = { table: info.table, where };
    const hasHistory = info.shape === "append" && this.#hasOffsets;
    this.#rows = new Rows(
      info,
      hasHistory,
      this.#source,
      (isLive) => this.#setLive(isLive),
      (trouble) => {
        if (this.#trouble.textContent !== trouble) this.#trouble.textContent = trouble;
      },
    );
    Object.assign(this.filter, {
      value: where,
      placeholder: `${example(info)}   (any SQL condition, then Enter)`,
    });
    this.filter.addEventListener("keydown", ({ key }) => {
      if (key === "Enter") this.#applyFilter();
    });
    this.filter.addEventListener("input", () => {
      if (this.filter.value === "") this.#applyFilter();
    });
    this.#showChart.hidden = !info.columns.some(({ type }) => isNumber(type));
    const toolbar = h(
      "div",
      { class: "toolbar" },
      h("label", { class: "filter" }, "where", this.filter),
      this.#showChart,
      this.#pause,
    );
    this.element = h("div", { class: "live" }, toolbar, this.#trouble, this.#rows.element);
    this.#placeChart();
  }

  /** A view has offsets if it is computed as it is read, and then its rows are not counted. */
  get #hasOffsets(): boolean {
    const { shape, storage, rows } = this.info;
    return shape === "blink" || (shape === "append" && (storage !== "view" || rows === null));
  }

  togglePause(): void {
    this.#setLive(!this.#isLive);
  }

  toggleChart(): void {
    localStorage.setItem(HIDES_CHART, String(this.#chart !== undefined));
    this.#placeChart();
  }

  focusGrid(): void {
    this.#rows.grid.focus();
  }

  redraw(): void {
    this.#chart?.redraw();
  }

  close(): void {
    this.#rows.close();
    this.#chart?.close();
  }

  #placeChart(): void {
    this.#chart?.close();
    this.#chart?.element.remove();
    const isShown = !this.#showChart.hidden && localStorage.getItem(HIDES_CHART) !== "true";
    this.#chart = isShown ? new Chart(this.info, this.#hasOffsets, this.#source) : undefined;
    this.#showChart.ariaPressed = String(isShown);
    if (this.#chart) this.#rows.element.before(this.#chart.element);
    if (!this.#isLive) this.#chart?.setLive(false);
  }

  #setLive(isLive: boolean): void {
    this.#isLive = isLive;
    this.#pause.textContent = isLive ? "Pause" : "Resume";
    this.#pause.classList.toggle("paused", !isLive);
    this.#rows.setLive(isLive);
    this.#chart?.setLive(isLive);
  }

  #applyFilter(): void {
    this.#source = { table: this.info.table, where: this.filter.value.trim() };
    history.replaceState(
      null,
      "",
      link("table", { name: this.info.table, where: this.#source.where }),
    );
    this.#rows.setSource(this.#source);
    this.#chart?.setSource(this.#source);
  }
}
