// What `tune` tried, and what helped.

function describeMixed(mixed, bestMs) {
  if (!mixed) return "--mixed also tries tf32, amp and bf16, whose gain this recording cannot predict.";
  if (!mixed.apply.length) return "--mixed is predicted to add nothing.";
  return `--mixed would add ${mixed.apply.join(", ")}, for a predicted step of ${duration(mixed.step_ms)} (${rangeOf(mixed)}): ${describeChange(bestMs, mixed.step_ms)} than this.`;
}

function tuneView(result) {
  const trials = result.trials.map((trial, index) => ({ ...trial, number: index + 1 }));
  const { apply } = result, [untouched] = trials;
  const nameOf = (trial) => trial.apply.join(", ") || "Baseline";
  const timed = trials.filter((trial) => trial.step_ms !== null);
  const bestMs = untouched.step_ms / result.speedup;
  const checks = trials.flatMap((trial) => trial.checks.map((check) => ({ ...check, number: trial.number })));
  const fine = (fraction) => `${(100 * fraction).toFixed(2)}%`;
  const list = (title, note, lines) => lines.length > 0 && section(title, note, bullets(lines));
  return [
    heading("tune", `${count(trials.length)} trials`),
    html("h1", {}, apply.length ? `A step takes ${duration(bestMs)} instead of ${duration(untouched.step_ms)}: ${describeChange(untouched.step_ms, bestMs)}.`
      : `No fix helped. A step takes ${duration(untouched.step_ms)}.`),
    html("p", { class: "lead" }, apply.length > 0 && `With ${apply.join(", ")}. The timings put the gain between ${result.speedup_range.map(figure).join(" and ")} times. `,
      result.pause_step !== null && `After step ${count(result.pause_step)} the job has a long pause, which these figures leave out. `,
      result.start_up_s >= 0.5 && result.repaid_after_steps && `It takes ${figure(result.start_up_s)} s longer to start, and wins that back in ${count(result.repaid_after_steps)} steps. `,
      { interrupted: "The search was interrupted.", trials: "There was more to try: raise --trials.", budget: "There was more to try: raise --budget." }[result.ended]),
    result.precision === "exact" && html("p", { id: "mixed" }, `The job's precision was kept. ${describeMixed(result.mixed, bestMs)}`),
    stepRows(timed.map((trial) => ({
      label: `Trial ${trial.number}`, step_ms: trial.step_ms, step_ms_range: [trial.step_ms, trial.step_ms], measured: true,
      tag: !["untouched", "faster"].includes(trial.outcome) && trial.outcome.replaceAll("-", " "), why: nameOf(trial),
    }))),
    result.shares.length > 1 && result.shares.some((fix) => fix.without_ms !== null) && section("Each fix's share", "", dataTable("shares", [
      { title: "Fix", value: (fix) => fix.id },
      { title: "Share", value: (fix) => fix.share, format: percent },
      { title: "Without it", value: (fix) => fix.without_ms, format: duration },
      { title: "Basis", value: (fix) => (fix.measured ? "measured" : fix.without_ms === null ? "not known" : "predicted") },
    ], result.shares)),
    result.command && section("What to change", "", howTo(result.lines), html("p", { class: "note" }, "Or, with no change to the script:"), html("pre", {}, result.command)),
    section("Trials", "", dataTable("trials", [
      { title: "Trial", value: (trial) => trial.number, format: count },
      { title: "Fixes", value: nameOf, long: true },
      { title: "Predicted", value: (trial) => trial.predicted?.step_ms ?? null, format: duration, tip: (trial) => trial.predicted && rangeOf(trial.predicted) },
      { title: "Measured", value: (trial) => trial.step_ms, format: duration },
      { title: "Result", value: (trial) => [trial.outcome.replaceAll("-", " "), trial.detail].filter(Boolean).join(": "), long: true },
    ], trials)),
    checks.length > 0 && section("Numerics", "How far each trial's first steps differ from the baseline's.", dataTable("checks", [
      { title: "Trial", value: (check) => check.number, format: count },
      { title: "Quantity", value: (check) => check.quantity },
      { title: "Difference", value: (check) => check.difference, format: fine },
      { title: "Allowed", value: (check) => check.tolerance, format: fine },
      { title: "Result", value: (check) => (check.passed ? "passed" : "failed") },
    ], checks)),
    list("Not applied", "", result.refused.map((fix) => `${fix.id}: ${fix.reason}.`)),
    list("Syncs", "These lines sync with the GPU. Only editing them can remove the wait.", result.syncs),
  ];
}
