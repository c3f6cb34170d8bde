// A table that sorts by any column and filters by any word.

/** A column is {title, value(row), format?, long?}. Those with a `format` hold numbers, and empty ones are left out. */
function dataTable(name, allColumns, rows, sortedBy) {
  const text = (column, row) => {
    const value = column.value(row);
    return value === null || value === undefined ? "" : (column.format ?? String)(value);
  };
  const columns = allColumns.filter((column) => rows.some((row) => text(column, row) !== ""));
  const classOf = (column) => (column.format ? "number" : column.long ? "long" : null);
  const lines = rows.map((row) => ({
    row,
    node: html("tr", { tabindex: -1 },
      columns.map((column) => html("td", { class: classOf(column), title: column.tip?.(row) ?? null }, text(column, row)))),
  }));
  const body = html("tbody", {}, lines.map((line) => line.node));

  const heads = columns.map((column) => html("th", { class: classOf(column), scope: "col" },
    html("button", { onclick: (event) => sortBy(column, event.target.parentNode) }, column.title)));
  heads[columns.indexOf(allColumns[sortedBy])]?.setAttribute("aria-sort", "descending");

  function sortBy(column, head) {
    const was = head.getAttribute("aria-sort");
    const descends = was ? was === "ascending" : !!column.format;
    for (const other of heads) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", descends ? "descending" : "ascending");
    lines.sort((a, b) => {
      const [x, y] = [column.value(a.row), column.value(b.row)];
      if (x === null || y === null) return (x === null) - (y === null);
      return (descends ? -1 : 1) * (column.format ? x - y : x.localeCompare(y));
    });
    body.append(...lines.map((line) => line.node));
  }

  const search = html("input", { type: "search", placeholder: `Search ${name}`, "aria-label": `Search ${name}`, oninput: filter });
  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const { node } of lines) node.hidden = !words.every((word) => node.textContent.toLowerCase().includes(word));
  }

  const element = html("div", { id: name }, rows.length > 8 && html("div", { class: "tools" }, search),
    html("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": name },
      html("table", {}, html("thead", {}, html("tr", {}, heads)), body)));
  element.reveal = (row) => {
    search.value = "";
    filter();
    const { node } = lines.find((line) => line.row === row);
    node.scrollIntoView({ block: "center" });
    node.focus({ preventScroll: true });
  };
  return element;
}
