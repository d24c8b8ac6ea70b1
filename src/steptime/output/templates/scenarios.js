// The table of scenarios. A column lists its distinct texts in sorted order, and each
// row's place among them. Users' words go only into textContent and attributes.
function listScenarios(section) {
  const FIRST_ROWS = 12, MORE_ROWS = 200, MOST_CHOICES = 40;
  const find = (selector) => section.querySelector(selector);
  const { columns, runs, reasons } = JSON.parse(find("script").textContent);
  const everyRow = [...columns[0].places.keys()];
  const textOf = (column, row) => column.texts[column.places[row]];
  const add = (parent, tag, properties) =>
    parent.appendChild(Object.assign(document.createElement(tag), properties));
  const chosen = new Map();
  let sorted = null, direction = 1, shown = FIRST_ROWS, words;

  function matching() {
    const wanted = find("input").value.toLowerCase().split(/\s+/).filter(Boolean);
    if (wanted.length) {
      words ??= everyRow.map((row) =>
        [...columns.filter((each) => each.isText).map((each) => textOf(each, row)), reasons[row]]
          .join(" ").toLowerCase());
    }
    const choices = [...chosen];
    return everyRow.filter((row) =>
      wanted.every((word) => words[row].includes(word)) &&
      choices.every(([column, place]) => column.places[row] === place));
  }

  function compare(one, other) {
    const [a, b] = [sorted.places[one], sorted.places[other]];
    const emptiness = (a === sorted.nothing) - (b === sorted.nothing);
    return emptiness || direction * (a - b);
  }

  function show() {
    const rows = sorted ? matching().sort(compare) : matching();
    const body = find("tbody");
    body.replaceChildren();
    for (const row of rows.slice(0, shown)) {
      const line = add(body, "tr", row in reasons ? { className: "refused" } : {});
      for (const column of columns) {
        const textContent = textOf(column, row);
        const title = reasons[row] ?? textContent;
        const cell = add(line, "td", column.isText ? { className: "text", title } : {});
        if (column === columns[0] && row in runs) {
          add(cell, "a", { textContent, href: `#run-${runs[row]}` });
        } else {
          cell.textContent = textContent;
        }
        cell.classList.toggle("bad", column.title === "Fits" && textContent === "no");
      }
    }
    const count = (number) => number.toLocaleString("en");
    const filtered = rows.length < everyRow.length ? ` that match, among ${count(everyRow.length)}` : "";
    find("output").textContent = `${count(body.rows.length)} of ${count(rows.length)}${filtered}`;
    find(".paging button").hidden = rows.length <= shown;
  }

  for (const column of columns) {
    const head = add(find("thead tr"), "th", { className: column.isText ? "text" : "" });
    add(head, "button", { type: "button", textContent: column.title }).onclick = () => {
      // Rising, falling, and then best first again.
      [sorted, direction] = sorted !== column ? [column, 1] : direction > 0 ? [column, -1] : [null, 1];
      find("[aria-sort]")?.removeAttribute("aria-sort");
      if (sorted) head.ariaSort = direction > 0 ? "ascending" : "descending";
      show();
    };
    if (column.isChoice && column.texts.length > 1 && column.texts.length <= MOST_CHOICES) {
      const menu = add(find(".filters"), "select", { ariaLabel: column.title });
      for (const text of ["any", ...column.texts]) menu.add(new Option(`${column.title}: ${text}`));
      menu.onchange = () => {
        if (menu.selectedIndex) chosen.set(column, menu.selectedIndex - 1);
        else chosen.delete(column);
        show();
      };
    }
  }
  find("input").oninput = show;
  find(".paging button").onclick = () => {
    shown += MORE_ROWS;
    show();
  };
  show();
}
