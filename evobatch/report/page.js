"use strict";
// User-supplied text is inserted only through textContent, so it is never parsed as HTML.

/** Download `content`, of the MIME `type`, under the file name of `section`. */
function downloadContent(section, content, type) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.download = section.dataset.file;
  link.click();
}

/** Download the figure of `section` as SVG. */
function downloadFigure(section) {
  const text = atob(section.querySelector("img").src.split(",")[1]);
  downloadContent(section, Uint8Array.from(text, (character) => character.charCodeAt(0)), "image/svg+xml");
}

/** Return the header of `csv`, and its records at `rowIndices` in their own order. A cell may hold line breaks. */
function selectCsvRecords(csv, rowIndices) {
  const [header, ...records] = csv.match(/(?:"[^"]*"|[^"\n])*\n/g);
  const selectedIndices = new Set(rowIndices);
  return header + records.filter((_, index) => selectedIndices.has(index)).join("");
}

/** Return a predicate that says whether a text has every word in the search box `input`, in any case. */
function createMatcher(input) {
  const searchTerms = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => searchTerms.every((term) => text.toLowerCase().includes(term));
}

/** Call `update` whenever the text of `input` changes, which includes the browser restoring it after Back. */
function watchSearchBox(input, update) {
  input.oninput = input.onchange = update;
  // The text may be restored just after this event.
  addEventListener("pageshow", () => setTimeout(update));
  update();
}

/**
 * Keep the column headings of the tree figure of `section` in view, and highlight the tips that are searched for.
 * `data.tips` has the names from top to bottom, and the other fields come from `measure_tree_layout`.
 */
function enableTreeControls(section, data) {
  const [input, figure] = ["input", ".figure"].map((selector) => section.querySelector(selector));
  const headings = figure.appendChild(document.createElement("div"));
  headings.className = "headings";
  Object.assign(headings.style, {
    marginTop: `${data.headingsTop}cqw`,
    height: `${data.rowsTop - data.headingsTop}cqw`,
    backgroundImage: `url(${figure.querySelector("img").src})`,
    backgroundPositionY: `${-data.headingsTop}cqw`,
  });
  const rowHeight = (data.rowsBottom - data.rowsTop) / data.tips.length;
  watchSearchBox(input, () => {
    const isSearching = Boolean(input.value.trim());
    const isMatch = createMatcher(input);
    const tipIndices = [...data.tips.keys()].filter((index) => isSearching && isMatch(data.tips[index]));
    for (const mark of figure.querySelectorAll("mark")) mark.remove();
    for (const index of tipIndices) {
      const mark = figure.appendChild(document.createElement("mark"));
      Object.assign(mark.style, { top: `${data.rowsTop + index * rowHeight}cqw`, height: `${rowHeight}cqw` });
    }
    const names = tipIndices.slice(0, 3).map((index) => data.tips[index]).join(", ");
    section.querySelector("output").textContent = isSearching
      ? `Found ${tipIndices.length} of ${data.tips.length}${names && ": "}${names}${tipIndices.length > 3 ? ", …" : "."}`
      : "";
    const [firstMark, viewport] = [figure.querySelector("mark"), figure.parentElement];
    if (firstMark) viewport.scrollTo(viewport.scrollWidth, firstMark.offsetTop - viewport.clientHeight / 2);
  });
}

/** Make the tables of `section` sort, filter, download and page through `data.rows`, initially `data.step` rows. */
function enableTableControls(section, data) {
  const links = new Map(data.links);
  const filterInput = section.querySelector("input");
  const moreButton = section.querySelector(".more");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const downloadButton = section.querySelector(".download");
  let sortedIndices = [...data.rows.keys()];
  let matches = sortedIndices;
  let rowLimit = data.step;

  function renderRows() {
    const isMatch = createMatcher(filterInput);
    matches = sortedIndices.filter((index) => isMatch(data.rows[index].join(" ")));
    for (const table of section.querySelectorAll("table")) {
      const body = document.createElement("tbody");
      for (const row of matches.slice(0, rowLimit).map((index) => data.rows[index])) {
        const tableRow = body.insertRow();
        for (const heading of table.tHead.rows[0].cells) {
          const column = Number(heading.dataset.column);
          let cell = tableRow.insertCell();
          cell.className = heading.className;
          if (column === 0 && links.has(row[0])) {
            cell = cell.appendChild(document.createElement("a"));
            cell.href = links.get(row[0]);
          }
          cell.textContent = row[column];
        }
      }
      table.tBodies[0].replaceWith(body);
    }
    const counts = [Math.min(rowLimit, matches.length), matches.length].map((n) => n.toLocaleString("en"));
    section.querySelector("output").textContent = `Showing ${counts[0]} of ${counts[1]} rows.`;
    downloadButton.textContent =
      matches.length < data.rows.length ? `Download CSV (filtered: ${counts[1]})` : "Download CSV";
    moreButton.hidden = matches.length <= rowLimit;
  }

  function sortByColumn(heading) {
    const column = Number(heading.dataset.column);
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const parseNumber = (text) => parseFloat(text.replace(/[,<≤\s]/g, "").replace("inf", "Infinity"));
    const compare =
      heading.className === "number" ? (a, b) => parseNumber(a) - parseNumber(b) : collator.compare;
    const cells = data.rows.map((row) => row[column]);
    // Empty cells come last in either direction.
    sortedIndices = [...cells.keys()].sort(
      (a, b) => !cells[a] - !cells[b] || sign * compare(cells[a], cells[b]) || 0,
    );
    for (const cell of section.querySelectorAll("th")) cell.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    renderRows();
  }

  for (const heading of section.querySelectorAll("th")) {
    heading.onclick = () => sortByColumn(heading);
    heading.onkeydown = (event) => event.key === "Enter" && sortByColumn(heading);
  }
  downloadButton.onclick = () => downloadContent(section, selectCsvRecords(data.csv, matches), "text/csv");
  moreButton.onclick = () => {
    rowLimit *= 4;
    renderRows();
  };
  watchSearchBox(filterInput, renderRows);
}

for (const section of document.querySelectorAll("section[data-file]")) {
  const data = JSON.parse(section.querySelector("script")?.textContent ?? "{}");
  section.querySelector(".download").onclick = () =>
    data.csv ? downloadContent(section, data.csv, "text/csv") : downloadFigure(section);
  if (data.rows) enableTableControls(section, data);
  if (data.tips) enableTreeControls(section, data);
}
addEventListener("beforeprint", () => {
  // Expand warnings and settings, but not a grid's findings, which may fill hundreds of pages.
  for (const details of document.querySelectorAll("aside details, #repeat ~ details")) {
    details.open = true;
  }
});
