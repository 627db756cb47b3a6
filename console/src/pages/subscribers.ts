// Who is reading, and how far behind.

import { h } from "../dom";
import { count, inShell, relative, size } from "../format";
import type { FollowerInfo, SubscriptionInfo } from "../overview";
import {
  type Page,
  badge,
  command,
  empty,
  listing,
  muted,
  section,
  simplePage,
  tableLink,
} from "../parts";

const PATTERNS_SHOWN = 8;

export function subscribersPage(): Page {
  return simplePage("Subscribers", ({ status }) => [
    (status.subscriptions.length > 0 || status.by_pattern.length === 0) &&
      subscriptions(status.subscriptions, status.tables[0]?.table ?? "/trades"),
    status.by_pattern.length > 0 && section("By pattern", followers(status.by_pattern)),
  ]);
}

/** Those that are furthest behind come first, by powers of ten so that rows seldom move. */
export function subscriptions(all: SubscriptionInfo[], example: string): HTMLElement {
  if (all.length === 0) {
    const advice =
      "Each subscriber is listed here with its lag. With an action, its position is saved and stays listed:";
    return empty(
      "No subscribers",
      advice,
      command(`subscribe ${inShell(relative(example))} --action mine`),
    );
  }
  const rank = ({ lag }: SubscriptionInfo): number => Math.floor(Math.log10(Math.max(lag, 100)));
  const most = all.reduce((lag, other) => Math.max(lag, other.lag), 1000);
  return listing(
    all.toSorted((a, b) => rank(b) - rank(a)),
    ["Table", ({ table }) => tableLink(table)],
    ["Action", ({ action }) => action ?? muted("none")],
    [
      "Subscriber",
      ({ peer, push_to }) => (push_to === null ? (peer ?? muted("–")) : `push to ${push_to}`),
    ],
    ["State", state],
    ["Offset", ({ offset }) => count(offset), "number"],
    ["Lag in rows", ({ lag }) => count(lag), "number"],
    ["", ({ lag }) => h("span", { class: "bar", style: `--share: ${(lag / most).toFixed(3)}` })],
  );
}

function state({ connected, trouble }: SubscriptionInfo): HTMLElement {
  if (trouble !== null) return badge(trouble, "bad");
  return connected ? badge("connected", "good") : badge("not connected");
}

function followers(all: FollowerInfo[]): HTMLElement {
  const patterns = ({ patterns }: FollowerInfo): string => {
    const more =
      patterns.length > PATTERNS_SHOWN
        ? ` and ${count(patterns.length - PATTERNS_SHOWN)} more`
        : "";
    return (
      patterns
        .slice(0, PATTERNS_SHOWN)
        .map(({ pattern }) => pattern)
        .join(", ") + more
    );
  };
  return listing(
    all,
    ["Client", ({ name }) => name],
    ["From", ({ peer }) => peer],
    ["Patterns", (follower) => h("code", {}, patterns(follower))],
    ["Waiting", ({ waiting_bytes }) => size(waiting_bytes), "number"],
    ["Unacknowledged", ({ unacknowledged }) => count(unacknowledged), "number"],
  );
}
