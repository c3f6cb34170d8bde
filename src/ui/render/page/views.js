// The pages of a report, a what-if and a diff, and how every page starts.

function timelineSection(views, steps) {
  const timeline = new Timeline(views.names);
  timeline.show(steps);
  const note = "One step, as it runs with no profiler. The critical path is underlined. Hover for names and times, and to link a launch to its kernels.";
  return [section("Timeline", note, timeline.element), timeline];
}

function reportSteps(result, views) {
  const known = [...result.fixes, ...(result.combination?.fixes ?? []), ...result.not_worth_it];
  const [now, ...changed] = views.list;
  const steps = changed.map((drawn) => {
    const advice = drawn.fixes.map((id) => known.find((fix) => fix.id === id)).filter(Boolean);
    const isAlone = drawn.fixes.length === 1;
    return {
      ...drawn, advice, tag: caveatsOf(advice),
      label: isAlone ? drawn.fixes[0] : changed.find((other) => other.fixes.length > 1) === drawn ? "Together" : "Same numerics",
      why: isAlone ? advice[0].evidence : drawn.fixes.join(", "),
    };
  }).sort((a, b) => (a.fixes.length > 1) - (b.fixes.length > 1));
  const { real_ms, real_ms_range, measured } = result.step;
  return [{ ...now, step_ms: real_ms, step_ms_range: real_ms_range, measured, label: "Now", why: "", advice: [] }, ...steps];
}

function fixSections(result, views) {
  const steps = reportSteps(result, views);
  const [timelineView, timeline] = timelineSection(views, [steps[0]]);
  const outcome = html("div", { class: "outcome", id: "outcome", "aria-live": "polite" });
  function choose(index) {
    const step = steps[index];
    timeline.show(index ? [steps[0], step] : [step]);
    outcome.replaceChildren(...(index ? [
      html("p", {}, html("b", {}, `With ${step.fixes.join(", ")}: ${describeChange(steps[0].step_ms, step.step_ms)}. `),
        `${describeBound(step.verdict)} ${step.verdict.reason}`),
      ...howTo(step.advice),
      html("p", { class: "note" }, step.advice.map((fix) => (fix.assumption ? `Assumption: ${fix.assumption}` : "")).join(" ")),
    ] : []));
  }
  const isSafe = (step, index) => index > 0 && step.advice.every((fix) => fix.numerics !== "lossy");
  const first = Math.max(steps.findIndex(isSafe), Math.min(1, steps.length - 1));
  steps[first].isChosen = true;
  choose(first);
  const tempting = result.not_worth_it.filter((fix) => fix.well_known || fix.step_ms <= 0.995 * steps[0].step_ms)
    .map((fix) => `${fix.id} (${describeChange(steps[0].step_ms, fix.step_ms)})`);
  return [
    section("Fixes", first ? "Each bar is a predicted step, and the bracket under it is its range. Choose one to see its edit and its timeline." : "No fix is predicted to save 4% or more.",
      first > 0 && [stepRows(steps, choose), outcome],
      tempting.length > 0 && html("p", { class: "note" }, `Not worth it alone: ${tempting.join(", ")}.`)),
    timelineView,
  ];
}

function insideSection(kernels, totalUs) {
  const shown = kernels.filter((kernel) => kernel.inside?.limit || kernel.findings.length * kernel.time_us > 0.02 * totalUs).slice(0, 12);
  const level = ({ name, use_fraction, hit_fraction, flop_per_byte }) => use_fraction !== null && [name,
    [`${percent(use_fraction)} of peak`, flop_per_byte && `${figure(flop_per_byte)} FLOP/byte`,
      hit_fraction !== null && `${percent(hit_fraction)} hits`].filter(Boolean).join(", ")];
  const finding = ({ id, saving_fraction, saving_fraction_range, saving_ms, evidence, how, recipe }) => html("p", {},
    html("b", {}, `${id}: saves about ${percent(saving_fraction)} (${saving_fraction_range.map(percent).join("–")})`),
    saving_ms ? `, ${duration(saving_ms)} per step. ` : ". ", `${evidence} ${how} `, html("code", {}, `ridgeline recipes ${recipe} --source`));
  return shown.length > 0 && section("Inside kernels", "", shown.map(({ short_name, time_us, inside, findings }) =>
    html("div", { class: "outcome" },
      html("p", {}, html("b", {}, short_name), html("span", { class: "quiet" }, ` ${percent(time_us / totalUs)} of GPU time. ${inside?.summary ?? ""}`)),
      findings.map(finding),
      inside?.limit && facts([...inside.levels.map(level),
        inside.stalls.length > 0 && ["Warps wait on", inside.stalls.map((stall) => `${stall.reason} ${percent(stall.fraction)}`).join(", ")]]))));
}

function causeSection(diagnoses) {
  return diagnoses.length > 0 && section("Causes", diagnoses.some((cause) => cause.cost_ms > 0) && "What each costs per step.", html("div", { id: "diagnoses" }, diagnoses.map(({ id, cost_ms, evidence, place, how }) =>
    html("div", { class: "cause" }, html("b", {}, id), html("b", {}, cost_ms > 0 && duration(cost_ms)),
      html("div", {}, html("p", {}, `${evidence}. `.replace(/^(?:the|an?|each|there)\b/, capitalised), prose(how)), place && html("code", { class: "quiet" }, place))))));
}

function logSection(logs) {
  const figures = [["Samples", "samples", count], ["Seconds", "duration_s", figure], ["Mean W", "power_w", count], ["Peak W", "peak_power_w", count],
    ["MHz", "sm_mhz", count], ["Busy", "busy_fraction", percent], ["Peak MiB", "peak_memory_mib", count]];
  return logs.length > 0 && section("nvidia-smi", "", dataTable("logs", [
    { title: "GPU", value: (log) => log.gpu }, ...figures.map(([title, key, format]) => ({ title, value: (log) => log[key], format })),
    { title: "Throttled", value: (log) => log.throttled.join(", ") }], logs));
}

function tableSections(result, views) {
  const totalUs = sum(result.classes.map((row) => row.time_us)) || result.totals.kernel_time_us || 1;
  const timeColumns = [
    { title: "GPU time", value: (row) => row.time_us / totalUs, format: (share) => `${(100 * share).toFixed(1)}%` },
    { title: "Calls", value: (row) => row.calls, format: count },
    { title: "Each", value: (row) => row.time_us / row.calls / 1e3, format: duration },
  ];
  const ops = dataTable("ops", [
    { title: "Op", value: (op) => op.name.replace(/^aten::/, ""), long: true },
    { title: "Shapes", value: (op) => op.shapes || op.class, long: true },
    ...timeColumns,
    { title: "TFLOP/s", value: (op) => op.tflop_s || null, format: figure },
    { title: "GB/s", value: (op) => op.gb_s, format: figure },
    { title: "Of roofline", value: (op) => op.roof_fraction, format: percent },
    { title: "Limit", value: (op) => op.limit },
  ], result.ops, 2);
  const kernels = dataTable("kernels", [
    { title: "Kernel", value: (kernel) => kernel.short_name, tip: (kernel) => kernel.name, long: true },
    { title: "Class", value: (kernel) => kernel.class },
    ...timeColumns,
    { title: "Occupancy", value: (kernel) => kernel.inside?.occupancy_fraction ?? null, format: percent },
    { title: "Problem", value: (kernel) => kernel.findings[0]?.id ?? null, tip: (kernel) => kernel.findings[0]?.evidence },
  ], result.kernels, 2);
  const note = (rows) => (rows.length >= 500 ? "The 500 largest. --csv gives them all." : "");
  const hasOps = result.ops.some((op) => !op.name.startsWith("("));
  return [
    roofline(result.ops, views?.gpu, totalUs, ops.reveal),
    insideSection(result.kernels, totalUs),
    hasOps && section("Ops", note(result.ops), ops),
    result.kernels.length > 0 && section("Kernels", note(result.kernels), kernels),
  ];
}

function stepHeadline(result) {
  const { step, verdict } = result;
  return result.simulation ? `A step would take about ${duration(step.real_ms)}. ${describeBound(verdict)}`
    : `A ${step.kind ?? ""} step takes ${step.measured ? "" : "about "}${duration(step.real_ms)}. ${describeBound(verdict)}`;
}

function stepFigures({ step, real_time: time, classes, utilisation, power, memory, simulation }) {
  return [
    classes.length > 0 && [splitBar(time, "large"), splitLegend(time)],
    facts([
      !simulation && ["Under the profiler", duration(step.profiled_ms)],
      step.kernels > 0 && ["Kernels per step", count(step.kernels)],
      utilisation.flop_fraction !== null && ["Of peak FLOP/s (MFU)", percent(utilisation.flop_fraction)],
      utilisation.bandwidth_fraction !== null && ["Of peak bandwidth (MBU)", percent(utilisation.bandwidth_fraction)],
      power?.throttled.length > 0 && ["Throttled by", power.throttled.join(", ")],
      memory.peak_mib !== null && [memory.basis === "estimate" ? "Peak memory, estimated" : "Peak memory", mebibytes(memory.peak_mib)],
    ]),
  ];
}

function reportView(result, views, rankViews) {
  const { step, verdict, memory } = result;
  if (result.out_of_memory) return [heading(fileName(result.path)), outOfMemoryView(result.out_of_memory)];
  // What the reader came for, if that is not the step, which then follows as a section.
  const news = (result.hang && hangView(result.hang)) || (result.auto && autoView(result.auto)) ||
    (result.simulation && [html("h1", {}, simulationHeadline(result)), simulationSection(result)]);
  if (step.count === 0) {
    return [heading(fileName(result.path), result.device_name), news || html("h1", {}, verdict.reason),
      rankSections(result), causeSection(result.diagnoses),
      memorySection(memory), tableSections(result), logSection(result.logs), caveats(result)];
  }
  const rank = result.ranks.length > 1 ? ` (busiest of ${result.ranks.length})` : "";
  return [
    heading(fileName(result.path) + rank, result.gpu ?? result.device_name, result.simulation ? "simulated" : `${count(step.count)} step${step.count === 1 ? "" : "s"}`),
    news ? [news, section("The step", "", html("p", {}, html("b", {}, stepHeadline(result)), ` ${verdict.reason}`), stepFigures(result))]
      : [html("h1", {}, stepHeadline(result)), html("p", { class: "lead" }, verdict.reason), stepFigures(result)],
    causeSection(result.diagnoses),
    rankSections(result, rankViews),
    servingSection(result),
    views && result.classes.length > 0 && fixSections(result, views),
    runSection(result, views?.series),
    placeSections(result),
    memorySection(memory),
    tableSections(result, views),
    logSection(result.logs),
    caveats(result),
    powerDetails(result.power, views?.samples),
  ];
}

function beforeAndAfter(result, views, tag = "") {
  const steps = [["Before", result.before], ["After", result.after]].map(([label, side], index) =>
    ({ ...side, label, why: `${describeBound(side.verdict)} ${side.verdict.reason}`, tag: index && tag, lanes: views?.list.at(-index).lanes }));
  const both = Object.fromEntries(Object.keys(steps[0].time).map((key) => [key, steps[0].time[key] + steps[1].time[key]]));
  return [[stepRows(steps), legend(partsOf(both).map((part) => part.slice(1)))], views && timelineSection(views, steps)[0]];
}

const changeOf = ({ before, after }, name, key, format) =>
  Number.isFinite(before[key]) && Number.isFinite(after[key]) && [name, `${format(before[key])} → ${format(after[key])}`];

const energyChanges = (result) =>
  [changeOf(result, "Power", "power_w", (watts) => `${count(watts)} W`), changeOf(result, "Energy per step", "energy_j", (joules) => `${figure(joules)} J`)];

function whatifView(result, views) {
  const { before, after, applied, batch_scale } = result;
  const changes = [batch_scale !== 1 && `${batch_scale}× the batch`, ...applied.map((fix) => fix.id), ...result.hardware].filter(Boolean);
  const isOnlySweep = changes.length === 0 && result.variants.length > 0;
  // A sweep marks either the largest batch, or else the choice that uses the least energy.
  const isAboutPower = result.largest_batch_scale === null && result.variants.some((variant) => variant.chosen);
  const [rows, timeline] = isOnlySweep ? [] : beforeAndAfter(result, views, caveatsOf(applied));
  const gainOf = (step) =>
    describeChange(before.step_ms, step.step_ms * before.batches / step.batches) + (step.batches === before.batches ? "" : " per sample");
  return [
    heading(fileName(result.path), "prediction"),
    html("h1", {}, isOnlySweep ? `A step takes ${duration(before.step_ms)} now. The sweep compares ${count(result.variants.length)} choices.`
      : `A step would take ${duration(after.step_ms)}: ${gainOf(after)}.`),
    html("p", { class: "lead" }, changes.length ? `With ${changes.join(", ")}.` : ""),
    isOnlySweep ? stepRows(result.variants.map((variant) => ({ ...variant, label: variant.name.replace(/^([\d.]+)x /, "$1× "), why: variant.obstacle ?? gainOf(variant) }))) : rows,
    !isOnlySweep && facts([changeOf(result, "Peak memory", "peak_mib", mebibytes), changeOf(result, "Tokens/s", "tokens_per_s", count),
      changeOf(result, "Cost per million steps", "cost_per_million_steps", dollars)]),
    sweepCurves(result.variants, isAboutPower),
    result.variants.length > 0 && section("Choices", "", dataTable("variants", [
      { title: "Choice", value: (variant) => variant.name },
      ...[["Step", "step_ms", duration], ["Tokens/s", "tokens_per_s", count], ["Peak", "peak_mib", mebibytes], ["Cost per million steps", "cost_per_million_steps", dollars],
        ...(isAboutPower ? [["Watts", "power_w", count], ["Joules", "energy_j", figure]] : [])]
        .map(([title, key, format]) => ({ title, value: (variant) => variant[key], format })),
      { title: "Efficiency", value: (variant) => variant.efficiency, format: percent },
      { title: "Note", value: (variant) => variant.obstacle ?? (variant.chosen ? "chosen" : variant.basis), long: true },
    ], result.variants)),
    applied.length > 0 && section("What to change", "", howTo(applied)),
    timeline,
    section("Assumptions", "", bullets(result.assumptions)),
    caveats(result),
    !isOnlySweep && energyChanges(result)[0] && more("Power and energy", facts(energyChanges(result))),
  ];
}

function diffView(result, views) {
  const { before, after } = result, [rows, timeline] = beforeAndAfter(result, views);
  const causes = (name, title, list) => list.length > 0 && section(title, "", dataTable(name, [
    { title: "What", value: (cause) => (cause.kind === "idle" ? "GPU idle: " : "") + cause.name.replace(" -> ", " → "), long: true },
    { title: "Before", value: (cause) => cause.before_ms, format: duration },
    { title: "After", value: (cause) => cause.after_ms, format: duration },
    { title: "Change", value: (cause) => cause.change_ms, format: signed(duration) },
  ], list));
  const both = (...field) => changeOf(result, ...field);
  const unsound = result.warnings.find((warning) => warning.id === "not-comparable");
  return [
    heading(`${fileName(before.path)} → ${fileName(after.path)}`),
    unsound ? html("h1", { class: "worse" }, `The runs cannot be compared. ${unsound.message}`) : html("h1", { class: result.significant && result.change_fraction > 0 && "worse" }, result.significant
      ? `A step takes ${duration(after.step_ms)}: ${describeChange(before.step_ms, after.step_ms)}.` : "No change beyond the noise."),
    html("p", { class: "lead" }, `A change under ${percent(result.noise_fraction)} could be noise.`),
    rows,
    facts([both("Kernels per step", "kernels", count), both("Peak memory", "peak_mib", mebibytes)]),
    causes("causes", "What changed", result.causes),
    timeline,
    causes("classes", "By class of kernel", result.classes),
    caveats(result),
    energyChanges(result)[1] && more("Energy", facts(energyChanges(result))),
  ];
}

/** Links to each section, on a page that is long enough to need them. */
function navigation(main) {
  const sections = [...main.querySelectorAll("section")];
  sections.forEach((part, index) => (part.id = `section-${index}`));
  return sections.length > 3 && html("nav", { "aria-label": "Sections" },
    sections.map((part) => html("a", { href: `#${part.id}` }, part.querySelector("h2").textContent)));
}

function start({ kind, result, views, rankViews }) {
  const view = { report: reportView, whatif: whatifView, diff: diffView, tune: tuneView, verify: verifyView }[kind];
  const path = result.path ?? result.after?.path;
  document.title = `${path ? `${fileName(path)} · ` : ""}ridgeline ${kind}`;
  const main = html("main", {}, view(result, views, rankViews));
  main.querySelector("header").after(navigation(main) || "");
  document.body.append(main);
}
