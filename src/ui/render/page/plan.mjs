// The page of a plan. It takes the place of views.js, and no other page carries it.

const STEP_PARTS = [["compute_ms", "mark", "Own work"], ["communication_ms", "communication", "Communication"],
  ["bubble_ms", "peers", "Waiting for other ranks: the pipeline's bubble"], ["host_ms", "idle", "GPU idle"]];
const CLOSE = 1.25, MAX_POINTS = 10;

const serves = (one) => "tpot_ms" in one;
const tidy = (layout) => layout.replaceAll(" x ", " × ");
const nameOf = (one) => `${count(one.gpus)} × ${one.gpu} with ${tidy(one.layout)}`;
const timeOf = (one) => one.tpot_ms || one.ttft_ms || one.step_ms;
const days = (value) => (value >= 2 ? `${figure(value)} days` : value * 24 >= 1 ? `${figure(value * 24)} hours` : `${figure(value * 1440)} minutes`);

/** Null for a case with no price, where others have one. */
const costOf = (one, best) => (best.cost_per_hour === null ? one.gpu_hours_per_million_tokens : one.cost ?? one.cost_per_million_tokens);

/** The cases worth a look: those near the best, the best on each GPU of a short list, and those that no other beats at both time and cost. */
function contenders({ cases, goal }) {
  const [best] = cases, score = (one) => (goal === "time" ? timeOf(one) : costOf(one, best) ?? Infinity);
  const isShortList = new Set(cases.map((one) => one.gpu)).size <= 4;
  const isUnbeaten = (one) => costOf(one, best) !== null &&
    cases.every((other) => !(timeOf(other) < timeOf(one) && (costOf(other, best) ?? Infinity) <= costOf(one, best)));
  return cases.filter((one) => score(one) <= CLOSE * score(best) || isUnbeaten(one) || (isShortList && cases.find(({ gpu }) => gpu === one.gpu) === one));
}

function tradeOff(cases, onPick) {
  const HEIGHT_PX = 380, [best] = cases, isPriced = best.cost_per_hour !== null, isShort = best.days < 2;
  const points = cases.map((one) => ({ one, time: best.days ? one.days * (isShort ? 24 : 1) : timeOf(one), cost: costOf(one, best) })).filter(({ cost }) => cost > 0).slice(0, MAX_POINTS);
  if (points.length < 2) return null;
  const axis = (key) => logAxis(points.map((point) => point[key]));
  const [fastest, slowest, times] = axis("time"), [cheapest, costliest, costs] = axis("cost");
  const tickText = (tick) => tick.toLocaleString("en", { maximumSignificantDigits: 3 });
  const isOneGpu = points.every(({ one }) => one.gpu === best.gpu && one.gpus === best.gpus);
  const plot = chart("Cost against time", HEIGHT_PX, (widthPx) => {
    const x = logScale(fastest, slowest, 72, widthPx - 24), y = logScale(cheapest, costliest, HEIGHT_PX - 42, 24);
    const placed = points.map(({ one, time, cost }) => ({
      one, x: x(time), y: y(cost), r: one === best ? 8 : 5, text: (isOneGpu ? tidy(one.layout) : nameOf(one)) + (one === best ? " (best)" : ""),
    }));
    return [
      times.map((tick) => [svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: y(costliest), y2: y(cheapest) }),
        svg("text", { x: x(tick), y: y(cheapest) + 18, "text-anchor": "middle" }, tickText(tick))]),
      costs.map((tick) => gridLine(x(fastest), x(slowest), y(tick), (isPriced ? "$" : "") + tickText(tick))),
      svg("text", { x: widthPx / 2, y: HEIGHT_PX - 4, "text-anchor": "middle" },
        best.tpot_ms ? "Time per output token (ms)" : serves(best) ? "Time to the first token (ms)" : best.days ? `Time for the run (${isShort ? "hours" : "days"})` : "Time per step (ms)"),
      svg("text", { x: 0, y: 11 }, !isPriced ? "GPU-hours per million tokens" : best.cost ? "Cost of the run" : "Cost per million tokens"),
      labelPoints(placed, widthPx, y(cheapest)),
      [...placed].reverse().map(({ one, x: cx, y: cy, r }) => svg("circle", {
        class: "point", cx, cy, r, role: "link", tabindex: 0, "aria-label": nameOf(one), style: { fill: `var(--${one === best ? "ink" : "mark"})`, fillOpacity: 1 },
        onclick: () => onPick(one), onkeydown: (event) => event.key === "Enter" && onPick(one),
      }, svg("title", {}, nameOf(one)))),
    ];
  });
  return section("Cost against time", "Lower and further left is better. Click a point to see its details above.", plot);
}

function caseView(one, isBest) {
  const spread = (times) => `${duration(times.p50_ms)} / ${duration(times.p90_ms)} / ${duration(times.p99_ms)}`;
  return [
    (!isBest || one.obstacle) && html("p", {}, html("b", {}, `${nameOf(one)}: `), one.obstacle ?? one.lost_because ?? ""),
    facts([
      serves(one) && ["TTFT p50 / p90 / p99", spread(one.ttft)], serves(one) && ["TPOT p50 / p90 / p99", spread(one.tpot)],
      !serves(one) && ["Step", `${duration(one.step_ms)} (${rangeOf(one)})`], !serves(one) && ["MFU", percent(one.mfu)],
      one.days && ["Whole run", days(one.days)], ["Tokens/s per GPU", count(one.tokens_s_gpu)],
      one.cost_per_hour && ["Cost per hour", dollars(one.cost_per_hour)], one.cost_per_million_tokens && ["Per million tokens", dollars(one.cost_per_million_tokens)],
      one.cost && ["Cost of the run", dollars(one.cost)], one.host_memory_gib && ["Offloaded to a host", `${figure(one.host_memory_gib)} GiB`],
    ]),
    one.time && [html("h3", {}, "Time per step"), ...partsBar(one.time, STEP_PARTS, duration)],
    html("h3", {}, "Memory per GPU"), partsBar(one.memory, USES, mebibytes),
    html("h3", {}, "Launch"),
    html("pre", {}, one.launch),
    one.launch_file && html("pre", {}, `# ${one.launch_file}\n${one.launch_file_text}`),
    one.unchecked.length > 0 && html("p", { class: "note" }, `Modelled, and not checked against measurements: ${one.unchecked.join(", ")}.`),
  ].flat().filter(Boolean);
}

function caseTable(name, cases, last) {
  const figures = serves(cases[0]) ? [["TTFT", "ttft_ms", duration], ["TPOT", "tpot_ms", duration]]
    : [["Step", "step_ms", duration], ["MFU", "mfu", percent], ["Run", "days", days], ["GiB", "memory_gib", figure]];
  return dataTable(name, [
    { title: "GPU", value: (one) => one.gpu }, { title: "GPUs", value: (one) => one.gpus, format: count },
    { title: "Layout", value: (one) => tidy(one.layout) },
    ...[...figures, ["Tokens/s per GPU", "tokens_s_gpu", count], ["Per 1M tokens", "cost_per_million_tokens", dollars]]
      .filter(([, key]) => cases.some((one) => one[key] !== null))
      .map(([title, key, format]) => ({ title, value: (one) => one[key], format })),
    { ...last, long: true },
  ], cases);
}

function start(plan) {
  const [best] = plan.cases, chosen = html("div", { id: "chosen", "aria-live": "polite" });
  const choose = (one) => chosen.replaceChildren(...caseView(one, one === best));
  choose(best ?? plan.ruled_out[0]);
  const close = best ? contenders(plan) : [], distant = plan.cases.filter((one) => !close.includes(one));
  const whyLost = { title: "Why it lost", value: (one) => one.lost_because };
  const ruledOut = plan.ruled_out.length > 0 && caseTable("ruled-out", plan.ruled_out, { title: "Why", value: (one) => one.obstacle });
  document.title = `${fileName(plan.model)} · ridgeline plan`;
  document.body.append(html("main", {},
    heading(fileName(plan.model), `${figure(plan.parameters / 1e9)}B parameters`, `${count(plan.tried)} layouts, ranked by ${plan.goal.replace("gpu", "GPU")}`),
    html("h1", {}, !best ? plan.impossible : nameOf(best)),
    best && html("p", { class: "lead" }, serves(best)
      ? `${duration(best.ttft_ms)} to the first token, then ${duration(best.tpot_ms)} per token.`
      : `${duration(best.step_ms)} per step${best.days ? `, ${days(best.days)} in all` : ""}.`),
    chosen,
    best && tradeOff(close, choose),
    close.length > 1 && section("Ranking", "", caseTable("cases", close, whyLost)),
    !best && ruledOut && section("Ruled out", "", ruledOut),
    section("Assumptions", "", bullets([...plan.assumptions, ...plan.warnings.map((one) => one.message)])),
    distant.length > 0 && more(`${count(distant.length)} more that were not close`, caseTable("distant", distant, whyLost)),
    best && ruledOut && more(`${count(plan.ruled_out.length)} ruled out`, ruledOut)));
}
