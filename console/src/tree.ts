// The tree of subjects, each with its rate.

import { h, patch } from "./dom";
import { count, perSecond } from "./format";
import { type Overview, latest } from "./overview";
import { kind, sparkline } from "./parts";
import { currentRoute, link } from "./route";

const SHOWN = 400;
/** A branch with more children starts closed, so that it does not bury the others. */
const OPEN_CHILDREN = 40;

interface Branch {
  name: string;
  /** In lower case, as subjects ignore it. */
  path: string;
  level: number;
  /** With all that is below it. */
  rate: number;
  children: Map<string, Branch>;
  leaf?: Leaf;
}

interface Leaf {
  subject: string;
  page: "table" | "messages";
  kind: string;
  rates: number[];
}

export class Tree {
  readonly search = h("input", {
    type: "search",
    placeholder: "Find a subject",
    "aria-label": "Find a subject",
    spellcheck: "false",
  });
  readonly #list = h("div", { role: "tree", "aria-label": "Subjects" });
  readonly #note = h("p", { class: "muted" });
  readonly element = h("aside", {}, this.search, this.#list, this.#note);
  /** Whether each branch is open that the user has opened or closed. */
  readonly #chosen = new Map<string, boolean>();
  #leaves: Leaf[] = [];
  #shown: Branch[] = [];
  /** The one item that Tab stops at. */
  #focused = "";

  constructor() {
    this.search.addEventListener("input", () => this.draw());
    this.search.addEventListener("keydown", (event) => {
      if (event.key === "ArrowDown") this.#focus(this.#shown[0]);
      if (event.key === "Enter") this.#open(this.#shown.find(({ leaf }) => leaf));
    });
    this.#list.addEventListener("keydown", (event) => this.#press(event));
    this.#list.addEventListener("click", ({ target }) => {
      const branch = this.#at(target);
      if (branch && (!branch.leaf || (target as Element).matches(".twisty.open, .twisty.closed")))
        this.#toggle(branch);
      else this.#open(branch);
    });
  }

  update({ status, reading, rows, messages }: Overview): void {
    this.#leaves = [
      ...reading.messages.map(([subject]): Leaf => ({
        subject,
        page: "messages",
        kind: "messages",
        rates: messages.of(subject),
      })),
      ...status.tables.map((info): Leaf => ({
        subject: info.table,
        page: "table",
        kind: info.failure === null ? kind(info) : "failed",
        rates: rows.of(info.table),
      })),
    ];
    this.draw();
  }

  draw(): void {
    const sought = this.search.value.trim().toLowerCase();
    const root = grow(this.#leaves.filter(({ subject }) => subject.toLowerCase().includes(sought)));
    const all = [...this.#below(root)];
    this.#shown = all.slice(0, SHOWN);
    if (!this.#shown.some(({ path }) => path === this.#focused)) this.#focused = all[0]?.path ?? "";
    const selected = currentRoute().subject.toLowerCase();
    patch(this.#list, ...this.#shown.map((branch) => this.#item(branch, branch.path === selected)));
    const more =
      all.length > SHOWN ? `${count(all.length - SHOWN)} more. Type a name to find one.` : "";
    const none = sought === "" ? "Tables will be listed here." : "No subject has that in its name.";
    this.#note.textContent = all.length === 0 ? none : more;
  }

  #isOpen({ path, children }: Branch): boolean {
    const isSearching = this.search.value.trim() !== "";
    return isSearching || (this.#chosen.get(path) ?? children.size <= OPEN_CHILDREN);
  }

  *#below(parent: Branch): Generator<Branch> {
    for (const branch of [...parent.children.values()].sort((a, b) => (a.path < b.path ? -1 : 1))) {
      yield branch;
      if (this.#isOpen(branch)) yield* this.#below(branch);
    }
  }

  #item(branch: Branch, isSelected: boolean): HTMLElement {
    const { name, path, level, rate, children, leaf } = branch;
    const isOpen = children.size > 0 ? this.#isOpen(branch) : undefined;
    const own = leaf && isOpen !== false ? latest(leaf.rates) : rate;
    return h(
      "div",
      {
        role: "treeitem",
        "aria-level": level,
        "aria-selected": String(isSelected),
        "aria-expanded": isOpen?.toString(),
        tabindex: path === this.#focused ? 0 : -1,
        title: leaf && `${leaf.subject} (${leaf.kind})`,
        style: `--level: ${String(level - 1)}`,
      },
      h("span", {
        class:
          isOpen === undefined
            ? `icon ${leaf?.kind ?? ""}`
            : `twisty ${isOpen ? "open" : "closed"}`,
      }),
      h("span", { class: "name" }, name),
      leaf && own > 0 && sparkline(leaf.rates),
      h("span", { class: "rate" }, own > 0 ? perSecond(own) : ""),
    );
  }

  #at(target: EventTarget | null): Branch | undefined {
    const item = target instanceof Element ? target.closest("[role=treeitem]") : null;
    return item ? this.#shown[[...this.#list.children].indexOf(item)] : undefined;
  }

  #press(event: KeyboardEvent): void {
    const branch = this.#at(event.target);
    if (!branch) return;
    const [shown, nth] = [this.#shown, this.#shown.indexOf(branch)];
    const isOpen = branch.children.size > 0 && this.#isOpen(branch);
    if (event.key === "ArrowDown") this.#focus(shown[nth + 1]);
    else if (event.key === "ArrowUp") this.#focus(shown[nth - 1]);
    else if (event.key === "Home") this.#focus(shown[0]);
    else if (event.key === "End") this.#focus(shown.at(-1));
    else if (event.key === (isOpen ? "ArrowLeft" : "ArrowRight")) this.#toggle(branch);
    else if (event.key === "ArrowRight") this.#focus(shown[nth + 1]);
    else if (event.key === "ArrowLeft")
      this.#focus(shown.slice(0, nth).findLast(({ level }) => level < branch.level));
    else if (event.key === "Enter" && branch.leaf) this.#open(branch);
    else if (event.key === "Enter") this.#toggle(branch);
    else return;
    event.preventDefault();
  }

  #focus(branch: Branch | undefined): void {
    if (!branch) return;
    (this.#list.children[this.#shown.indexOf(branch)] as HTMLElement).focus();
    this.#focused = branch.path;
    this.draw();
  }

  #toggle(branch: Branch): void {
    if (branch.children.size > 0) this.#chosen.set(branch.path, !this.#isOpen(branch));
    this.#focus(branch);
  }

  #open(branch: Branch | undefined): void {
    this.#focus(branch);
    if (branch?.leaf) location.hash = link(branch.leaf.page, { name: branch.leaf.subject });
  }
}

function grow(leaves: Leaf[]): Branch {
  const root: Branch = { name: "", path: "", level: 0, rate: 0, children: new Map() };
  for (const leaf of leaves) {
    let branch = root;
    for (const name of leaf.subject.split("/").slice(1)) {
      const path = `${branch.path}/${name.toLowerCase()}`;
      const child = branch.children.get(path) ?? {
        name,
        path,
        level: branch.level + 1,
        rate: 0,
        children: new Map<string, Branch>(),
      };
      branch.children.set(path, child);
      child.rate += latest(leaf.rates);
      branch = child;
    }
    branch.leaf = leaf;
  }
  return root;
}
