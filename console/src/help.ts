// The list of keys.

import { h } from "./dom";
import { showDialog } from "./parts";

const KEYS: [string, string][] = [
  ["/", "Find a subject; then ↓ ↑ and Enter"],
  ["1 2 3 4", "Overview, Subscribers, SQL, Cluster"],
  ["f", "Filter the rows"],
  ["p", "Pause or resume"],
  ["c", "Show or hide the chart"],
  ["r", "Go to the rows; then ↓ ↑, Page Down, Page Up, and Enter to open the top one"],
  ["Ctrl+Enter", "Run the query"],
  ["t", "Light or dark"],
  ["Esc", "Leave a box, so that these keys work"],
  ["?", "Show this list"],
];

export function showHelp(version: string): void {
  const entry = ([keys, what]: [string, string]): HTMLElement[] => [
    h("dt", {}, ...keys.split(" ").map((key) => h("kbd", {}, key))),
    h("dd", {}, what),
  ];
  const about = h(
    "span",
    {},
    `Tabletide ${version} · `,
    h("a", { href: "licences.txt" }, "Licences"),
  );
  showDialog("Keys", h("dl", {}, ...KEYS.flatMap(entry)), about);
}
