// What `verify` found: whether an edit keeps the results, and what it does to the speed.

function describeAgreement({ outcome, value_steps: valueSteps }) {
  if (outcome === "different") return "The results differ.";
  if (outcome === "identical") return "The results are identical.";
  return valueSteps === 0 ? "The results are statistically similar." : "The results are the same up to rounding.";
}

function describeCoverage(results) {
  const { steps, value_steps: valueSteps, precision, base_precision: basePrecision } = results;
  return [
    results.reached_end ? `That covers the whole run, of ${count(steps)} steps.` : `That covers the first ${count(steps)} steps, and not the rest of the run.`,
    precision !== basePrecision && `The edit computes in ${precision}, and the base in ${basePrecision}.`,
    results.outcome !== "identical" && valueSteps === 0 && "The job is not deterministic, so a closer check is impossible.",
    valueSteps > 0 && valueSteps < steps && `After step ${count(valueSteps)} the job amplifies any rounding, so only its data, its settings and the average size of its losses and gradients were compared.`,
  ].filter(Boolean).join(" ");
}

function speedSection({ speed, why_untimed: whyUntimed }) {
  if (!speed) return whyUntimed && section("Speed", `It is not known: ${whyUntimed}.`);
  const row = (label, stepMs, timingsMs) => ({
    label, step_ms: stepMs, step_ms_range: [Math.min(stepMs, ...timingsMs), Math.max(stepMs, ...timingsMs)], why: `${count(timingsMs.length)} starts`,
  });
  return section("Speed", `With 95% confidence, the edit is ${speed.speedup_range.map(figure).join(" to ")} times as fast. A bracket spans a version's timings.`,
    stepRows([row("Base", speed.base_step_ms, speed.base_timings_ms), row("Edit", speed.step_ms, speed.timings_ms)]));
}

function changedPlaces(name, title, places) {
  const movedMib = (place) => place.after_mib - place.before_mib;
  return places.length > 0 && section(title, "", dataTable(name, [
    { title: "Where", value: (place) => (place.file ? `${place.file}(${place.line}): ${place.name}` : place.name) + (place.removed ? ", in the base" : ""), long: true },
    { title: "Base", value: (place) => place.before_ms, format: duration },
    { title: "Edit", value: (place) => place.after_ms, format: duration },
    { title: "Change", value: (place) => place.after_ms - place.before_ms, format: signed(duration) },
    places.some(movedMib) && { title: "Activations", value: (place) => movedMib(place) || null, format: signed(mebibytes) },
  ].filter(Boolean), places));
}

function verifyView(result) {
  const { results, speed, same } = result, { fault } = results;
  const pace = same && speed && (speed.outcome === "no-change" ? " No change in speed shows." : ` The edit is ${describeChange(speed.base_step_ms, speed.step_ms)}.`);
  const tiny = (fraction) => `${+(100 * fraction).toPrecision(2)}%`;
  const unchecked = [
    ...result.lines_not_run.map(({ file, line }) => `${file}(${line}) is edited, but never ran.`),
    ...result.native_files.map((file) => `${file} is edited, and was checked only if the job's command builds it.`),
    ...result.untracked_files.map((file) => `${file} is untracked, so both versions shared it.`),
  ];
  return [
    heading("verify", `against ${result.base.slice(0, 12)}`),
    html("h1", { class: !same && "worse" }, describeAgreement(results), pace),
    html("p", { class: "lead" }, same ? describeCoverage(results) : capitalised(results.reason.replace(/\.?$/, "."))),
    facts([
      ["Edited files", result.changed_files.join(", ") || "none"],
      fault ? ["First difference", `${fault.quantity}, in step ${count(fault.step)}`] : ["Steps compared", count(results.steps)],
      result.peak_mib !== null && result.base_peak_mib !== null && ["Peak memory", `${mebibytes(result.base_peak_mib)} → ${mebibytes(result.peak_mib)}`],
    ]),
    same && unchecked.length > 0 && section("Not checked", "", bullets(unchecked)),
    (same || speed) && speedSection(result),
    results.deviations.length > 0 && section("Numerics", "For each quantity, the step that came nearest to its tolerance.", dataTable("deviations", [
      { title: "Quantity", value: (one) => one.quantity, long: true },
      { title: "Step", value: (one) => one.step, format: count },
      { title: "Difference", value: (one) => one.difference, format: tiny },
      { title: "Allowed", value: (one) => one.tolerance, format: tiny },
      { title: "Result", value: (one) => (one.difference !== null && one.difference <= one.tolerance ? "passed" : "failed") },
    ], results.deviations)),
    changedPlaces("modules", "Modules", result.modules),
    changedPlaces("gpu-lines", "Lines, on the GPU", result.gpu_lines),
    changedPlaces("host-lines", "Lines, on the host", result.host_lines),
  ];
}
