// A subject that has messages and no table.

import { h } from "../dom";
import { count, inShell, perSecond, relative } from "../format";
import { latest } from "../overview";
import { type Page, command, empty, simplePage, tile } from "../parts";
import type { Route } from "../route";

export function messagesPage({ subject }: Route): Page {
  return simplePage(relative(subject), ({ messages, reading }) => {
    const sent = reading.messages.find(([name]) => name === subject)?.[1] ?? 0;
    const rates = messages.of(subject);
    return [
      h(
        "div",
        { class: "tiles" },
        tile("Messages", perSecond(latest(rates)), rates),
        tile("Sent", count(sent)),
      ),
      empty(
        "Messages are not stored",
        "They go only to whoever subscribes at that moment. To watch them:",
        command(`subscribe ${inShell(subject)}`),
      ),
    ];
  });
}
