// The page: which result is shown, the search box and the legend.

const byId = (id) => document.getElementById(id);
const { results, failures } = JSON.parse(byId("data").textContent);
const titleOf = (result) => `${result.path} on ${result.title}`;
let panel = null;

function show(result) {
  document.title = `onnxlint: ${titleOf(result)}`;
  fill(byId("subject"), titleOf(result));
  fill(byId("settings"), (byId("settings").title = result.settings.join("  ")));
  panel = new Panel(byId("panel"), result);
  fill(
    byId("graphs"),
    panel.graphs.map((graph) => graph.element),
  );
  fill(byId("legend"), legend(result.views[0].partition));
  panel.render();
  for (const graph of panel.graphs) graph.start();
}

function legend(hasPartition) {
  const key = (colours, text) =>
    h(
      "span",
      {},
      colours.map((colour) => h(`i.${colour}`)),
      text,
    );
  const subgraphs = Array.from({ length: SUBGRAPH_COLOURS }, (_, n) => `subgraph-${n}`);
  const keys = hasPartition
    ? [
        key(subgraphs, "accelerator, by subgraph"),
        key(["cpu"], "CPU"),
        key(["cut"], "CPU, and cuts the network"),
      ]
    : [key(["clean"], "no findings"), SEVERITIES.map((severity) => key([severity], severity))];
  return [keys, h("span", {}, h("span.badge.warning", {}, "1"), "findings")];
}

/** Enter goes to the next node whose name or operator holds the text. */
function search({ key, target }) {
  target.setCustomValidity("");
  const text = target.value.trim().toLowerCase();
  if (key !== "Enter" || !text || !panel) return;
  const { graph, node } = panel;
  const matches = graph.nodes.filter((n) => `${n.name}\n${n.op_type}`.toLowerCase().includes(text));
  if (matches.length)
    return graph.reveal(matches.find((n) => n.start > (node?.start ?? -1)) ?? matches[0]);
  target.setCustomValidity("No node matches.");
  target.reportValidity();
}

function offerChoice() {
  const option = (result) => {
    const bySeverity = groupBy(
      result.views.at(-1).groups.flatMap((g) => g.cases.map(() => g.severity)),
      (s) => s,
    );
    const tally = [...bySeverity].map(([severity, alike]) => count(alike.length, severity));
    return h("option", {}, `${titleOf(result)}: ${tally.join(", ") || "no findings"}`);
  };
  const choice = fill(byId("results"), results.map(option));
  choice.onchange = () => show(results[choice.selectedIndex]);
  [choice.hidden, byId("subject").hidden] = [false, true];
}

fill(
  byId("failures"),
  failures.map((failure) => h("div", {}, `Not checked: ${failure}`)),
);
byId("search").onkeydown = search;
addEventListener("resize", () => panel?.graphs.forEach((graph) => graph.paintStrip()));
if (results.length > 1) offerChoice();
if (results.length) show(results[0]);
else fill(byId("subject"), "No model was checked.");
