// The links between the nodes, as a table with a row for each sender.

import { byId, duration, element, figure, nodeLabel, show } from "./elements.js";

/** @param {number | null} bytes A second's worth. */
function bandwidth(bytes) {
  if (bytes === null) return "–";
  const megabits = (bytes * 8) / 1e6;
  return megabits < 1000 ? `${figure(megabits)} Mbit/s` : `${figure(megabits / 1000)} Gbit/s`;
}

/** @param {import("./api.js").Link} link */
function linkCell({ reachable, round_trip_s, bytes_per_s }) {
  if (reachable === null) return element("td", "quiet", "–");
  if (!reachable) return element("td", "", element("span", "state bad", "cut"));
  return element(
    "td",
    "",
    element("span", "", bandwidth(bytes_per_s)),
    element("span", "quiet", ` · ${duration(round_trip_s)}`),
  );
}

/** @param {import("./api.js").Status} status */
export function showLinks({ nodes, links }) {
  // Names may repeat, so a link is found by the places of its nodes.
  const [self, ...peers] = nodes.keys();
  const order = [self, ...peers.sort((a, b) => nodes[a].name.localeCompare(nodes[b].name))];
  /** @param {number} from */
  const cells = (from) =>
    order.map((to) =>
      to === from
        ? element("td", "")
        : linkCell(links[from * peers.length + (to < from ? to : to - 1)]),
    );
  show(byId("link-ends", HTMLElement), [
    element("th", "", "From ↓ to →"),
    ...order.map((to) => element("th", "name", nodeLabel(nodes[to].name))),
  ]);
  show(
    byId("link-rows", HTMLElement),
    order.map((from) =>
      element("tr", "", element("td", "name", nodeLabel(nodes[from].name)), ...cells(from)),
    ),
  );
  byId("links", HTMLElement).hidden = peers.length === 0;
}
