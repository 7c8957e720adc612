// @ts-check

/** @type {HTMLDivElement} */
const tip = Object.assign(document.createElement("div"), { id: "tip", role: "tooltip", hidden: true });
document.body.append(tip);

/**
 * Shows the tooltip of the mark that holds target, beside a point of the window.
 * @param {EventTarget | null} target
 * @param {number} x
 * @param {number} y
 * @returns {void}
 */
function showTip(target, x, y) {
  const mark = target instanceof Element ? target.closest(".chart [data-tip]") : null;
  tip.hidden = !mark;
  if (!mark) return;
  tip.textContent = mark.getAttribute("data-tip");
  tip.style.left = "0";
  const { width, height } = tip.getBoundingClientRect();
  tip.style.left = `${Math.max(4, Math.min(x + 14, document.documentElement.clientWidth - width - 4))}px`;
  tip.style.top = `${y > height + 18 ? y - height - 14 : y + 20}px`;
}

/**
 * Downloads a figure's wide drawing. It carries its own light colours, and its
 * tooltips become the titles that any viewer shows.
 * @param {Element} figure
 * @returns {void}
 */
function save(figure) {
  const svg = figure.querySelector("svg.wide")?.cloneNode(true);
  if (!(svg instanceof SVGSVGElement)) return;
  for (const mark of svg.querySelectorAll("[data-tip]")) {
    const title = document.createElementNS(svg.namespaceURI, "title");
    title.textContent = mark.getAttribute("data-tip");
    mark.prepend(title);
  }
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" }));
  link.download = `${(svg.getAttribute("aria-label") ?? "").toLowerCase().match(/[a-z0-9]+/g)?.join("-").slice(0, 60) ?? "chart"}.svg`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

document.addEventListener("pointermove", (event) => showTip(event.target, event.clientX, event.clientY));
document.addEventListener("pointerdown", (event) => showTip(event.target, event.clientX, event.clientY));
document.addEventListener("scroll", () => { tip.hidden = true; });
document.addEventListener("keydown", (event) => { if (event.key === "Escape") tip.hidden = true; });

for (const figure of document.querySelectorAll("figure.chart")) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Save as SVG" });
  button.addEventListener("click", () => save(figure));
  figure.querySelector("figcaption")?.append(button);
}
