// Draws the report's charts, and lays them and its tables out to fit the window. When that is done, the body gets the
// attribute data-drawn.

const MIN_PLOT_WIDTH = 120; // in pixels; a narrower plot has no room for the labels of its axis
const MIN_SCALE = 0.92; // a chart that shrinks further has text of under 10 pixels on its axes
const SENTENCE_LENGTH = 24; // a cell with more characters, and a space, is text that may wrap
const MAX_KEY_COLUMNS = 3; // how many leading columns may repeat in each part of a split table
const TOOLTIP_MARGIN = 8; // in pixels, from the window's edges
const RESIZE_PAUSE_MS = 200; // drawing all charts again is too slow to follow a window that is being dragged

// Tables

/** Figures are set to the right. Names start at the left, and sentences also wrap. */
function markColumns(table) {
  const cells = [...table.querySelectorAll("th, td")];
  const columnsWith = test => new Set(cells.filter(cell => cell.tagName === "TD" && test(cell.textContent)).map(cell => cell.cellIndex));
  const words = columnsWith(text => text.length > SENTENCE_LENGTH && text.includes(" "));
  const figures = columnsWith(text => /^\s*[-+<−]?\d[^a-z]*(x|\s\S+)?\s*$/.test(text));
  for (const cell of cells) {
    cell.classList.toggle("words", words.has(cell.cellIndex));
    cell.classList.toggle("names", !figures.has(cell.cellIndex));
  }
}

/** The fewest leading columns that tell the rows apart. */
function keyColumnCount(table) {
  const rows = [...table.rows];
  for (let count = 1; count <= MAX_KEY_COLUMNS; count++) {
    const keys = rows.map(row => [...row.cells].slice(0, count).map(cell => cell.textContent).join("\n"));
    if (new Set(keys).size === rows.length) return count;
  }
  return 1;
}

/** Copies of the table that share its columns among them. Each is at most `room` wide, and repeats the key columns. */
function splitByColumns(table, room) {
  const widths = [...table.rows[0].cells].map(cell => cell.getBoundingClientRect().width);
  const keys = keyColumnCount(table);
  const keyWidth = widths.slice(0, keys).reduce((sum, width) => sum + width);
  const groups = [];
  let used = Infinity;
  for (let column = keys; column < widths.length; column++) {
    if (used + widths[column] > room) {
      groups.push([]);
      used = keyWidth;
    }
    groups.at(-1).push(column);
    used += widths[column];
  }
  if (groups.length < 2) return [table];
  return groups.map((group, number) => {
    const part = table.cloneNode(true);
    for (const row of part.rows) {
      row.replaceChildren(...[...row.cells].filter((_, column) => column < keys || group.includes(column)));
    }
    if (number > 0) part.createCaption().textContent = "The same rows, with further columns";
    return part;
  });
}

function fitTable({ holder, original }) {
  const table = original.cloneNode(true);
  holder.replaceChildren(table);
  const fits = () => table.offsetWidth <= holder.clientWidth;
  if (fits()) return;
  table.classList.add("tight");
  // A table with merged cells has no columns to share out. It scrolls sideways.
  if (fits() || table.querySelector("[colspan], [rowspan]")) return;
  holder.replaceChildren(...splitByColumns(table, holder.clientWidth));
}

const tables = [...document.querySelectorAll("section table")].map(original => {
  const holder = document.createElement("div");
  holder.className = "table";
  original.replaceWith(holder);
  markColumns(original);
  return { holder, original };
});

// Charts

/** The parts of a spec that give a plot its width in pixels. A heatmap gives a width for each cell, and is left out. */
function plotsOf(spec) {
  const parts = spec.vconcat ?? spec.hconcat ?? spec.concat ?? (spec.spec ? [spec.spec] : null);
  if (parts) return parts.flatMap(plotsOf);
  return typeof spec.width === "number" ? [spec] : [];
}

const drawnViews = new Map();

/** Draws the spec, and returns the width that it takes with its labels and legend. */
async function draw(chart, spec) {
  drawnViews.get(chart)?.finalize();
  drawnViews.set(chart, await vegaEmbed(chart, spec, { renderer: "svg", actions: false }));
  return Number(chart.querySelector("svg").getAttribute("width"));
}

/** Draws the chart with narrower plots if it is too wide, or with wider ones if it should `fill` its element. */
async function fitChart(chart, spec, fill) {
  let width = await draw(chart, spec);
  const plots = plotsOf(spec);
  const excess = width - chart.clientWidth;
  if (plots.length && (excess > 0 || fill)) {
    // A facet repeats its plot across the chart, and each copy takes a share of the change.
    const across = spec.facet || spec.hconcat ? Math.max(1, Math.floor(width / plots[0].width)) : 1;
    for (const plot of plots) plot.width = Math.max(MIN_PLOT_WIDTH, Math.floor(plot.width - excess / across));
    width = await draw(chart, spec);
  }
  return chart.clientWidth / width >= MIN_SCALE;
}

/** A card has room for one panel. A stack of them, such as a trace's picture, is cut down to its first. */
function leadPanel(spec) {
  if (!spec.vconcat) return spec;
  const { vconcat, title, spacing, resolve, params, ...shared } = spec;
  return params ? spec : { ...shared, ...vconcat[0] };
}

async function layOutChart(chart) {
  const spec = () => JSON.parse(chart.dataset.spec);
  const card = chart.closest(".card");
  if (!card) return fitChart(chart, spec(), false);
  card.classList.remove("wide");
  if (await fitChart(chart, leadPanel(spec()), true)) return;
  card.classList.add("wide");
  await fitChart(chart, leadPanel(spec()), false);
}

/** Vega moves a tooltip to the pointer's other side when it meets an edge, even if there is less room there. */
function keepTooltipInView() {
  const tooltip = document.querySelector("#vg-tooltip-element.visible");
  if (!tooltip) return;
  const box = tooltip.getBoundingClientRect();
  const within = (start, size, room) => Math.max(TOOLTIP_MARGIN, Math.min(start, room - size - TOOLTIP_MARGIN));
  tooltip.style.left = `${within(box.left, box.width, document.documentElement.clientWidth)}px`;
  tooltip.style.top = `${within(box.top, box.height, document.documentElement.clientHeight)}px`;
}

// The contents bar

const bar = document.getElementById("contents");

/** In the bar and in each list of headings, marks the last link whose target has reached the window's upper third. */
function markCurrentLinks() {
  for (const nav of document.querySelectorAll("nav")) {
    const links = [...nav.querySelectorAll("a")];
    const target = link => document.getElementById(link.getAttribute("href").slice(1));
    const current = links.findLast(link => target(link).getBoundingClientRect().top < innerHeight / 3);
    for (const link of links) link.ariaCurrent = link === current ? "location" : null;
  }
}

// The whole page

let laidOutWidth = null;

async function layOut() {
  if (innerWidth === laidOutWidth) return;
  laidOutWidth = innerWidth;
  delete document.body.dataset.drawn;
  document.documentElement.style.setProperty("--bar-height", `${bar.offsetHeight}px`);
  tables.forEach(fitTable);
  for (const chart of document.querySelectorAll(".chart")) {
    // One broken spec must not keep the other charts from being drawn.
    await layOutChart(chart).catch(error => (chart.textContent = `This chart could not be drawn: ${error.message}`));
  }
  markCurrentLinks();
  document.body.dataset.drawn = "";
}

// The charts push the text down as they are drawn, so a link into the page has to find its place again afterwards.
let layingOut = layOut().then(() => document.getElementById(decodeURIComponent(location.hash.slice(1)))?.scrollIntoView());
let resizeTimer;
addEventListener("resize", () => {
  clearTimeout(resizeTimer);
  resizeTimer = setTimeout(() => (layingOut = layingOut.then(layOut)), RESIZE_PAUSE_MS);
});
addEventListener("scroll", markCurrentLinks, { passive: true });
for (const type of ["pointermove", "mousemove"]) addEventListener(type, keepTooltipInView);
