// This server's Raft groups, its links, and the tables that it follows.

import { h } from "../dom";
import { count, counted, relative } from "../format";
import type { LinkInfo, Overview, RaftGroupInfo, Role, UpstreamInfo } from "../overview";
import {
  type Field,
  type Page,
  type Tone,
  badge,
  empty,
  listing,
  muted,
  section,
  simplePage,
  tableLink,
} from "../parts";

const TONES: Record<Role, Tone> = {
  leader: "good",
  follower: "plain",
  learner: "warn",
  damaged: "bad",
  unreachable: "bad",
};

export function clusterPage(): Page {
  return simplePage("Cluster", ({ status, reading }) => [
    section("Raft groups", groups(status)),
    section(
      "Links",
      reading.syncs === null ? muted("Only an admin is shown these.") : links(status.links),
    ),
    status.upstreams.length > 0 &&
      section("Tables that follow others", upstreams(status.upstreams)),
  ]);
}

/** Whether anything on this page needs a look. */
export function hasTrouble({ raft, links, upstreams }: Overview["status"]): boolean {
  return (
    raft.some(
      ({ leader, nodes }) => leader === null || nodes.some(({ role }) => TONES[role] === "bad"),
    ) ||
    links.some(({ connected }) => !connected) ||
    upstreams.some(({ trouble }) => trouble !== null)
  );
}

function groups({ raft, tables }: Overview["status"]): HTMLElement {
  const [first] = raft;
  if (!first) {
    const advice = "To keep tables on several servers, start each as a node of a cluster:";
    return empty(
      "This server is on its own",
      advice,
      "tabletide serve --node 1 --peers 1=HOST:PORT,2=HOST:PORT,3=HOST:PORT",
    );
  }
  const holds = ({ group }: RaftGroupInfo): HTMLElement => {
    const own = tables.filter(({ raft_group }) => raft_group === group);
    if (group === 1) return muted("the list of nodes");
    return own.length === 1 && own[0]
      ? tableLink(own[0].table)
      : muted(counted(own.length, "table"));
  };
  const nodes = first.nodes.map(({ node, address }): Field<RaftGroupInfo> => [
    `Node ${String(node)} · ${node === first.node ? "this one" : address}`,
    (group) => part(group, node),
  ]);
  return listing(
    raft,
    [
      "Group",
      ({ group, leader }) =>
        h("span", {}, `${String(group)} `, leader === null && badge("no leader", "bad")),
    ],
    ["Holds", holds],
    ["Term", ({ term }) => count(term)],
    ...nodes,
  );
}

function part({ nodes }: RaftGroupInfo, node: number): HTMLElement {
  const found = nodes.find((other) => other.node === node);
  if (!found) return muted("–");
  return h(
    "span",
    {},
    badge(found.role, TONES[found.role]),
    !!found.lag && muted(` ${counted(found.lag, "commit")} behind`),
  );
}

function links(all: LinkInfo[]): HTMLElement {
  if (all.length === 0) {
    return empty(
      "No links",
      "A link lets subscribers here get the tables and messages of another server:",
      "tabletide serve --link HOST:PORT",
    );
  }
  return listing(
    all,
    ["Server", ({ alias }) => alias || muted("–")],
    ["Address", ({ address }) => address],
    [
      "State",
      ({ connected, trouble }) =>
        connected ? badge("connected", "good") : badge(trouble ?? "connecting", "bad"),
    ],
    ["Rows out", ({ sent }) => count(sent.rows), "number"],
    ["Rows in", ({ received }) => count(received.rows), "number"],
    ["Messages out", ({ sent }) => count(sent.messages), "number"],
    ["Messages in", ({ received }) => count(received.messages), "number"],
  );
}

function upstreams(all: UpstreamInfo[]): HTMLElement {
  const state = ({ active, trouble }: UpstreamInfo): HTMLElement => {
    if (!active) return badge("stopped");
    return trouble === null ? badge("following", "good") : badge(trouble, "bad");
  };
  return listing(
    all,
    ["Table", ({ into }) => tableLink(into)],
    ["Follows", ({ server, table }) => `${relative(table)} on ${server}`],
    ["State", state],
    ["Offset", ({ offset }) => (offset === null ? muted("–") : count(offset)), "number"],
  );
}
