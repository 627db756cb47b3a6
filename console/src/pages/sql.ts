// Runs a query, and shows its first rows.

import { explain, request, sheetOf } from "../api";
import { button, h, patch } from "../dom";
import { counted, duration, inSql, relative } from "../format";
import { Grid } from "../grid";
import type { Overview } from "../overview";
import { type Page, empty, section } from "../parts";
import type { Route } from "../route";

const DRAFT = "tabletide.query";

export class SqlPage implements Page {
  readonly title = "SQL";
  readonly #text = h("textarea", {
    "aria-label": "Query",
    spellcheck: "false",
    rows: 6,
  });
  readonly #run = button("Run", () => void this.#runOrCancel(), { class: "primary" });
  readonly #save = button("Save as CSV", () => void this.#download(), {
    hidden: true,
    title: "Runs the query again, and saves every row",
  });
  readonly #outcome = h(
    "span",
    { class: "muted", role: "status" },
    "Ctrl+Enter runs the query, or the part that is selected.",
  );
  readonly #trouble = h("p", { class: "trouble", role: "alert" });
  readonly #grid = new Grid();
  readonly #notice = h("div", { class: "notice" });
  readonly element = h(
    "div",
    { class: "page sql" },
    h("header", {}, h("h1", {}, "SQL")),
    this.#text,
    h("div", { class: "toolbar" }, this.#run, this.#save, this.#outcome),
    this.#trouble,
    h("div", { class: "rows" }, h("div", { class: "stage" }, this.#grid.element, this.#notice)),
  );
  #running: AbortController | undefined;
  /** The query that was last run. */
  #last: string | undefined;

  constructor({ parameters }: Route) {
    this.#grid.element.hidden = true;
    this.#text.value = parameters.get("query") ?? sessionStorage.getItem(DRAFT) ?? "";
    this.#text.addEventListener("input", () => sessionStorage.setItem(DRAFT, this.#text.value));
    this.#text.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !this.#running)
        void this.#runOrCancel();
    });
  }

  update({ status }: Overview): void {
    if (this.#last !== undefined) return;
    const table = status.tables.find(({ view, rows }) => view === null && rows !== 0)?.table;
    const examples = [
      ...(table === undefined
        ? []
        : [`select _offset, * from ${inSql(relative(table))} limit 100`]),
      "select name, storage, rows, bytes from system.tables",
    ];
    this.#text.placeholder = examples[0] ?? "";
    patch(
      this.#notice,
      empty(
        "Ask about the rows that are here now",
        "Any SELECT works, as do EXPLAIN, CREATE VIEW and DROP VIEW. For example:",
        ...examples,
      ),
    );
  }

  close(): void {
    this.#running?.abort();
    this.#grid.close();
  }

  async #runOrCancel(): Promise<void> {
    if (this.#running) {
      this.#running.abort();
      return;
    }
    const { value, selectionStart, selectionEnd, placeholder } = this.#text;
    if (value.trim() === "") this.#text.value = placeholder;
    const { signal } = (this.#running = new AbortController());
    this.#last = value.slice(selectionStart, selectionEnd).trim() || this.#text.value;
    [this.#run.textContent, this.#outcome.textContent, this.#trouble.textContent] = [
      "Cancel",
      "Running…",
      "",
    ];
    this.#grid.element.hidden = this.#save.hidden = true;
    patch(this.#notice);
    try {
      this.#outcome.textContent = await this.#query(this.#last, signal);
    } catch (error) {
      this.#outcome.textContent = signal.aborted ? "Cancelled." : "";
      this.#trouble.textContent = signal.aborted ? "" : explain(error);
    }
    [this.#running, this.#run.textContent] = [undefined, "Run"];
  }

  async #query(text: string, signal: AbortSignal): Promise<string> {
    const response = await request("console/sql", text, signal);
    if (response.status === 204) return "Done.";
    const { columns, rows, hasMore, ms } = await sheetOf<{ hasMore: boolean }>(response);
    if (columns.map(({ name }) => name).join() === "plan_type,plan") {
      const plans = rows.map(({ cells }) => section(cells[0] ?? "", h("pre", {}, cells[1])));
      patch(this.#notice, h("div", { class: "scrolls plans" }, ...plans));
      return `Explained in ${duration(ms)}.`;
    }
    this.#grid.element.hidden = this.#save.hidden = false;
    this.#grid.scrollToTop();
    await this.#grid.show({ columns, count: rows.length, row: (nth) => rows[nth] });
    return `${hasMore ? "The first " : ""}${counted(rows.length, "row")}, in ${duration(ms)}.`;
  }

  async #download(): Promise<void> {
    try {
      const href = URL.createObjectURL(await (await request("sql", this.#last)).blob());
      h("a", { href, download: "result.csv" }).click();
      URL.revokeObjectURL(href);
    } catch (error) {
      this.#trouble.textContent = explain(error);
    }
  }
}
