// The card of what is selected: a node, or one of the model's inputs and outputs.

const ROLES = { input: "model input", output: "model output", constant: "constant" };

const isTerminal = (subject) => subject.role !== undefined;

/** The nodes that read an input of the model, or write an output. */
function nodesAt({ graph, name, role }) {
  const side = role === "input" ? "inputs" : "outputs";
  return graph.nodes.filter((node) => node[side].some((tensor) => tensor.name === name));
}

function drawSelection(panel, subject) {
  const close = { onclick: () => panel.dismiss(), ariaLabel: "Close", title: "Close (Escape)" };
  const kind = isTerminal(subject) ? `Model ${subject.role}` : subject.op_type;
  return [
    h("h3", {}, kind, h("span.name", {}, subject.name), h("button.tool", close, "\u00d7")),
    isTerminal(subject) ? drawTerminal(panel, subject) : drawNodeCard(panel, subject),
  ];
}

function drawTerminal(panel, terminal) {
  const neighbours = panel.links(nodesAt(terminal));
  const side = terminal.role === "input" ? "feeds" : "from";
  return facts({ type: h("code", {}, terminal.type), [side]: neighbours });
}

function drawNodeCard(panel, node) {
  const { graph } = node;
  const all = [...node.findings, ...node.concerns];
  const shown = all.filter(filters.shows);
  const hidden = all.length - shown.length;
  const reasons = node.cpu_reasons.filter(({ text }) => !shown.some((f) => f.message.startsWith(text)));
  const attribute = ([name, value]) => h("code", {}, `${name} = ${value}`);
  const isBefore = graph !== panel.graphs.at(-1);
  return [
    facts({
      runs: graph.view.offload && whereItRuns(node),
      because: reasons.length > 0 && reasons.map((each) => reason(panel, node, each)),
      compiler: !isBefore && compilerOn(node, panel.result.compiler),
      signal: node.snr_db !== null && `${decibels(node.snr_db)} (signal to noise)`,
      [isBefore ? "after" : "before"]: panel.graphs.length > 1 && fate(panel, node, isBefore),
    }),
    shown.length > 0 && pagedList(shown, (finding) => drawFinding(finding, node), 10),
    hidden > 0 && h("p.note", {}, `The filters hide ${count(hidden, "finding")}.`),
    !all.length && !node.cpu_reasons.length && !panel.result.precision && h("p.note", {}, "No findings."),
    facts({
      inputs: tensors(node.inputs),
      outputs: tensors(node.outputs),
      attributes: node.attributes.length > 0 && pagedList(node.attributes, attribute, 12),
      holds: node.inner_nodes > 0 && count(node.inner_nodes, "node"),
      reads: panel.links(node.sources.map((source) => graph.nodes[source])),
      feeds: panel.links(node.readers),
    }),
  ];
}

function whereItRuns(node) {
  if (node.subgraph !== null) return `on the accelerator, in subgraph ${node.subgraph + 1}`;
  if (node.is_dropped) return "nowhere: the toolchain removes it beforehand";
  return `on the CPU${node.cuts ? ", where it cuts the network" : ""}`;
}

function reason(panel, node, { text, node: culprit, is_hidden }) {
  const other = node.graph.nodes[culprit];
  return h(
    "div",
    {},
    text,
    other && other !== node && [": ", panel.link(other)],
    is_hidden && h("span.note", {}, " (its finding is waived, ignored or in the baseline)"),
  );
}

function compilerOn(node, compiler) {
  const disputed = compiler?.disagreements.find((each) => each.node === node.name);
  return disputed?.message ?? (compiler?.cpu_nodes.includes(node.name) && "left it on the CPU");
}

/** What a fix made of a node, or made a node from. */
function fate(panel, node, isBefore) {
  const { counterparts, replaced_by } = node;
  if (!isBefore) return node.is_new ? panel.links(counterparts) || "not there" : "the same";
  const by = replaced_by ? ` by ${replaced_by}` : "";
  if (!counterparts.length) return `removed${by}`;
  if (!counterparts.some((other) => other.is_new)) return "kept";
  return [`replaced${by} with`, panel.links(counterparts)];
}

function tensors(list) {
  const row = ({ name, type, role, contents }) => [
    h("code", {}, contents ? `${type} = ${contents}` : type),
    " ",
    h("span.name.note", {}, name),
    role && h("span.tag", {}, ROLES[role]),
  ];
  return list.length > 0 && pagedList(list, row, 8);
}

function drawFinding(finding, node) {
  const line = (place, code) => place && h("code", {}, [place, code].filter(Boolean).join(": "));
  const { op_type, message } = finding;
  const isInside = finding.node && (finding.node !== node.name || op_type !== node.op_type);
  return h(
    "article.finding",
    {},
    headline(finding, op_type && !message.includes(op_type) ? `${op_type}: ${message}` : message),
    facts({
      inside: isInside && h("span.name", {}, finding.node),
      shapes: isInside && h("code", {}, finding.shapes),
      line: line(finding.location, finding.code),
      module: finding.module && h("code", {}, finding.module),
      library: line(finding.inner_location, finding.inner_code),
      // The card has said where the node runs, and a model's finding speaks of many nodes.
      ...advice(finding.node ? finding : { ...finding, effect: null }),
    }),
  );
}
