// Reads a report as a person would, and then replaces the page with a list of what is wrong with it, as JSON.
// test_report_browser.py puts this script into the page's head.

const MIN_FONT_SIZE = 9.5; // in pixels: the smallest text of a chart has 10, and may shrink a little
const MIN_CONTRAST = 4.5; // what WCAG asks of text
const SLACK = 1.5; // in pixels, for rounding and for a glyph's own margin

const faults = [];
addEventListener("error", event => faults.push(`error: ${event.message}`));
addEventListener("unhandledrejection", event => faults.push(`error: ${event.reason}`));

const pause = milliseconds => new Promise(resume => setTimeout(resume, milliseconds));
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const box = element => element.getBoundingClientRect();
const sticksOutSideways = (inner, outer) => inner.left < outer.left - SLACK || inner.right > outer.right + SLACK;
const sticksOut = (inner, outer) =>
  sticksOutSideways(inner, outer) || inner.top < outer.top - SLACK || inner.bottom > outer.bottom + SLACK;
const windowBox = () => new DOMRect(0, 0, document.documentElement.clientWidth, document.documentElement.clientHeight);

/** The relative luminance of a CSS colour, as it appears through a CSS filter. */
function luminance(colour, filter = "none") {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  Object.assign(canvas, { filter, fillStyle: colour });
  canvas.fillRect(0, 0, 1, 1);
  const linear = byte => (byte <= 10 ? byte / 3294.6 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

const contrast = (one, other) => (Math.max(one, other) + 0.05) / (Math.min(one, other) + 0.05);

/** Whether two upright texts cover each other. A text's box is taller than its letters, by about a fifth each way. */
function collide(one, other) {
  const across = Math.min(one.right, other.right) - Math.max(one.left, other.left);
  const down = Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top);
  return across > SLACK && down > 0.4 * Math.min(one.height, other.height, one.width, other.width);
}

function readText(svg, report) {
  const style = getComputedStyle(svg);
  const scale = box(svg).width / Number(svg.getAttribute("width"));
  const paper = luminance(style.backgroundColor, style.filter);
  const texts = all("text", svg).filter(text => text.textContent.trim() && getComputedStyle(text).opacity !== "0");
  for (const text of texts) {
    const size = scale * parseFloat(getComputedStyle(text).fontSize);
    if (size < MIN_FONT_SIZE) report("too small", `text of ${size.toFixed(1)} pixels`);
    if (sticksOut(box(text), box(svg)) || text.textContent.endsWith("…")) report("clipped", text.textContent);
  }
  const guides = texts.filter(text => !text.closest(".role-mark"));
  for (const ink of new Set(guides.map(text => getComputedStyle(text).fill))) {
    if (contrast(luminance(ink, style.filter), paper) < MIN_CONTRAST) report("too faint", `text in ${ink}`);
  }
  // The box of a slanted text is much larger than the text, and would seem to cover its neighbours.
  const isSlanted = text => Math.abs(text.getCTM().a * text.getCTM().b) > 1e-6;
  const upright = texts.filter(text => !isSlanted(text)).map(text => [box(text), text.textContent]);
  upright.forEach(([place, words], at) => {
    const covered = upright.slice(at + 1).find(([other]) => collide(place, other));
    if (covered) report("collision", `${words} and ${covered[1]}`);
  });
}

async function readTooltips(svg, report) {
  const tooltipOf = mark => mark.__data__?.tooltip;
  const marks = all(".role-mark > *", svg).filter(tooltipOf);
  const cells = marks.filter(mark => mark.parentElement.matches(".mark-rect")).map(box);
  for (const text of all(".role-mark > text", svg).filter(text => text.textContent && !tooltipOf(text))) {
    if (cells.some(cell => !sticksOut(box(text), cell))) report("no tooltip", "a number that covers a cell");
  }
  if (!marks.length) return;
  // The longest tooltip is shown with the pointer in the window's corners, and in its middle.
  const length = mark => JSON.stringify(tooltipOf(mark)).length;
  const longest = marks.reduce((one, other) => (length(one) >= length(other) ? one : other));
  const { width, height } = windowBox();
  for (const [clientX, clientY] of [[1, 1], [width / 2, height / 2], [width - 1, height - 1]]) {
    for (const type of ["pointermove", "mousemove"]) {
      longest.dispatchEvent(new PointerEvent(type, { bubbles: true, clientX, clientY }));
    }
    await pause(1);
    const tooltip = document.querySelector("#vg-tooltip-element.visible");
    if (!tooltip) return report("no tooltip", "none appears");
    const isCut = cell => cell.scrollWidth > cell.clientWidth + SLACK || cell.scrollHeight > cell.clientHeight + SLACK;
    if (sticksOut(box(tooltip), windowBox()) || all("td", tooltip).some(isCut)) report("clipped", "a tooltip");
  }
}

async function readChart(chart) {
  const name = `${chart.closest("section")?.id ?? "first screen"}: ${JSON.parse(chart.dataset.spec).description}`;
  const report = (kind, detail) => faults.push(`${kind}: ${detail}, in the chart of ${name}`);
  const svg = chart.querySelector("svg");
  if (!svg?.querySelector(".role-mark")) return report("blank", chart.textContent);
  if (sticksOutSideways(box(svg), box(chart)) || sticksOutSideways(box(svg), windowBox())) report("clipped", "its side");
  readText(svg, report);
  await readTooltips(svg, report);
}

function readTable(table) {
  const holder = table.parentElement;
  if (sticksOutSideways(box(table), box(holder)) || sticksOutSideways(box(table), windowBox())) {
    faults.push(`clipped: the table of ${table.closest("section").id} with the column ${table.rows[0].cells[0].textContent}`);
  }
}

/** Whether the first slider's chart changes when the slider is dragged to its other end; null without a slider. */
async function sliderRedraws() {
  const slider = document.querySelector("section .chart input[type=range]");
  if (!slider) return null;
  const picture = () => slider.closest(".chart").querySelector("svg").innerHTML;
  const before = picture();
  slider.value = slider.value === slider.max ? slider.min : slider.max;
  slider.dispatchEvent(new Event("input", { bubbles: true }));
  await pause(500);
  return picture() !== before;
}

addEventListener("load", async () => {
  while (!("drawn" in document.body.dataset)) await pause(50);
  const inFirstScreen = card => box(card.querySelector(".answer") ?? card).bottom <= innerHeight;
  const answered = all(".card").filter(inFirstScreen).map(card => card.querySelector("a").getAttribute("href").slice(1));
  for (const chart of all(".chart")) await readChart(chart);
  all("section table").forEach(readTable);
  if (document.documentElement.scrollWidth > windowBox().width) faults.push("clipped: the page scrolls sideways");
  scrollTo(0, document.body.scrollHeight);
  if (sticksOut(box(document.getElementById("contents")), windowBox())) faults.push("the contents bar is out of view");
  for (const entry of performance.getEntriesByType("resource")) faults.push(`not offline: ${entry.name}`);
  const seen = {
    width: innerWidth,
    theme: luminance(getComputedStyle(document.body).backgroundColor) < 0.5 ? "dark" : "light",
    answered,
    cells: all("section td").map(cell => cell.textContent),
    sliderRedraws: await sliderRedraws(),
    faults: [...new Set(faults)],
  };
  document.documentElement.innerHTML = "<pre></pre>";
  document.querySelector("pre").textContent = JSON.stringify(seen);
});
