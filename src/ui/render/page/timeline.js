// Steps drawn on one time axis, which zooms and pans by pointer, keyboard or button.

const SLICE_KINDS = new Map([
  ["host", "Host at work"], ["wait", "Host waiting"], ...PARTS.map(([, kind, label]) => [kind, label]), ["peers", "Waiting for other ranks"],
]);
// These share the colour of idle time, and are told apart by their text.
const IDLE_CAUSES = new Map([
  ["launch", "launching"], ["sync", "after a sync"], ["input", "data loader"], ["pageable-copy", "pageable copy"],
  ["allocation", "allocation"], ["host-work", "other CPU work"], ["queued", "between kernels"], ["unknown", "cause unknown"],
]);
const colourOf = (kind) => (kind === "frame" || SLICE_KINDS.has(kind) ? kind : "idle");
const describeKind = (kind) => (kind === "frame" ? "Phase, annotation, module or line" : SLICE_KINDS.get(kind) ?? `GPU idle: ${IDLE_CAUSES.get(kind) ?? kind}`);
const LANE_PX = 26, FRAME_PX = 19, TITLE_PX = 26, AXIS_PX = 22, GROUP_GAP_PX = 9;

class Timeline {
  constructor(names, searchLabel = "Search the timeline") {
    this.names = names;
    this.canvas = html("canvas", {
      tabindex: 0, role: "img",
      "aria-label": "Timeline of a step. Plus and minus zoom, arrows pan, and n and p go through the events.",
      onwheel: (event) => this.onWheel(event), onkeydown: (event) => this.onKey(event),
      onpointermove: (event) => this.onPointer(event), ondblclick: (event) => this.zoom(3, this.timeAt(event.offsetX)),
      onpointerdown: (event) => this.canvas.setPointerCapture(event.pointerId),
    });
    this.readout = html("p", { class: "readout", "aria-live": "polite" });
    this.shown = html("span", { class: "note shown" });
    this.key = html("div");
    this.found = html("span", { class: "note found", "aria-live": "polite" });
    this.search = html("input", {
      type: "search", placeholder: "Find a name, then press Enter", "aria-label": searchLabel,
      oninput: () => this.find(), onkeydown: (event) => event.key === "Enter" && this.goToMatch(),
    });
    const button = (label, act) => html("button", { onclick: act }, label);
    this.element = html("div", {},
      html("div", { class: "tools" }, button("Zoom in", () => this.zoom(2)), button("Zoom out", () => this.zoom(0.5)),
        button("Whole step", () => this.view(0, this.spanUs)), this.search, this.found, this.shown),
      onWidth(this.canvas, () => this.draw()), this.readout, this.key);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  /** Each step is {label, step_ms, lanes}. Lanes of one group, such as a rank, share a title. */
  show(steps) {
    let top = AXIS_PX;
    this.titles = [];
    this.rows = steps.flatMap((step) => {
      if (step.label) this.titles.push({ top: (top += TITLE_PX) - TITLE_PX, text: `${step.label}, ${duration(step.step_ms)}` });
      return step.lanes.map((lane, index) => {
        if (lane.group && lane.group !== step.lanes[index - 1]?.group) this.titles.push({ top: (top += GROUP_GAP_PX) - 5, text: lane.group });
        const heightPx = lane.group || this.names[lane.slices[0]?.[3]] === "frame" ? FRAME_PX : LANE_PX;
        return { ...lane, step, heightPx, top: (top += heightPx) - heightPx };
      });
    });
    this.heightPx = top;
    const slices = this.rows.flatMap((row) => row.slices);
    this.spanUs = slices.reduce((end, [start, length]) => Math.max(end, start + length), 1);
    const kinds = new Set(slices.map((slice) => colourOf(this.names[slice[3]])));
    this.key.replaceChildren(legend([...SLICE_KINDS].filter(([kind]) => kinds.has(kind))));
    this.picked = null;
    this.view(0, this.spanUs);
    this.find();
  }

  find() {
    const text = this.search.value.trim().toLowerCase(), isNamed = this.names.map((name) => name.toLowerCase().includes(text));
    this.matches = text ? new Set(this.rows.flatMap((row) => row.slices).filter((slice) => isNamed[slice[2]])) : null;
    this.found.textContent = this.matches ? `${count(this.matches.size)} found.` : "";
    this.draw();
  }

  goToMatch() {
    const matches = [...this.matches ?? []], next = matches[(matches.indexOf(this.picked) + 1) % matches.length];
    if (!next) return;
    this.view(next[0] - 4 * next[1], 9 * next[1]);
    this.pick(next);
  }

  /** The launch and the kernels of the picked slice's op, as {row, slice}. */
  linked() {
    const op = this.picked?.[5], step = op && this.rows.find((row) => row.slices.includes(this.picked)).step;
    return this.rows.filter((row) => row.step === step).flatMap((row) =>
      row.slices.filter((slice) => slice[5] === op && this.names[slice[3]] !== "wait").map((slice) => ({ row, slice })));
  }

  get leftPx() { return this.rows[0]?.group ? 124 : this.canvas.clientWidth < 600 ? 64 : 92; }
  get pxPerUs() { return (this.canvas.clientWidth - this.leftPx) / this.widthUs; }
  timeAt(x) { return this.fromUs + (x - this.leftPx) / this.pxPerUs; }

  view(fromUs, widthUs) {
    this.widthUs = Math.min(Math.max(widthUs, 2), this.spanUs);
    this.fromUs = Math.min(Math.max(fromUs, 0), this.spanUs - this.widthUs);
    this.shown.textContent = `Showing ${duration(this.widthUs / 1e3)}. Drag to pan; Ctrl and scroll to zoom.`;
    this.draw();
  }

  zoom(factor, aboutUs = this.fromUs + this.widthUs / 2) {
    this.view(aboutUs - (aboutUs - this.fromUs) / factor, this.widthUs / factor);
  }

  onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoom(Math.exp(-event.deltaY / 250), this.timeAt(event.offsetX));
  }

  onKey(event) {
    const pan = (share) => this.view(this.fromUs + share * this.widthUs, this.widthUs);
    const act = {
      "+": () => this.zoom(2), "=": () => this.zoom(2), "-": () => this.zoom(0.5), 0: () => this.view(0, this.spanUs),
      ArrowLeft: () => pan(-0.2), ArrowRight: () => pan(0.2), n: () => this.walk(1), p: () => this.walk(-1),
    }[event.key];
    if (!act || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
  }

  walk(by) {
    const inView = this.rows.flatMap((row) => row.slices).filter(([start, length]) =>
      length * this.pxPerUs > 3 && start + length > this.fromUs && start < this.fromUs + this.widthUs);
    this.pick(inView.at((inView.indexOf(this.picked) + by) % inView.length));
  }

  onPointer(event) {
    if (event.buttons === 1) return this.view(this.fromUs - event.movementX / this.pxPerUs, this.widthUs);
    const row = this.rows.find(({ top, heightPx }) => event.offsetY >= top && event.offsetY < top + heightPx);
    const [atUs, slackUs] = [this.timeAt(event.offsetX), 1 / this.pxPerUs];
    this.pick(row?.slices.find(([start, length]) => atUs >= start - slackUs && atUs <= start + length + slackUs));
  }

  pick(slice) {
    if (slice === this.picked) return;
    this.picked = slice;
    this.draw();
    if (!slice) return this.readout.replaceChildren();
    const [, length, name, kind, , , events, busy = length] = slice;
    const isOnHost = (one) => ["host", "wait"].includes(this.names[one[3]]);
    const others = this.linked().map((link) => link.slice).filter((other) => isOnHost(other) !== isOnHost(slice));
    this.readout.replaceChildren(html("b", {}, duration(busy / 1e3)), ` ${describeKind(this.names[kind])} · `,
      this.names[name], events ? ` and ${count(events - 1)} more` : "",
      others.length === 0 ? "" : isOnHost(slice) ? ` · launches ${[...new Set(others.map((other) => this.names[other[2]]))].slice(0, 3).join(", ")}`
        : ` · launched by ${this.names[others[0][2]]}`);
  }

  draw() {
    const { canvas, heightPx } = this, widthPx = canvas.clientWidth;
    if (!widthPx) return;
    Object.assign(canvas, { width: widthPx * devicePixelRatio, height: heightPx * devicePixelRatio });
    canvas.style.height = `${heightPx}px`;
    const pen = canvas.getContext("2d"), style = getComputedStyle(canvas), colours = new Map();
    this.colour = (name) => colours.get(name) ?? colours.set(name, style.getPropertyValue(`--${name}`)).get(name);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    pen.font = `12px ${style.fontFamily}`;
    this.drawAxis(pen, widthPx);
    for (const row of this.rows) this.drawLane(pen, row, widthPx);
    this.drawLinks(pen);
    pen.font = `600 13px ${style.fontFamily}`;
    pen.fillStyle = this.colour("ink");
    for (const { top, text } of this.titles) pen.fillText(text, 0, top + TITLE_PX / 2 + 1, this.rows[0].group ? 68 : widthPx);
  }

  drawAxis(pen, widthPx) {
    const tickUs = roundStep(90 / this.pxPerUs), [scale, unit] = unitFor(this.widthUs / 1e3);
    for (let tick = Math.ceil(this.fromUs / tickUs); tick * tickUs < this.fromUs + this.widthUs; tick++) {
      const x = Math.round(this.leftPx + (tick * tickUs - this.fromUs) * this.pxPerUs);
      pen.fillStyle = this.colour("rule");
      pen.fillRect(x, 4, 1, this.heightPx);
      pen.fillStyle = this.colour("quiet");
      if (x < widthPx - 50) pen.fillText(`${+(tick * tickUs / 1e3 / scale).toPrecision(9)} ${unit}`, x + 5, 10);
    }
  }

  drawLinks(pen) {
    const links = this.linked(), launch = links.find(({ slice }) => this.names[slice[3]] === "host");
    const x = (us) => Math.max(this.leftPx + (us - this.fromUs) * this.pxPerUs, this.leftPx);
    pen.strokeStyle = this.colour("ink");
    pen.beginPath();
    for (const { row, slice } of launch ? links.filter((link) => link.row !== launch.row) : []) {
      pen.moveTo(x(launch.slice[0] + launch.slice[1]), launch.row.top + LANE_PX - 8);
      pen.lineTo(x(slice[0]), row.top);
      pen.rect(x(slice[0]), row.top, x(slice[0] + slice[1]) - x(slice[0]), LANE_PX - 8);
    }
    pen.stroke();
  }

  labelOf(name, kind) {
    if (kind === "peers") return `waiting in ${name}`;
    return IDLE_CAUSES.get(kind) ?? name.replace(/^\S*\/(?=\S+\.py)/, "").replace(/^enumerate\(DataLoader\).*/, "DataLoader");
  }

  drawLane(pen, row, widthPx) {
    const { leftPx, pxPerUs } = this, tall = LANE_PX - 8;
    pen.fillStyle = this.colour("quiet");
    const nameX = row.group ? 72 : 0;
    pen.fillText(row.name, nameX, row.top + tall / 2 + 1, leftPx - nameX - 6);
    for (const slice of row.slices) {
      const [start, length, name, kind, isCritical, , , busy = length] = slice;
      const x = Math.max(leftPx + (start - this.fromUs) * pxPerUs, leftPx);
      const wide = Math.min(leftPx + (start + length - this.fromUs) * pxPerUs, widthPx) - x;
      if (wide <= 0) continue;
      const colour = colourOf(this.names[kind]);
      pen.fillStyle = this.colour(slice === this.picked ? "ink" : colour === "wait" ? "paper" : colour);
      const isDimmed = this.matches?.has(slice) === false;
      pen.globalAlpha = isDimmed ? 0.15 : Math.min(0.25 + busy / length, 1);
      pen.fillRect(x, row.top, wide > 6 ? wide - 1 : this.names[kind] === "host" ? wide + 1 : wide * 1.15, tall);
      pen.strokeStyle = this.colour("host");
      if (colour === "wait" && wide > 3) pen.strokeRect(x + 0.5, row.top + 0.5, wide - 2, tall - 1);
      pen.globalAlpha = 1;
      pen.fillStyle = this.colour("ink");
      if (isCritical) pen.fillRect(x, row.top + tall + 1, wide + 0.5, 2);
      if (wide < 50 || slice === this.picked || isDimmed) continue;
      const isPale = ["memory", "other", "communication", "peers"].includes(colour);
      pen.fillStyle = isPale ? "#111" : this.colour({ wait: "quiet", idle: "ink", frame: "ink" }[colour] ?? "paper");
      const room = (wide - 8) / 6.8, text = this.labelOf(this.names[name], this.names[kind]);
      pen.fillText(text.length > room ? `${text.slice(0, room - 1)}…` : text, x + 4, row.top + tall / 2 + 1, wide - 8);
    }
  }
}
