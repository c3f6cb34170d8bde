// A job on many GPUs: who is late, and when.

function heatMap(ranks) {
  const numbers = [...new Set(ranks.flatMap((rank) => rank.steps.map((step) => step.number)))].sort((a, b) => a - b);
  const lateness = (step) => Math.min(1, step.late_ms / step.profiled_ms || 0);
  const worst = ranks.reduce((most, rank) => Math.max(most, ...rank.steps.map(lateness)), 0.1);
  const scale = html("p", { class: "note" }, `A faint cell is on time, and the strongest is late by ${percent(worst)} of the step.`);
  const rowPx = Math.max(2, Math.min(22, 480 / ranks.length)), labelEvery = Math.ceil(16 / rowPx), LEFT_PX = 64;
  return [chart("Lateness by rank and step", rowPx * ranks.length + 24, (widthPx) => {
    const cellPx = (widthPx - LEFT_PX) / numbers.length, x = (number) => LEFT_PX + cellPx * numbers.indexOf(number);
    return [
      ranks.map((rank, row) => [
        row % labelEvery === 0 && svg("text", { x: 0, y: rowPx * row + 14 }, `rank ${rank.rank ?? row}`),
        rank.steps.map((step) => svg("rect", {
          class: "heat", x: x(step.number), y: rowPx * row, width: cellPx * 0.98, height: rowPx * 0.92,
          style: { fill: "var(--worse)", opacity: 0.08 + 0.92 * lateness(step) / worst },
        }, svg("title", {}, `rank ${rank.rank ?? row}, step ${step.number}: ${duration(step.late_ms)} late in ${duration(step.profiled_ms)}`)))]),
      numbers.filter((_, i) => i % Math.ceil(70 / cellPx) === 0).map((number) => svg("text", { x: x(number), y: rowPx * ranks.length + 16 }, `step ${number}`)),
    ];
  }), scale];
}

/** Each rank's recorded step, on one scale. Of many ranks, those that wait least come first, as they hold up the rest. */
function rankBars(ranks) {
  const MAX_SHOWN = 32, longestMs = Math.max(...ranks.map((rank) => rank.profiled_ms)) || 1;
  const parts = [["mark", "Own work"], ["peers", "Waiting for other ranks"], ["communication", "Communication"]];
  const shown = ranks.length > MAX_SHOWN ? [...ranks].sort((a, b) => a.waiting_ms - b.waiting_ms).slice(0, MAX_SHOWN) : ranks;
  return [html("div", { class: "ranks", id: "ranks" }, shown.map((rank) => {
    const exposedMs = Math.min(rank.exposed_communication_ms, rank.profiled_ms), waitingMs = Math.min(rank.waiting_ms ?? 0, exposedMs);
    const times = [rank.profiled_ms - exposedMs, waitingMs, exposedMs - waitingMs];
    return [html("span", {}, rank.rank === null ? fileName(rank.path) : `rank ${rank.rank}`),
      html("div", { class: "split" }, parts.map(([colour, label], i) =>
        html("div", { title: `${label}: ${duration(times[i])}`, style: { width: `${100 * times[i] / longestMs}%`, background: `var(--${colour})` } }))),
      html("span", { class: "number" }, duration(rank.profiled_ms))];
  })), legend(parts), shown !== ranks && html("p", { class: "note" }, `The ${MAX_SHOWN} of ${count(ranks.length)} ranks that wait least.`)];
}

function rankTimelines(views, ranks) {
  const [step] = views.list, timeline = new Timeline(views.names, "Search the ranks");
  const drawn = new Set(step.lanes.map((lane) => lane.group)).size;
  timeline.show([{ ...step, label: "" }]);
  return [html("h3", {}, "One step, side by side"),
    html("p", { class: "note" }, `As recorded, with the clocks aligned by the collectives.${drawn < ranks.length ? ` These are ${drawn} of ${count(ranks.length)} ranks, with the stragglers among them.` : ""}`),
    html("div", { id: "rank-timelines" }, timeline.element)];
}

function rankSections({ ranks, stragglers, collectives, step, mfu_losses }, views) {
  const straggler = (late, index) => html("p", {}, html("b", {}, `Rank ${late.rank} holds up the rest (${late.cause})${late.from_step ? ` from step ${late.from_step}` : ""}. `),
    prose(late.evidence), ` If it${index ? " and those above" : ""} kept pace, a step would take ${duration(late.step_ms)} (${rangeOf(late)}): ${describeChange(step.real_ms, late.step_ms)}.`);
  const columns = [["Ranks", "ranks", count], ["Calls", "calls", count], ["Time", "total_ms", duration], ["Waiting", "waiting_ms", duration],
    ["Transfer", "transfer_ms", duration], ["Exposed", "exposed_ms", duration], ["Bus GB/s", "bus_gb_s", figure], ["Of the link's peak", "link_fraction", percent]];
  const hasSteps = ranks.some((rank) => rank.steps.length > 0);
  return [
    !hasSteps && stragglers.length > 0 && section("Ranks", "Over the whole run.", stragglers.map(straggler)),
    hasSteps && ranks.length > 1 && section("Ranks", "", stragglers.map(straggler),
      views && rankTimelines(views, ranks), html("h3", {}, "A typical step"), rankBars(ranks),
      ranks.some((rank) => rank.steps.length > 1) && [html("h3", {}, "How late each rank reached the collectives"), heatMap(ranks)]),
    collectives.length > 0 && section("Collectives", "Per rank and step.", dataTable("collectives", [{ title: "Collective", value: (row) => row.op },
      ...columns.map(([title, key, format]) => ({ title, value: (row) => row[key], format }))], collectives)),
    mfu_losses.length > 0 && section("Peak to MFU", "Each loss, and the share of the GPU's peak FLOP/s that is left after it.", dataTable("mfu_losses", [
      { title: "Loss", value: (row) => row.id }, { title: "Per step", value: (row) => row.step_ms, format: duration },
      { title: "MFU left", value: (row) => row.flop_fraction, format: percent }, { title: "What to change", value: (row) => row.how, long: true }], mfu_losses)),
  ];
}
