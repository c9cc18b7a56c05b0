// One voxel or curve: its values, its status, and its samples with the fit.
const LEVELS = 253, MISSING = 255;
if (setup.chart) Charts.enable(byId("probe-chart"));

// On a narrow screen the probe covers part of the page, so it comes up only when it is used.
for (const name of ["click", "keydown"]) {
  byId("probe").previousElementSibling.addEventListener(name, () => byId("probe").classList.add("up"));
}
byId("close").addEventListener("click", () => byId("probe").classList.remove("up"));

function probe(arrays, pixel) {
  const i = arrays.rank[pixel], value = (name) => reader(arrays, name)(i);
  byId("probe-status").textContent = setup.statuses[arrays.status[pixel]];
  byId("probe-status").classList.toggle("note", arrays.status[pixel] > 0);
  for (const [n, name] of setup.quantities.entries()) {
    const [estimate, interval, std, note] = document.querySelectorAll("#probe-values tbody")[n].querySelectorAll("td");
    const [low, high] = [value(`low ${name}`), value(`high ${name}`)];
    estimate.textContent = written(value(`estimate ${name}`));
    interval.textContent = Number.isNaN(low) ? "" : `${written(low)} to ${written(high)}`;
    std.textContent = Number.isNaN(value(`std ${name}`)) ? "" : written(value(`std ${name}`));
    note.textContent = setup.notes[i < 0 ? 0 : arrays[`note ${name}`]?.[i] ?? 0];
  }
  const facts = i < 0 ? [] : [`σ ${written(value("sigma"))}`];
  if (value("thermal") > 0) facts[0] += ` (thermal ${written(value("thermal"))})`;
  if (value("left out") > 0) facts.push(`${+value("left out").toPrecision(2)}% left out`);
  byId("probe-facts").textContent = facts.join(", ");
  if (setup.chart) byId("probe-chart").replaceChildren(...(i < 0 ? [] : drawSignals(signalsOf(arrays, i))));
}

function signalsOf(arrays, i) {
  const { grid, lines, dots, volumes, marked } = setup.chart, { count, basis, amounts } = arrays;
  const bottom = reader(arrays, "bottom")(i), span = reader(arrays, "top")(i) - bottom;
  const samples = (places, codes) => places.flatMap((place, n) => {
    const code = codes?.[n * count + i];
    return code && code !== MISSING ? [{ ...place, signal: bottom + (span * (code - 1)) / LEVELS }] : [];
  });
  const length = lines * grid.length + (marked ? dots.length : 0);
  const fitted = Array.from({ length }, (_, point) => {
    let sum = 0;
    for (let k = 0; k < basis.length / length; k++) sum += basis[k * length + point] * amounts[k * count + i];
    return bottom + span * sum;
  });
  return { kept: samples(dots, arrays.dots), lost: samples(volumes, arrays.lost), fitted };
}

function roundTicks(low, high) {
  const rough = (high - low || 1) / 6, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough);
  const first = Math.floor(low / step + 0.02), last = Math.max(Math.ceil(high / step - 0.1), first + 1);
  return Array.from({ length: last - first + 1 }, (_, n) => +((first + n) * step).toPrecision(6));
}

function drawSignals({ kept, lost, fitted }) {
  const { grid, lines, dots, ticks } = setup.chart, { width, height } = byId("probe-chart").viewBox.baseVal;
  const all = [0, ...fitted, ...[...kept, ...lost].map((each) => each.signal)];
  const levels = roundTicks(Math.min(...all), Math.max(...all));
  const axis = (ends, from, to) => (value) => (from + ((to - from) * (value - ends[0])) / (ends.at(-1) - ends[0])).toFixed(1);
  const x = axis(ticks, 44, width - 14), y = axis(levels, height - 34, 8);
  const path = (style, d, tip) => svg("path", { class: style, d, ...(tip && { "data-tip": tip }) });
  const colour = (line) => (lines > 1 ? ` s${line}` : "");
  const along = (line) => grid.map((b, n) => `${x(b)} ${y(fitted[line * grid.length + n])}`).join("L");
  return [
    ...levels.flatMap((level) => [
      path("rule", `M44 ${y(level)}H${width - 14}`),
      svg("text", { x: 38, y: y(level), dy: 4, "text-anchor": "end" }, String(level).replace("-", "−")),
    ]),
    ...ticks.map((b) => svg("text", { x: x(b), y: height - 19 }, b)),
    svg("text", { x: (width + 30) / 2, y: height - 4 }, "signal against b (s/mm²)"),
    ...kept.map((dot) => path(`data${colour(dot.line)}`, `M${x(dot.b)} ${y(dot.signal)}h0`, `${dot.tip}: ${written(dot.signal)}`)),
    ...lost.map((dot) => path("out", `M${x(dot.b)} ${y(dot.signal)}m-3-3l6 6m0-6l-6 6`, `${dot.tip}: ${written(dot.signal)}; left out`)),
    ...Array.from({ length: lines }, (_, line) => path(`fitted${colour(line)}`, `M${along(line)}`)),
    ...fitted.slice(lines * grid.length).map((signal, n) => path("predicted", `M${x(dots[n].b)} ${y(signal)}h0`)),
  ];
}
