// The bar, the tree, and whichever page the address names.

import { logOut, project } from "./api";
import { button, h, patch } from "./dom";
import { showHelp } from "./help";
import type { Overview } from "./overview";
import { clusterPage, hasTrouble } from "./pages/cluster";
import { homePage } from "./pages/home";
import { messagesPage } from "./pages/messages";
import { SqlPage } from "./pages/sql";
import { subscribersPage } from "./pages/subscribers";
import { TablePage } from "./pages/table";
import type { Page } from "./parts";
import { type Route, currentRoute, link } from "./route";
import { toggleTheme } from "./theme";
import { Tree } from "./tree";

const TABS = [
  ["", "Overview"],
  ["subscribers", "Subscribers"],
  ["sql", "SQL"],
  ["cluster", "Cluster"],
] as const;

const PAGES = new Map<string, (route: Route) => Page>([
  ["subscribers", subscribersPage],
  ["sql", (route) => new SqlPage(route)],
  ["cluster", clusterPage],
  ["table", (route) => new TablePage(route)],
  ["messages", messagesPage],
]);

export class Shell {
  readonly #tree = new Tree();
  readonly #tabs = h("nav", { class: "tabs", "aria-label": "Pages" });
  readonly #projects = h("select", { "aria-label": "Project" });
  readonly #main = h("main");
  readonly #listening = new AbortController();
  readonly element: HTMLElement;
  #page: Page | undefined;

  constructor(private readonly overview: Overview) {
    const { alias, user, version } = overview.reading;
    const bar = h(
      "header",
      { class: "top" },
      h(
        "a",
        { class: "brand", href: link("") },
        h("img", { src: "icon.svg", alt: "" }),
        "Tabletide",
        h("span", { class: "muted" }, alias),
      ),
      this.#tabs,
      h("label", { class: "muted" }, "Project", this.#projects),
      button("◐", toggleTheme, {
        class: "quiet",
        title: "Light or dark (t)",
        "aria-label": "Light or dark",
      }),
      button("?", () => showHelp(version), {
        class: "quiet",
        title: "Keys (?)",
        "aria-label": "Keys",
      }),
      user !== null && button(`Log out ${user}`, logOut, { class: "quiet" }),
    );
    this.element = h("div", { class: "shell" }, bar, this.#tree.element, this.#main);
    this.#projects.addEventListener("change", () => {
      location.href = `?project=${encodeURIComponent(this.#projects.value)}`;
    });
    const { signal } = this.#listening;
    addEventListener("hashchange", () => this.open(), { signal });
    addEventListener("keydown", (event) => this.#press(event), { signal });
    addEventListener("theme", () => this.#page?.redraw?.(), { signal });
  }

  /** Shows the page that the address names. */
  open(): void {
    const route = currentRoute();
    this.#page?.close?.();
    this.#page = (PAGES.get(route.page) ?? homePage)(route);
    document.title = `${this.#page.title} · Tabletide`;
    this.#main.replaceChildren(this.#page.element);
    this.#main.querySelector<HTMLElement>("textarea")?.focus();
    this.update();
  }

  update(): void {
    const { page } = currentRoute();
    const tab = ([name, label]: (typeof TABS)[number]): HTMLElement => {
      const needsLook = name === "cluster" && hasTrouble(this.overview.status);
      const attributes = { href: link(name), "aria-current": name === page && "page" };
      return h(
        "a",
        attributes,
        label,
        needsLook && h("span", { class: "alarm", role: "img", "aria-label": "has trouble" }),
      );
    };
    patch(this.#tabs, ...TABS.map(tab));
    patch(
      this.#projects,
      ...this.overview.reading.projects.map((name) =>
        h("option", { selected: name === project }, name),
      ),
    );
    this.#tree.update(this.overview);
    this.#page?.update?.(this.overview);
  }

  close(): void {
    this.#listening.abort();
    this.#page?.close?.();
  }

  #press(event: KeyboardEvent): void {
    const { key, target, ctrlKey, metaKey, altKey } = event;
    if (ctrlKey || metaKey || altKey || document.querySelector("dialog[open]")) return;
    if (
      target instanceof HTMLElement &&
      target.matches("input:not([type=range]), textarea, select")
    ) {
      if (key === "Escape") target.blur();
      return;
    }
    const actions = new Map<string, () => void>([
      ["/", () => this.#tree.search.select()],
      ["?", () => showHelp(this.overview.reading.version)],
      ["t", toggleTheme],
      ...TABS.map(
        ([name], nth) =>
          [
            String(nth + 1),
            () => {
              location.hash = link(name);
            },
          ] as const,
      ),
      ...Object.entries(this.#page?.shortcuts ?? {}),
    ]);
    if (actions.has(key)) event.preventDefault();
    actions.get(key)?.();
  }
}
