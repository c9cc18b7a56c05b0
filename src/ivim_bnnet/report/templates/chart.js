// Tooltips for every chart, by pointer, touch and keyboard. A mark's <title> holds its text.
const Charts = (() => {
  const tip = document.getElementById("tip");
  const ring = document.createElementNS("http://www.w3.org/2000/svg", "circle");
  ring.setAttribute("class", "ring");
  ring.setAttribute("r", 6);
  const REACH = 20; // in the chart's own pixels
  let shown = null;

  function marksOf(chart) {
    return [...chart.querySelectorAll("[data-tip]")].map((path) => {
      const [x, y] = path.getAttribute("d").match(/-?[\d.]+/g).map(Number);
      return { path, x, y };
    }).sort((a, b) => (chart.classList.contains("rows") && a.y - b.y) || a.x - b.x || a.y - b.y);
  }

  function show(chart, mark) {
    shown = mark?.path;
    tip.hidden = !mark;
    if (!mark) return ring.remove();
    ring.setAttribute("cx", mark.x);
    ring.setAttribute("cy", mark.y);
    chart.append(ring);
    tip.textContent = mark.path.dataset.tip;
    const at = new DOMPoint(mark.x, mark.y).matrixTransform(chart.getScreenCTM());
    const furthest = document.documentElement.clientWidth - tip.offsetWidth - 4;
    tip.style.left = `${scrollX + Math.max(4, Math.min(at.x - tip.offsetWidth / 2, furthest))}px`;
    tip.style.top = `${scrollY + at.y - tip.offsetHeight - 12}px`;
  }

  function point(event) {
    const chart = event.currentTarget;
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
    const distance = (mark) => (mark ? Math.hypot(mark.x - at.x, mark.y - at.y) : REACH);
    show(chart, marksOf(chart).reduce((best, mark) => (distance(mark) < distance(best) ? mark : best), null));
  }

  function step(event) {
    const chart = event.currentTarget, marks = marksOf(chart);
    const now = marks.findIndex((mark) => mark.path === shown);
    const next = { ArrowRight: now + 1, ArrowDown: now + 1, ArrowLeft: now - 1, ArrowUp: now - 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Escape") show(chart, null);
    if (event.key === "Enter" && now >= 0) shown.closest("a")?.dispatchEvent(new MouseEvent("click"));
    if (next === undefined) return;
    event.preventDefault();
    show(chart, marks[Math.max(0, Math.min(next, marks.length - 1))]);
  }

  function enable(chart) {
    chart.tabIndex = 0;
    for (const name of ["pointermove", "pointerdown"]) chart.addEventListener(name, point);
    chart.addEventListener("keydown", step);
    chart.addEventListener("blur", () => show(chart, null));
    chart.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && show(chart, null));
  }

  for (const chart of document.querySelectorAll("svg.chart")) {
    const titles = chart.querySelectorAll("path > title");
    for (const title of titles) {
      title.parentNode.dataset.tip = title.textContent;
      title.remove();
    }
    // One stop for a chart, however many links it has: the arrows and Enter reach them.
    for (const link of chart.querySelectorAll("a")) link.tabIndex = -1;
    if (titles.length) enable(chart);
  }
  return { enable };
})();
