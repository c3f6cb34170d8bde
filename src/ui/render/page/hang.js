// A job that hangs: who is to blame, who waits, and where each of them is.

const MAX_RANKS_NAMED = 8;

function rankList(ranks) {
  const others = ranks.length - MAX_RANKS_NAMED;
  return `rank${ranks.length === 1 ? "" : "s"} ${ranks.slice(0, MAX_RANKS_NAMED).join(", ")}${others > 0 ? ` and ${count(others)} more` : ""}`;
}

/** A cell for each rank, which leads to its stack. */
function rankGrid(stacks, cards) {
  const MAX_NUMBERED = 256;
  const cells = stacks.flatMap((stack, index) => stack.ranks.map((rank) => ({ rank, stack, card: cards[index] }))).sort((a, b) => a.rank - b.rank);
  const isDense = cells.length > MAX_NUMBERED;
  return html("div", { class: `rank-grid ${isDense ? "dense" : ""}`, id: "hung-ranks" }, cells.map(({ rank, stack, card }) => {
    const label = `Rank ${rank}: ${stack.state}`;
    return html("button", {
      class: stack.culprit ? "culprit" : null, title: label, "aria-label": label, tabindex: stack.ranks[0] === rank ? 0 : -1,
      onclick: () => { card.querySelector("details")?.setAttribute("open", ""); card.focus(); },
    }, !isDense && String(rank));
  }));
}

function stackCard({ ranks, culprit, state, place, frames }) {
  const listing = frames.length > 0 && html("pre", {}, frames.map((frame) => html(frame === place ? "mark" : "span", {}, `${frame}\n`)));
  return html("div", { class: `stack ${culprit ? "culprit" : ""}`, tabindex: -1 },
    html("p", {}, html("b", {}, `${capitalised(rankList(ranks))}: `), state),
    // A waiting rank's stack says less, and there may be many.
    culprit ? listing : listing && html("details", {}, html("summary", {}, html("code", {}, place ?? frames.at(-1))), listing));
}

function hangView(hang) {
  const cards = hang.stacks.map(stackCard), isOne = hang.ranks.length === 1, place = hang.stacks[0]?.place;
  return [
    html("h1", {}, `The job hangs. ${capitalised(rankList(hang.ranks))} ${isOne ? "is" : "are"} to blame.`),
    html("p", { class: "lead" }, place && [isOne ? "It is at " : "The first is at ", html("code", {}, place), ". "], prose(hang.how)),
    rankGrid(hang.stacks, cards),
    legend([["worse", "To blame"], hang.waiting_ranks.length > 0 && ["peers", "Waiting for other ranks"]].filter(Boolean)),
    facts([
      hang.collective && ["The others wait in", hang.collective],
      hang.seconds !== null && ["Hung for", `${count(hang.seconds)} s`],
    ]),
    section("Stacks", "Ranks at the same place share one. The innermost call is last.", html("div", { id: "stacks" }, cards)),
  ];
}
