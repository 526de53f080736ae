"use strict";
// Only the chosen kernel's details are in the document, so a large model stays quick.

const MARKS = ["", "added", "removed"];
const LINES_IN_A_CHUNK = 200;
const SMALLEST_FIT = 0.7;
const all = (root, selector) => [...root.querySelectorAll(selector)];

const unpacked = (() => {
  const text = document.getElementById("listings").textContent;
  const bytes = Uint8Array.from(atob(text), (x) => x.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
})();

function press(button) {
  for (const x of all(button.closest("nav"), "button")) x.classList.toggle("on", x === button);
}

async function showListing(article, number) {
  const [lines, listings] = await unpacked;
  // The lines were escaped when they were highlighted.
  const rows = listings[number].map(
    (x) => `<div class="${MARKS[x % 3]}">${lines[Math.floor(x / 3)] || " "}</div>`,
  );
  const chunks = [];
  for (let first = 0; first < rows.length; first += LINES_IN_A_CHUNK) {
    chunks.push(`<div class="chunk">${rows.slice(first, first + LINES_IN_A_CHUNK).join("")}</div>`);
  }
  const code = article.querySelector("pre");
  code.innerHTML = chunks.join("");
  code.scrollTop = 0;
}

function showTab(section, button) {
  const article = section.querySelector("article");
  const { panel, listing } = button.dataset;
  press(button);
  if (button.closest(".passes")) return showListing(article, listing);
  section.dataset.tab = button.textContent;
  for (const x of all(article, ".panel")) x.hidden = !x.classList.contains(panel);
  article.querySelector("pre").hidden = panel === "stages";
  if (panel === "passes") showTab(section, article.querySelector(".passes button"));
  if (listing) showListing(article, listing);
}

function showKernel(section, number) {
  const details = (x) => section.querySelector(`template[data-details="${x}"]`);
  const content = details(number).content.cloneNode(true);
  const shared = all(details(details(number).dataset.twin).content, ".shared");
  all(content, ".shared").forEach((x, i) => x.replaceWith(shared[i].cloneNode(true)));
  const article = section.querySelector("article");
  article.replaceChildren(content);
  for (const x of all(section, ".chosen")) x.classList.remove("chosen");
  for (const x of all(section, `[data-kernel="${number}"]`)) x.classList.add("chosen");
  for (const pane of all(section, ".graph, .kernels")) reveal(pane);
  const tabs = all(article, ".tabs button");
  showTab(section, tabs.find((x) => x.textContent === section.dataset.tab) || tabs[0]);
}

// scrollIntoView would move the panes around it too, and a notebook.
function reveal(pane) {
  const inner = pane.querySelector(".chosen")?.getBoundingClientRect();
  if (!inner) return;
  const outer = pane.getBoundingClientRect();
  if (inner.top < outer.top + 24 || inner.bottom > outer.bottom) {
    pane.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
  }
  if (inner.left < outer.left || inner.right > outer.right) {
    if (inner.width < outer.width) pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const value = (row) => row.cells[heading.cellIndex].dataset.value * heading.dataset.order;
  body.append(...[...body.rows].sort((a, b) => value(a) - value(b)));
  for (const x of heading.parentElement.cells) x.classList.toggle("on", x === heading);
  heading.closest(".kernels").scrollTop = 0;
}

function find(section, text) {
  const hidden = new Set();
  for (const row of all(section, ".kernels tbody tr")) {
    row.hidden = !row.textContent.toLowerCase().includes(text.toLowerCase());
    if (row.hidden) hidden.add(row.dataset.kernel);
  }
  for (const x of all(section, "svg [data-kernel]")) {
    x.classList.toggle("faded", hidden.has(x.dataset.kernel));
  }
}

function zoom(section, factor) {
  const pane = section.querySelector(".graph");
  const svg = pane.querySelector("svg");
  const middle = pane.scrollTop + pane.clientHeight / 2;
  svg.width.baseVal.value *= factor;
  pane.scrollTop = middle * factor - pane.clientHeight / 2;
  pane.scrollLeft = (pane.scrollWidth - pane.clientWidth) / 2;
}

function fit(section) {
  const pane = section.querySelector(".graph");
  if (!pane || "fitted" in pane.dataset) return;
  pane.dataset.fitted = "";
  const share = pane.clientWidth / pane.querySelector("svg").width.baseVal.value;
  zoom(section, Math.min(Math.max(share, SMALLEST_FIT), 1));
  pane.scrollTop = 0;
}

function showFunction(number) {
  const sections = all(document, "section");
  sections.forEach((x, i) => (x.hidden = i !== number));
  const button = document.querySelector(`[data-function="${number}"]`);
  if (button) press(button);
  fit(sections[number]);
  showKernel(sections[number], sections[number].dataset.first);
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-kernel], [data-order], button");
  if (!target) return;
  const section = target.closest("section");
  if (target.dataset.function) showFunction(Number(target.dataset.function));
  else if (target.dataset.kernel) showKernel(section, target.dataset.kernel);
  else if (target.dataset.zoom) zoom(section, Number(target.dataset.zoom));
  else if (target.dataset.order) sortBy(target);
  else showTab(section, target);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("tr")) event.target.click();
});
document.addEventListener("input", (event) => find(event.target.closest("section"), event.target.value));

for (const section of all(document, "section[data-timed]")) {
  sortBy(section.querySelector('th[data-order="-1"]'));
}
showFunction(Math.max(all(document, "section").findIndex((x) => "timed" in x.dataset), 0));
