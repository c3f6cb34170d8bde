// The first screen: the verdict, where the time goes, and the steps to choose among.

const PARTS = [
  ["compute_ms", "compute", "Compute-bound"], ["memory_ms", "memory", "Memory-bound"],
  ["other_kernels_ms", "other", "Other kernels"], ["communication_ms", "communication", "Communication"],
  ["transfer_ms", "transfer", "Copies"], ["idle_ms", "idle", "GPU idle"],
];

const describeBound = ({ bound }) => (bound === "unknown" ? "The trace does not show what limits it." : `It is ${bound}-bound.`);
const totalMs = (time) => time.busy_ms + time.idle_ms;
const partsOf = (time) => PARTS.filter(([key]) => time[key] > 0.004 * totalMs(time));
const partLabel = (time, [key, , label]) => `${label} ${percent(time[key] / totalMs(time))}`;

/** With no `time`, the bar is of one colour. */
function splitBar(time, size = "", width = 1) {
  return html("div", { class: `split ${size}`, style: { width: `${100 * width}%` } },
    !time ? html("div", { style: { flex: 1, background: "var(--mark)" } }) : partsOf(time).map((part) => html("div", {
      title: partLabel(time, part),
      style: { flex: `${100 * time[part[0]] / totalMs(time)} 0 0`, background: `var(--${part[1]})` },
    })));
}

/** A part is [key, colour, label]. */
function partsBar(values, parts, format) {
  const total = sum(parts.map(([key]) => values[key])), shown = parts.filter(([key]) => values[key] > 0.004 * total);
  return [html("div", { class: "split large" }, shown.map(([key, colour]) =>
    html("div", { style: { flex: `${100 * values[key] / total} 0 0`, background: `var(--${colour})` } }))),
  legend(shown.map(([key, colour, label]) => [colour, `${label} ${format(values[key])}`]))];
}

const splitLegend = (time) => legend(partsOf(time).map((part) => [part[1], partLabel(time, part)]));

const heading = (...parts) =>
  html("header", {}, html("b", {}, "ridgeline"), parts.filter(Boolean).map((part) => html("span", {}, part)));

const facts = (pairs) =>
  html("dl", { class: "facts" },
    pairs.filter(Boolean).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));

/** One row for each step, with bars on a common scale. `onChoose` makes them radio buttons. */
function stepRows(steps, onChoose) {
  const longestMs = Math.max(...steps.map((step) => step.step_ms_range[1])) || 1;
  const place = (ms) => `${100 * ms / longestMs}%`;
  return html("fieldset", { class: "choices", "aria-label": "Steps" }, steps.map((step, index) => {
    const [low, high] = step.step_ms_range;
    return html("label", { class: "choice" },
      onChoose ? html("input", { type: "radio", name: "step", checked: !!step.isChosen, onchange: () => onChoose(index) })
        : html("span"),
      html("b", {}, step.label),
      html("b", {}, duration(step.step_ms), " ", html("small", {}, step.measured ? "measured" : rangeOf(step))),
      html("div", { class: "bar" }, splitBar(step.time, "", step.step_ms / longestMs),
        !step.measured && html("div", { class: "range", style: { left: place(low), width: place(high - low) } })),
      html("span", { class: "why" }, step.tag && html("span", { class: "tag" }, step.tag), step.why));
  }));
}

function caveatsOf(fixes) {
  const has = (numerics) => fixes.some((fix) => fix.numerics === numerics);
  const numerics = has("lossy") ? "can lose accuracy" : has("rounding") && "changes numerics";
  return [numerics, fixes.some((fix) => fix.basis === "modelled") && "modelled"].filter(Boolean).join(", ");
}

const howTo = (fixes) => fixes.map((fix) => html("pre", {}, (fixes.length > 1 || fix.place) && html("span", { class: "quiet" }, `# ${[fix.id, fix.place].filter(Boolean).join(": ")}\n`), fix.how,
  fix.applier_declines && html("span", { class: "quiet" }, `\n# --apply would decline: ${fix.applier_declines}`)));

function caveats(result) {
  const idsByReason = new Map();
  for (const fix of result.declined ?? []) {
    const key = `${fix.blocked ? "blocked" : "not predicted"} (${fix.reason}).`;
    idsByReason.set(key, [...(idsByReason.get(key) ?? []), fix.id]);
  }
  const lines = [
    ...result.warnings.map((warning) => warning.message + (warning.count > 1 ? ` (${count(warning.count)})` : "")),
    ...[...idsByReason].map(([reason, ids]) => `${ids.join(", ")}: ${reason}`),
    result.basis === "modelled" && result.step?.count !== 0 && "Some predictions here are modelled, and have not been validated against measurements.",
  ].filter(Boolean);
  return lines.length > 0 && section("Caveats", "", bullets(lines));
}
