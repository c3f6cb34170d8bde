// What `run --apply auto` did: the fixes that it kept and dropped, and what they saved.

const seconds = (value) => duration(1e3 * value).replace(/^0$/, "0 s");

/** Bars grow from a line at no change: right for a gain, and left for a loss. */
function gainRows(fixes, largestGain) {
  return html("div", { class: "gains" }, fixes.map(({ id, kept, speedup }) => {
    const gain = speedup ? Math.log(speedup) / largestGain : 0;
    return html("div", { class: kept ? "kept" : "dropped" },
      html("b", {}, id), html("span", {}, kept ? "kept" : "dropped"),
      html("div", { class: "axis" }, html("i", { style: { left: `${30 + 30 * Math.min(gain, 0)}%`, width: `${(gain < 0 ? 30 : 70) * Math.abs(gain)}%` } })),
      html("span", {}, speedup ? describeChange(speedup, 1) : "not timed"));
  }));
}

function autoHeadline({ applied, phases }) {
  const [main] = [...phases].sort((a, b) => b.seconds - a.seconds);
  if (applied.length === 0) return "auto found no fix that helps.";
  if (main?.speedup > 1.005) return `auto made ${main.name} ${describeChange(main.speedup, 1)}.`;
  return `auto kept ${count(applied.length)} fix${applied.length === 1 ? "" : "es"}${main?.speedup ? ", but measured no overall gain" : ""}.`;
}

function autoView(run) {
  const { applied, phases, setbacks, saved_s: savedS } = run;
  const timed = phases.flatMap((phase) => phase.fixes).filter((fix) => fix.speedup);
  const largestGain = Math.max(0.2, ...timed.map((fix) => Math.abs(Math.log(fix.speedup))));
  const phaseRows = ({ name, steps, seconds: spentS, speedup, fixes }) => [
    html("h3", {}, capitalised(name), html("span", { class: "quiet" },
      ` ${count(steps)} steps in ${seconds(spentS)}${speedup ? `; all kept fixes together: ${describeChange(speedup, 1)}` : ""}`)),
    gainRows([...fixes].sort((a, b) => b.kept - a.kept || (b.speedup ?? 1) - (a.speedup ?? 1)), largestGain)];
  const tried = phases.filter((phase) => phase.fixes.length > 0);
  const reasons = (fixes) => html("ul", {}, fixes.map(({ id, reason }) => html("li", {}, html("b", {}, id), ": ", prose(reason), ".")));
  const undone = setbacks.filter((fix) => fix.failed), unsuited = setbacks.filter((fix) => !fix.failed);
  return [
    html("h1", {}, autoHeadline(run)),
    html("p", { class: "lead" }, capitalised(run.limit ?? "")),
    facts([
      savedS !== null && ["Time saved", `about ${seconds(savedS)}`],
      ["Time spent checking results", seconds(run.audit_s)],
      applied.length > 0 && ["Fixes kept", applied.join(", ")],
    ]),
    tried.length > 0 && section("Fixes tried", "Each was timed on and off during the run, with the others as chosen.", html("div", { id: "auto" }, tried.map(phaseRows))),
    undone.length > 0 && section("Undone", "The job went on without these.", html("div", { id: "undone" }, reasons(undone))),
    unsuited.length > 0 && more(`${count(unsuited.length)} that did not suit the job`, reasons(unsuited)),
  ];
}
