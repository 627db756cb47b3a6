// One table or view: its rows, its subscribers and its definition.

import { h, patch } from "../dom";
import { counted, inSql, perSecond, relative, size } from "../format";
import { type Overview, type TableInfo, latest } from "../overview";
import { type Page, badge, command, empty, kind } from "../parts";
import { type Route, currentRoute, link } from "../route";
import { definition } from "../table/definition";
import { Live } from "../table/live";
import { subscriptions } from "./subscribers";

export class TablePage implements Page {
  readonly #header = h("header");
  readonly #body = h("div", { class: "scrolls" });
  readonly element = h("div", { class: "page" }, this.#header, this.#body);
  readonly title: string;
  readonly #tab: string;
  #live: Live | undefined;
  /** All that the rows' part is made for. */
  #shape = "";

  readonly shortcuts = {
    f: () => this.#live?.filter.select(),
    p: () => this.#live?.togglePause(),
    c: () => this.#live?.toggleChart(),
    r: () => this.#live?.focusGrid(),
  };

  constructor(private readonly route: Route) {
    this.title = relative(route.subject);
    this.#tab = route.parameters.get("tab") ?? "";
  }

  update(overview: Overview): void {
    const info = overview.table(this.route.subject);
    this.#placeLive(this.#tab === "" ? info : undefined);
    if (!info) {
      patch(this.#header);
      patch(
        this.#body,
        empty(
          `There is no table ${this.title}`,
          "It may have been dropped, or you may not read it. These are the tables:",
          command("tables"),
        ),
      );
      return;
    }
    const own = overview.status.subscriptions.filter(({ table }) => table === info.table);
    patch(this.#header, ...this.#heading(info, overview, own.length));
    if (this.#tab === "subscribers") patch(this.#body, subscriptions(own, info.table));
    if (this.#tab === "definition") patch(this.#body, ...definition(info));
  }

  redraw(): void {
    this.#live?.redraw();
  }

  close(): void {
    this.#live?.close();
  }

  #placeLive(info: TableInfo | undefined): void {
    const shape = info
      ? JSON.stringify([info.columns, info.storage, info.shape, info.rows === null])
      : "";
    if (shape === this.#shape) return;
    this.#live?.close();
    this.#shape = shape;
    this.#live = info && new Live(info, currentRoute().parameters.get("where") ?? "");
    this.element.replaceChildren(this.#header, this.#live?.element ?? this.#body);
  }

  #heading(
    info: TableInfo,
    { rows, bytes }: Overview,
    subscribers: number,
  ): (HTMLElement | false)[] {
    const [name, rate, byteRate] = [
      info.table,
      latest(rows.of(info.table)),
      latest(bytes.of(info.table)),
    ];
    const facts = [
      info.rows === null ? "computed as it is read" : counted(info.rows, "row"),
      info.rows !== null && size(info.bytes),
      rate > 0 && perSecond(rate).replace("/", info.shape === "changing" ? " changes/" : " rows/"),
      byteRate > 0 && `${size(byteRate)}/s`,
    ];
    const tab = (tab: string, ...label: (string | HTMLElement)[]): HTMLElement =>
      h(
        "a",
        { href: link("table", { name, tab }), "aria-current": tab === this.#tab && "page" },
        ...label,
      );
    const query = link("sql", { query: `select * from ${inSql(relative(name))} limit 100` });
    return [
      h("h1", {}, relative(name)),
      badge(kind(info)),
      info.raft_group !== null && badge(`Raft group ${String(info.raft_group)}`),
      h("span", { class: "facts" }, ...facts.map((fact) => fact && h("span", {}, fact))),
      h(
        "nav",
        { class: "tabs", "aria-label": "Table" },
        tab("", "Rows"),
        tab("subscribers", `Subscribers ${String(subscribers)}`),
        tab("definition", "Definition"),
        h("a", { href: query }, "Query"),
      ),
      info.failure !== null && h("p", { class: "trouble" }, info.failure),
    ];
  }
}
