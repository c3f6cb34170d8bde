// Where in the run, and where in the code, the time goes.

function stepTimesChart({ steps_each, mean_ms, longest_ms }, medianMs) {
  const HEIGHT_PX = 200, LEFT_PX = 72, steps = steps_each * mean_ms.length;
  // On a linear scale one pause would flatten all the other steps.
  const [least, most, ticks] = logAxis([...mean_ms, ...longest_ms].filter((ms) => ms > 0));
  const plot = chart("The time of each step", HEIGHT_PX, (widthPx) => {
    const x = (step) => LEFT_PX + (widthPx - LEFT_PX) * step / steps, y = logScale(least, most, HEIGHT_PX - 24, 8);
    const line = (times, colour, strokeWidth) => svg("polyline", {
      points: times.map((ms, i) => `${x((i + 0.5) * steps_each)},${y(ms)}`).join(" "), style: { fill: "none", stroke: `var(--${colour})`, strokeWidth } });
    const every = roundStep(Math.max(1, 110 * steps / (widthPx - LEFT_PX)));
    return [
      ticks.map((tick) => gridLine(LEFT_PX, widthPx, y(tick), duration(tick))),
      Array.from({ length: Math.ceil(steps / every - 0.6) }, (_, i) => svg("text", { x: x(i * every), y: HEIGHT_PX - 4 }, i ? `+${count(i * every)}` : "First timed")),
      steps_each > 1 && line(longest_ms, "mark", 1), line(mean_ms, "ink", 1.6),
      svg("line", { class: "leader", "stroke-dasharray": "4 4", x1: LEFT_PX, x2: widthPx, y1: y(medianMs), y2: y(medianMs) }),
    ];
  });
  return [plot, html("p", { class: "note" }, steps_each > 1
    ? `The dark line is the mean of every ${count(steps_each)} steps, the pale one their longest, and the dashed one the median.` : "The dashed line is the median.")];
}

function phaseBars(phases) {
  const times = phases.map((phase) => phase.step_ms), longestMs = Math.max(...times) || 1;
  return html("div", { class: "phases", id: "phases" }, phases.map(({ name, step_ms: ms }) => [
    html("span", {}, name), html("i", { style: { width: `${100 * ms / longestMs}%` } }),
    html("span", { class: "number" }, duration(ms)), html("span", { class: "number quiet" }, percent(ms / sum(times)))]));
}

function runSection({ step, phases }, series) {
  if (!step.timed) return phases.length > 1 && section("Phases", "Wall-clock time per step.", phaseBars(phases));
  return section("Whole run", `${count(step.timed)} steps, timed with no profiler. The phases divide the mean step.`,
    facts([["Mean", duration(step.real_ms)], ["Median", duration(step.median_ms)], ["p99", duration(step.p99_ms)]]),
    phaseBars(phases),
    series?.mean_ms.length > 1 && stepTimesChart(series, step.median_ms),
    step.slowest.length > 0 && dataTable("slowest", [
      { title: "Slowest steps", value: (slow) => slow.number, format: count },
      { title: "Time", value: (slow) => slow.step_ms, format: duration },
      { title: "Mostly in", value: (slow) => slow.phase },
      { title: "Line", value: (slow) => slow.place, long: true },
    ], step.slowest));
}

/** The rows come with each parent before its children. */
function moduleTree(modules) {
  const MUCH = 0.25, nodes = [], line = [];
  for (const row of modules) {
    while (line.length > 0 && line.at(-1).row.depth >= row.depth) line.pop();
    const node = { row, parent: line.at(-1), children: [], isOpen: row.gpu_fraction >= MUCH };
    (node.parent?.children ?? nodes).push(node);
    line.push(node);
  }
  const body = html("tbody");
  function draw(focused) {
    const rowsOf = (node, depth) => {
      const { row, parent, children } = node, name = parent ? row.path.slice(parent.row.path.length).replace(/^\./, "") : "";
      const label = [html("b", {}, row.type), row.instances > 1 && ` ×${row.instances}`, name !== row.type && html("span", { class: "quiet" }, ` ${name}`)];
      node.button = children.length > 0 && html("button", { "aria-expanded": String(node.isOpen), onclick: () => { node.isOpen = !node.isOpen; draw(node); } }, label);
      const number = (value, format) => html("td", { class: "number" }, value > 0 && format(value));
      return [
        html("tr", {}, html("td", { class: "long", title: row.path, style: { paddingLeft: `${24 + 16 * depth}px` } }, node.button || label),
          number(row.gpu_ms, duration), html("td", {}, shareBar(row.gpu_fraction)),
          number(row.flop / 1e9, figure), number(row.activations_mib, mebibytes), html("td", { class: "long", title: row.source }, row.source && fileName(row.source))),
        node.isOpen && costliestFirst(children).map((child) => rowsOf(child, depth + 1)),
      ];
    };
    body.replaceChildren(...costliestFirst(nodes).map((node) => rowsOf(node, 0)).flat(Infinity).filter(Boolean));
    focused?.button.focus();
  }
  const costliestFirst = (siblings) => [...siblings].sort((a, b) => b.row.gpu_ms - a.row.gpu_ms);
  draw();
  const heads = [["Module"], ["Kernel time", "number"], ["Share"], ["GFLOP", "number"], ["Activations", "number"], ["Line"]];
  return html("div", { id: "modules", class: "scroll tree" },
    html("table", {}, html("thead", {}, html("tr", {}, heads.map(([title, kind = null]) => html("th", { class: kind, scope: "col" }, title)))), body));
}

const shareBar = (fraction) =>
  html("span", { class: "share" }, html("span", {}, html("i", { style: { width: `${100 * Math.min(fraction, 1)}%` } })), percent(fraction));

function placeSections({ modules, sources, host }) {
  const place = (row) => `${row.file}(${row.line}): ${row.function}`;
  return [
    modules.length > 0 && section("Modules", "Each with its children and its backward pass. Repeated layers share a row. Click one to open it.", moduleTree(modules)),
    sources.length > 0 && section("Lines", "The kernel time that each line of your code launches per step.", dataTable("sources", [
      { title: "Line", value: place, long: true },
      { title: "Kernel time", value: (row) => row.gpu_ms, format: duration },
      { title: "Share", value: (row) => row.gpu_fraction, format: percent },
    ], sources, 1)),
    host.length > 0 && section("Host", "The CPU's time per step, without its waits for the GPU.", dataTable("host", [
      { title: "Function", value: place, long: true },
      { title: "Total", value: (row) => row.step_ms, format: duration },
      { title: "Self", value: (row) => row.own_ms, format: duration },
      { title: "Slowest line", value: (row) => row.lines[0]?.line ?? null, format: String },
    ], host)),
  ];
}
