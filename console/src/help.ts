// The list of keys.

import { h } from "./dom";

const KEYS: [string, string][] = [
  ["/", "Find a subject; then ↓ ↑ and Enter"],
  ["1 2 3 4", "Overview, Subscribers, SQL, Cluster"],
  ["f", "Filter the rows"],
  ["p", "Pause or resume"],
  ["c", "Show or hide the chart"],
  ["r", "Go to the rows; then ↓ ↑, Page Down and Page Up"],
  ["Ctrl+Enter", "Run the query"],
  ["t", "Light or dark"],
  ["Esc", "Leave a box, so that these keys work"],
  ["?", "Show this list"],
];

export function helpDialog(version: string): HTMLDialogElement {
  const entry = ([keys, what]: [string, string]): HTMLElement[] => [
    h("dt", {}, ...keys.split(" ").map((key) => h("kbd", {}, key))),
    h("dd", {}, what),
  ];
  return h(
    "dialog",
    { "aria-label": "Keys", closedby: "any" },
    h("h2", {}, "Keys"),
    h("dl", {}, ...KEYS.flatMap(entry)),
    h(
      "form",
      { method: "dialog" },
      h(
        "span",
        { class: "muted" },
        `Tabletide ${version} · `,
        h("a", { href: "licences.txt" }, "Licences"),
      ),
      h("button", { autofocus: true }, "Close"),
    ),
  );
}
