// The side panel: what `fix` did, the selected node, and the findings with their filters.

class Panel {
  constructor(element, result) {
    Object.assign(this, { element, result, hiddenSeverities: new Set(), rule: "", node: null });
    this.graphs = result.views.map((view) => new Graph(view, this));
    this.graph = this.graphs.at(-1);
  }

  shows = ({ group }) =>
    !this.hiddenSeverities.has(group.severity) && (!this.rule || group.rule === this.rule);

  isFiltering = () => this.hiddenSeverities.size > 0 || this.rule !== "";

  render() {
    const { fix, notes } = this.result;
    [this.selection, this.findings] = [
      h("section", { id: "selection" }),
      h("section", { id: "findings" }),
    ];
    fill(
      this.element,
      this.selection,
      h(
        "div.lists",
        {},
        fix && this.drawFix(fix),
        this.findings,
        notes.map((note) => h("p.note", {}, `Note: ${note}`)),
      ),
    );
    this.renderFindings();
  }

  select(graph, node) {
    const isAnotherGraph = graph !== this.graph;
    Object.assign(this, { graph, node });
    for (const each of this.graphs) each.mark(each === graph ? node : null);
    fill(this.selection, node && this.drawSelection(node));
    this.selection.scrollTop = 0;
    if (isAnotherGraph) this.renderFindings();
  }

  refilter() {
    for (const graph of this.graphs) graph.paint();
    this.renderList();
    this.select(this.graph, this.node);
  }

  link(graph, name, node) {
    if (!node) return h("span.name", {}, name);
    return h("button.link.name", { onclick: () => graph.reveal(node) }, name);
  }

  drawSelection(node) {
    const { graph } = this;
    const links = (nodes) =>
      nodes.length > 0 && pagedList(nodes, (n) => this.link(graph, n.name, n), 3);
    const shown = node.findings.filter(this.shows);
    const hidden = node.findings.length - shown.length;
    const close = { onclick: () => this.select(graph, null), ariaLabel: "Close" };
    return [
      h("h3", {}, node.op_type, h("span.name", {}, node.name), h("button.tool", close, "\u00d7")),
      shown.length > 0 && pagedList(shown, (finding) => this.drawFinding(finding, node), 10),
      hidden > 0 && h("p.note", {}, `The filters hide ${count(hidden, "finding")}.`),
      !node.findings.length &&
        h(
          "p.note",
          {},
          graph.view.partition && node.subgraph === null
            ? "No finding names this node. Another finding, an option or the partition puts it there."
            : "No findings.",
        ),
      facts({
        runs:
          graph.view.partition &&
          (node.subgraph !== null
            ? `on the accelerator, in subgraph ${node.subgraph + 1}`
            : `on the CPU${node.cuts ? ", where it cuts the network" : ""}`),
        gives: h("code", {}, node.output),
        holds: node.inner_nodes > 0 && count(node.inner_nodes, "node"),
        reads: links(node.sources.map((source) => graph.nodes[source])),
        feeds: links(node.readers),
      }),
    ];
  }

  drawFinding(finding, node) {
    const { group, location, code } = finding;
    return h(
      "article.finding",
      {},
      headline(group, finding.message),
      facts({
        inside: finding.node !== node.name && h("span.name", {}, finding.node),
        line: location && h("code", {}, [location, code].filter(Boolean).join(": ")),
        shapes: finding.shapes && h("code", {}, finding.shapes),
        ...advice(group),
      }),
    );
  }

  renderFindings() {
    const all = this.graph.findings;
    const tabs =
      this.graphs.length > 1 &&
      h(
        "span.tabs",
        {},
        this.graphs.map((graph) =>
          h(
            "button",
            { ariaPressed: `${graph === this.graph}`, onclick: () => this.select(graph, null) },
            `${graph.view.label} (${number(graph.findings.length)})`,
          ),
        ),
      );
    const severities = SEVERITIES.map((severity) => {
      const onchange = ({ target }) => {
        this.hiddenSeverities[target.checked ? "delete" : "add"](severity);
        this.refilter();
      };
      const checked = !this.hiddenSeverities.has(severity);
      return h(
        `label.${severity}`,
        {},
        h("input", { type: "checkbox", name: severity, checked, onchange }),
        count(all.filter((f) => f.group.severity === severity).length, severity),
      );
    });
    const byRule = groupBy(all, (finding) => finding.group.rule);
    const names = new Set(
      this.graphs.flatMap((graph) => graph.view.groups.map((group) => group.rule)),
    );
    const onchange = ({ target }) => ((this.rule = target.value), this.refilter());
    const rules = h(
      "select",
      { id: "rule", ariaLabel: "Rule", onchange },
      h("option", { value: "" }, "every rule"),
      [...names]
        .sort()
        .map((value) =>
          h(
            "option",
            { value, selected: value === this.rule },
            `${value} (${number(byRule.get(value)?.length ?? 0)})`,
          ),
        ),
    );
    this.list = h("div");
    fill(
      this.findings,
      h("h3", {}, "Findings", tabs),
      names.size > 0 && h("div.filters", {}, severities, rules),
      this.list,
    );
    this.renderList();
  }

  renderList() {
    const { graph } = this;
    const groups = graph.view.groups.filter((group) => this.shows({ group }));
    const row = (group) => (finding) => [
      this.link(graph, finding.node, graph.nodes[finding.at[0]]),
      finding.message !== group.cases[0].message && h("div.note", {}, finding.message),
    ];
    const entry = (group) => {
      const onNodes = group.cases.filter((finding) => finding.node);
      const extras = [
        onNodes.length > 1 && h("span.tag", {}, count(onNodes.length, "node")),
        group.fixable && h("span.tag.fixable", {}, "fixable"),
      ];
      const content = () => h("div", {}, pagedList(onNodes, row(group), 8), facts(advice(group)));
      return disclosure(
        "finding",
        headline(group, group.cases[0].message, extras),
        content,
        groups.length <= 3,
      );
    };
    const nothing = graph.findings.length ? "The filters hide every finding." : "No findings.";
    fill(this.list, groups.length ? pagedList(groups, entry, 100) : h("p.note", {}, nothing));
  }

  drawFix({ outputs, status, remarks, applied, skipped }) {
    const [before] = this.graphs;
    const byName = new Map(before.nodes.map((node) => [node.name, node]));
    const row = ({ node, detail, reason }) => [
      node && this.link(before, node, byName.get(node)),
      h("div.note", {}, detail ?? reason),
    ];
    const entries = (verb, changes) =>
      [...groupBy(changes, (change) => change.rewrite)].map(([rewrite, alike]) =>
        disclosure(
          `change.${verb}`,
          [
            h("b", {}, verb),
            ` ${rewrite} `,
            alike.length > 1 && h("span.tag", {}, `\u00d7${number(alike.length)}`),
          ],
          () => pagedList(alike, row, 8),
        ),
      );
    return h(
      "section",
      { id: "fix" },
      h("h3", {}, "Fix"),
      facts({
        wrote: outputs.length ? h("code", {}, outputs.join(", ")) : "nothing",
        verified: [h(`b.${status}`, {}, status), remarks.length > 0 && `: ${remarks.join("; ")}`],
      }),
      entries("applied", applied),
      entries("skipped", skipped),
    );
  }
}

function headline({ severity, rule, op_type }, message, extras) {
  const subject = op_type && !message.includes(op_type) ? `${op_type}: ` : "";
  return h(
    "div.headline",
    {},
    h("div", {}, h(`b.${severity}`, {}, `${severity}[${rule}]`), extras),
    subject + message,
  );
}

const advice = ({ effect, help, fix, evidence, source }) => ({
  effect,
  help,
  fix,
  evidence: `${evidence}; ${source}`,
});

function facts(entries) {
  const rows = Object.entries(entries).filter(([, value]) => value);
  return h(
    "dl",
    {},
    rows.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}
