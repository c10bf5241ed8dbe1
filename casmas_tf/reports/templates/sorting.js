// The first column of a sortable table holds names, and the others hold numbers or nothing.
for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const number = (row) => Number(text(row).replaceAll(",", ""));
    const byName = (a, b) => sign * text(a).localeCompare(text(b), undefined, { numeric: true });
    const byNumber = (a, b) => !text(a) - !text(b) || sign * (number(a) - number(b));
    body.append(...[...body.rows].sort(heading.cellIndex ? byNumber : byName));
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
  });
}
