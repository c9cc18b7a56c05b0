// Paints the maps of one slice, and moves the probe over them.
const [sliceNumbers, rowNumbers, columnNumbers] = setup.places;
const [rows, columns] = [rowNumbers.length, columnNumbers.length];
const frames = [...document.querySelectorAll(".frame[data-paint]")];
const fields = setup.axes.map((axis) => byId(`voxel-${"xyz"[axis]}`));
const bytesOf = (hex) => hex.match(/\w\w/g).map((pair) => parseInt(pair, 16));
const tables = Object.fromEntries(Object.entries(setup.colours).map(([name, hex]) => [name, hex.match(/.{6}/g).map(bytesOf)]));
const GREYS = Array.from({ length: 256 }, (_, grey) => [grey, grey, grey]);
const place = [...setup.start]; // slice, row and column
let painted = null, pinned = false;

// Each takes a slice and a panel's orders, and returns the colour of a pixel, if it has one.
const painters = {
  shades: (arrays, { array, top, colours }) => {
    const read = reader(arrays, array), table = tables[colours];
    return (pixel) => arrays.signal[pixel] && table[Math.round(255 * Math.min(Math.max(read(arrays.rank[pixel]) / top, 0), 1))];
  },
  regions: (arrays) => (pixel) => GREYS[arrays.anatomy[pixel]],
  bits: (arrays, { array, bits }) => {
    const colours = bits.map(([bit, hex]) => [bit, bytesOf(hex)]), grey = painters.regions(arrays);
    return (pixel) => (arrays.signal[pixel] && colours.findLast(([bit]) => arrays[array][pixel] & bit)?.[1]) || grey(pixel);
  },
  rgb: (arrays, { array }) => (pixel) => arrays.signal[pixel] && [0, 1, 2].map((n) => arrays[array][n * rows * columns + pixel]),
  lost: (arrays, orders) => {
    const volume = byId("volume")?.value, grey = painters.regions(arrays);
    if (!volume) return painters.shades(arrays, orders);
    return (pixel) => (arrays.signal[pixel] && arrays.lost?.[volume * arrays.count + arrays.rank[pixel]] ? [255, 79, 31] : grey(pixel));
  },
};

function paint(frame, arrays) {
  const orders = JSON.parse(frame.dataset.paint), colourOf = painters[orders.kind](arrays, orders);
  const image = new ImageData(columns, rows);
  for (let pixel = 0; pixel < rows * columns; pixel++) {
    const colour = colourOf(pixel);
    if (colour) for (let n = 0; n < 4; n++) image.data[4 * pixel + n] = colour[n] ?? 255;
  }
  // The option keeps these small canvases off the graphics card.
  frame.querySelector("canvas").getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
}

function outlines(labels = []) {
  const paths = setup.distinct.map(() => "");
  labels.forEach((label, pixel) => {
    if (!label) return;
    const row = Math.floor(pixel / columns), column = pixel % columns;
    const edge = (other, d) => other !== label && (paths[(label - 1) % paths.length] += d);
    edge(labels[pixel - columns], `M${column} ${row}h1`);
    edge(labels[pixel + columns], `M${column} ${row + 1}h1`);
    edge(column > 0 && labels[pixel - 1], `M${column} ${row}v1`);
    edge(column < columns - 1 && labels[pixel + 1], `M${column + 1} ${row}v1`);
  });
  return paths.flatMap((d, n) => (d ? [svg("path", { d, stroke: setup.distinct[n] })] : []));
}

function inMillimetres(voxel) {
  const sides = ["LR", "PA", "IS"];
  return setup.affine.map((row, n) => {
    const mm = voxel.reduce((sum, index, axis) => sum + index * row[axis], row[3]);
    return `${sides[n][+(mm >= 0)]} ${Math.abs(mm).toFixed(0)}`;
  }).join(", ") + " mm";
}

async function show(...wanted) {
  wanted.forEach((value, n) => (place[n] = Math.min(Math.max(value, 0), setup.places[n].length - 1)));
  const index = place[0], arrays = await slice(index);
  if (index !== place[0]) return; // a later call has taken over
  const [, row, column] = place, pixel = row * columns + column, voxel = [];
  if (painted !== arrays) {
    painted = arrays;
    const edges = outlines(arrays.labels);
    for (const frame of frames) {
      paint(frame, arrays);
      frame.querySelector(".outlines").replaceChildren(...edges.map((each) => each.cloneNode()));
    }
  }
  place.forEach((at, n) => (fields[n].value = voxel[setup.axes[n]] = setup.places[n][at]));
  byId("slice").value = index;
  byId("slice").ariaValueText = byId("slice-number").value = sliceNumbers[index];
  const cross = `M${column + 0.5} 0V${row - 1}m0 3V${rows}M0 ${row + 0.5}H${column - 1}m3 0H${columns}`;
  for (const frame of frames) frame.querySelector(".cursor").setAttribute("d", cross);
  const region = setup.regions[arrays.labels?.[pixel] - 1];
  byId("probe-place").textContent = [region && `region: ${region}`, setup.affine && inMillimetres(voxel)].filter(Boolean).join(" · ");
  probe(arrays, pixel);
  byId("probe").dataset.voxel = voxel;
}

function pin(state) {
  byId("maps").classList.toggle("pinned", (pinned = state));
}

for (const frame of frames) {
  const under = (event) => {
    const box = frame.getBoundingClientRect();
    return [(rows * (event.clientY - box.top)) / box.height, (columns * (event.clientX - box.left)) / box.width].map(Math.floor);
  };
  frame.addEventListener("pointermove", (event) => pinned || event.pointerType === "touch" || show(place[0], ...under(event)));
  frame.addEventListener("pointerup", (event) => {
    const [row, column] = under(event);
    pin(!pinned || row !== place[1] || column !== place[2]);
    show(place[0], row, column);
  });
  frame.addEventListener("keydown", (event) => {
    if (event.key === "Escape") pin(false);
    const far = event.shiftKey ? 10 : 1;
    const step = {
      ArrowLeft: [0, 0, -far], ArrowRight: [0, 0, far], ArrowUp: [0, -far, 0], ArrowDown: [0, far, 0],
      PageUp: [1, 0, 0], PageDown: [-1, 0, 0],
    }[event.key];
    if (!step) return;
    event.preventDefault();
    show(...place.map((at, n) => at + step[n]));
  });
}

fields.forEach((field, n) => field.addEventListener("change", () => show(...place.with(n, nearest(n, field.value)))));
function nearest(n, number) {
  const distances = setup.places[n].map((each) => Math.abs(each - number));
  return distances.indexOf(Math.min(...distances));
}

function showVolume() {
  byId("volume").closest(".panel").classList.toggle("one-volume", byId("volume").value !== "");
  painted = null;
  return show();
}
byId("volume")?.addEventListener("change", showVolume);
for (const button of document.querySelectorAll("[data-volume]")) {
  button.addEventListener("click", () => {
    const across = setup.axes.indexOf(2), frame = byId("volume").closest(".panel").querySelector(".frame");
    place[across] = nearest(across, button.dataset.slice);
    byId("volume").value = button.dataset.volume;
    showVolume();
    frame.focus({ preventScroll: true });
    frame.scrollIntoView({ block: "center" });
  });
}
byId("slice").addEventListener("input", (event) => show(+event.target.value));
show();
