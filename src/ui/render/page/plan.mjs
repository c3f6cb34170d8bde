// The page of a plan. It takes the place of views.js, and no other page carries it.

const STEP_PARTS = [["compute_ms", "compute", "Compute"], ["communication_ms", "communication", "Exposed communication"],
  ["bubble_ms", "other", "Bubble"], ["host_ms", "launch", "Waiting for the host"]];
const MEMORY_PARTS = [["weights_mib", "compute", "Weights"], ["gradients_mib", "sync", "Gradients"], ["optimizer_mib", "transfer", "Optimiser"],
  ["activations_mib", "memory", "Activations"], ["kv_cache_mib", "input", "Cache"], ["other_mib", "other", "Buffers"]];

const serves = (one) => "tpot_ms" in one;
const nameOf = (one) => `${count(one.gpus)} × ${one.gpu}, ${one.layout}`;
const fine = (value) => (value < 1 ? value.toPrecision(2) : figure(value));

/** The cost against the time. The line joins the cases that no other beats at both. */
function tradeOff(cases, onPick) {
  const HEIGHT_PX = 380, isPriced = cases[0].cost_per_hour !== null;
  const points = cases.filter((one) => !isPriced || one.cost_per_hour !== null).map((one) => ({
    one, time: one.tpot_ms || one.ttft_ms || one.days || one.step_ms,
    cost: isPriced ? one.cost ?? one.cost_per_million_tokens : one.gpu_hours_per_million_tokens,
  })).filter(({ cost }) => cost > 0).sort((a, b) => a.time - b.time || a.cost - b.cost);
  if (points.length < 2) return null;
  const front = points.filter((point, i) => points.slice(0, i).every((faster) => faster.cost > point.cost));
  const axis = (key) => logAxis(points.map((point) => point[key]));
  const [first] = cases, [fastest, slowest, times] = axis("time"), [cheapest, dearest, costs] = axis("cost");
  const plot = chart("Cost against time", HEIGHT_PX, (widthPx) => {
    const x = logScale(fastest, slowest, 72, widthPx - 24), y = logScale(cheapest, dearest, HEIGHT_PX - 42, 24);
    return [
      times.map((tick) => [svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: y(dearest), y2: y(cheapest) }),
        svg("text", { x: x(tick), y: y(cheapest) + 18, "text-anchor": "middle" }, tick.toLocaleString("en"))]),
      costs.map((tick) => gridLine(x(fastest), x(slowest), y(tick), tick.toLocaleString("en"))),
      svg("text", { x: widthPx / 2, y: HEIGHT_PX - 4, "text-anchor": "middle" },
        first.tpot_ms ? "ms for each output token" : serves(first) ? "ms to the first token" : first.days ? "Days" : "ms for a step"),
      svg("text", { x: 0, y: 11 }, !isPriced ? "GPU-hours for a million tokens" : first.cost ? "Cost of the run" : "Cost of a million tokens"),
      svg("polyline", { class: "roof", points: front.map((p) => `${x(p.time)},${y(p.cost)}`).join(" ") }),
      points.map(({ one, time, cost }) => svg("circle", {
        class: "point", cx: x(time), cy: y(cost), r: one === first ? 9 : 6, role: "link", tabindex: 0, "aria-label": nameOf(one),
        style: { fill: `var(--${one === first ? "launch" : one.gpu === first.gpu ? "memory" : "compute"})` },
        onclick: () => onPick(one), onkeydown: (event) => event.key === "Enter" && onPick(one),
      }, svg("title", {}, nameOf(one)))),
    ];
  });
  return section("The trade-off", "Lower and further left is better. Choose a point to see its case.", plot,
    legend([["launch", "The best"], ["memory", `Other layouts on ${first.gpu}`], ["compute", "The best on each other GPU"]]));
}

function caseView(one) {
  const spread = (times) => `${duration(times.p50_ms)} / ${duration(times.p90_ms)} / ${duration(times.p99_ms)}`;
  return [
    html("p", {}, html("b", {}, `${nameOf(one)}. `), one.obstacle ?? one.lost_because ?? ""),
    facts([
      serves(one) && ["TTFT p50 / p90 / p99", spread(one.ttft)], serves(one) && ["TPOT p50 / p90 / p99", spread(one.tpot)],
      !serves(one) && ["Step", `${duration(one.step_ms)} (${rangeOf(one)})`], !serves(one) && ["MFU", percent(one.mfu)],
      one.days && ["Days", figure(one.days)], ["Tokens/s a GPU", count(one.tokens_s_gpu)],
      one.power_w && ["Power a GPU", `${count(one.power_w)} W`], one.cost_per_hour && ["Cost of an hour", figure(one.cost_per_hour)],
      one.cost && ["Cost of the run", figure(one.cost)], one.host_memory_gib && ["Offloaded to a host", `${figure(one.host_memory_gib)} GiB`],
    ]),
    one.time && partsBar(one.time, STEP_PARTS, duration),
    partsBar(one.memory, MEMORY_PARTS, (mib) => `${figure(mib / 1024)} GiB`),
    html("pre", {}, one.launch),
    one.launch_file && html("pre", {}, `# ${one.launch_file}\n${one.launch_file_text}`),
    one.unchecked.length > 0 && html("p", { class: "note" }, `Modelled, and not checked against measurements: ${one.unchecked.join(", ")}.`),
  ].flat().filter(Boolean);
}

function caseTable(name, cases, last) {
  const figures = serves(cases[0]) ? [["TTFT", "ttft_ms", duration], ["TPOT", "tpot_ms", duration]]
    : [["Step", "step_ms", duration], ["MFU", "mfu", percent], ["Days", "days", figure], ["GiB", "memory_gib", figure]];
  return dataTable(name, [
    { title: "GPU", value: (one) => one.gpu }, { title: "GPUs", value: (one) => one.gpus, format: count },
    { title: "Layout", value: (one) => one.layout },
    ...[...figures, ["Tokens/s a GPU", "tokens_s_gpu", count], ["Cost of 1M tokens", "cost_per_million_tokens", fine]]
      .filter(([, key]) => cases.some((one) => one[key] !== null))
      .map(([title, key, format]) => ({ title, value: (one) => one[key], format })),
    { ...last, long: true },
  ], cases);
}

function start(plan) {
  const [best] = plan.cases, chosen = html("div", { class: "outcome", id: "chosen", "aria-live": "polite" });
  const choose = (one) => chosen.replaceChildren(...caseView(one));
  choose(best ?? plan.ruled_out[0]);
  document.title = `${fileName(plan.model)} · ridgeline plan`;
  document.body.append(html("main", {},
    heading(fileName(plan.model), `${figure(plan.parameters / 1e9)}B parameters`, `${count(plan.tried)} layouts, ranked by ${plan.goal}`),
    html("h1", {}, !best ? plan.impossible : `${nameOf(best)}: ` + (serves(best)
      ? `${duration(best.ttft_ms)} to the first token, then ${duration(best.tpot_ms)} for each.`
      : `${duration(best.step_ms)} a step${best.days ? `, ${figure(best.days)} days` : ""}.`)),
    chosen,
    best && tradeOff(plan.cases, choose),
    best && section("The ranking", "", caseTable("cases", plan.cases, { title: "Why it lost", value: (one) => one.lost_because })),
    plan.ruled_out.length > 0 && section("Ruled out", "", caseTable("ruled-out", plan.ruled_out, { title: "Why", value: (one) => one.obstacle })),
    section("Assumptions", "", bullets([...plan.assumptions, ...plan.warnings.map((one) => one.message)]))));
}
