// What is live through a step, and at its peak.

const USES = [
  ["weights_mib", "weights", "Weights"], ["optimizer_mib", "optimizer", "Optimizer state"], ["gradients_mib", "gradients", "Gradients"],
  ["kv_cache_mib", "kv-cache", "KV cache"], ["activations_mib", "activations", "Activations"], ["other_mib", "buffers", "Other memory"],
];
const mebibytes = (mib) => (mib >= 1024 ? `${figure(mib / 1024)} GiB` : `${figure(mib)} MiB`);
const useLegend = (use) => legend(USES.filter(([key]) => use[key] > 0).map(([key, colour, name]) => [colour, `${name} ${mebibytes(use[key])}`]));

function memoryChart(curve) {
  const HEIGHT_PX = 180, LEFT_PX = 76, upTo = (use, layers) => sum(USES.slice(0, layers).map(([key]) => use[key]));
  const most = Math.max(...curve.map((use) => upTo(use, USES.length))) || 1;
  return chart("Memory through a step", HEIGHT_PX, (widthPx) => {
    const edge = (layers) => curve.map((use, i) => `${LEFT_PX + (widthPx - LEFT_PX) * i / (curve.length - 1)},${HEIGHT_PX - 4 - (HEIGHT_PX - 14) * upTo(use, layers) / most}`);
    return [
      svg("text", { x: 0, y: 14 }, mebibytes(most)), svg("text", { x: 0, y: HEIGHT_PX - 2 }, "0"),
      USES.map(([, colour, name], layer) => svg("polygon", { points: [...edge(layer + 1), ...edge(layer).reverse()].join(" "), style: { fill: `var(--${colour})` } }, svg("title", {}, name))),
    ];
  });
}

const largestTable = (rows) => rows.length > 0 && dataTable("largest", [
  { title: "Made by", value: (row) => row.op, long: true }, { title: "Size", value: (row) => row.count * row.each_mib, format: mebibytes },
  { title: "Tensors", value: (row) => row.count, format: count }, { title: "Source", value: (row) => row.source, long: true }], rows);

function memorySection(memory) {
  const note = { allocator: "From the allocator's events, in their order.", peak: "The peak is measured. Its parts and the chart are estimated from shapes.", estimate: "Estimated from shapes." };
  const isExplained = memory.at_peak && USES.some(([key]) => key !== "other_mib" && memory.at_peak[key] > 0);
  return (isExplained || memory.largest.length > 0) && section("Memory", `${note[memory.basis]} The chart spans one step, and the legend gives the parts at the peak.`,
    isExplained && [memory.curve.length > 1 && memoryChart(memory.curve), useLegend(memory.at_peak)], largestTable(memory.largest));
}

const outOfMemoryView = (crash) => [
  html("h1", {}, "The job ran out of memory."),
  html("p", { class: "lead" }, `It needs about ${mebibytes(crash.needed_mib)}, and has ${mebibytes(crash.capacity_mib)}. `,
    `It asked for ${mebibytes(crash.requested_mib)} more${crash.source ? ` at ${crash.source}` : ""}, while it held this:`),
  partsBar(crash.held, USES, mebibytes),
  crash.remedies.length > 0 && section("What would fit", "Cheapest first. These are modelled, from the part of the step that ran.", crash.remedies.map((remedy) =>
    [html("p", {}, html("b", {}, remedy.id), `: about ${mebibytes(remedy.peak_mib)}. It costs ${remedy.cost}.`), html("pre", {}, remedy.how)])),
  crash.largest.length > 0 && section("Largest tensors", "", largestTable(crash.largest)),
];
