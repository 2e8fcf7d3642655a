// The ways of colouring a graph. Each gives a node a class and a caption, and has a legend.

const SUBGRAPH_COLOURS = 4;
const SNR_STEPS = [10, 20, 30, 40];

/** Where nodes share a pixel or a box, the colour of the highest gravity shows. */
const gravity = (colour) =>
  ["snr-4", "snr-3", "snr-2", "snr-1", "snr-0", "advice", "warning", "error", "cut"].indexOf(colour);

const decibels = (snr) => (snr >= 999 ? "exact" : snr <= -999 ? "lost" : `${snr.toFixed(1)} dB`);

const BY_PLACEMENT = {
  name: "Placement",
  colourOf(node) {
    if (node.subgraph !== null) return `subgraph-${node.subgraph % SUBGRAPH_COLOURS}`;
    if (node.is_dropped) return "clean";
    return node.cuts ? "cut" : "cpu";
  },
  captionOf(node) {
    if (node.subgraph !== null) return `subgraph ${node.subgraph + 1}`;
    if (node.is_dropped) return "folded away";
    return node.cuts ? "CPU, cuts" : "CPU";
  },
  keys: [
    [Array.from({ length: SUBGRAPH_COLOURS }, (_, n) => `subgraph-${n}`), "accelerator, by subgraph"],
    [["cpu"], "CPU"],
    [["cut"], "CPU, and cuts the network"],
  ],
};

const BY_SEVERITY = {
  name: "Findings",
  colourOf: (node, graph) => worst(graph.shownFindings(node)) ?? "clean",
  captionOf: () => null,
  keys: [[["clean"], "no findings"], ...SEVERITIES.map((severity) => [[severity], severity])],
};

const BY_SNR = {
  name: "Signal to noise",
  colourOf: ({ snr_db }) =>
    snr_db === null ? "clean" : `snr-${SNR_STEPS.filter((step) => snr_db >= step).length}`,
  captionOf: ({ snr_db }) => (snr_db === null ? null : decibels(snr_db)),
  keys: [
    [["snr-0"], `under ${SNR_STEPS[0]} dB`],
    ...SNR_STEPS.map((step, n) => [
      [`snr-${n + 1}`],
      SNR_STEPS[n + 1] ? `${step} to ${SNR_STEPS[n + 1]} dB` : `${step} dB or more`,
    ]),
    [["clean"], "not measured"],
  ],
};

/** The schemes that a result has data for. The first is shown first. */
function schemesOf({ views }) {
  const hasSnr = views.some(({ nodes }) => nodes.some((node) => node.snr_db !== null));
  return [hasSnr && BY_SNR, views[0].offload ? BY_PLACEMENT : BY_SEVERITY].filter(Boolean);
}

function legend(panel) {
  const key = ([colours, text]) =>
    h(
      "span",
      {},
      colours.map((colour) => h(`i.${colour}`)),
      text,
    );
  const choices = panel.schemes.map((scheme) => [scheme.name, scheme === panel.scheme]);
  return [
    choices.length > 1 && tabs(choices, (index) => panel.recolour(panel.schemes[index])),
    panel.scheme.keys.map(key),
    h("span", {}, h("span.badge.warning", {}, "1"), "findings"),
  ];
}
