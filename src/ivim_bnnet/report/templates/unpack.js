// Reads what report/probe packed. A slice is unpacked when it is shown.
const setup = JSON.parse(document.getElementById("setup").textContent);
const byId = (id) => document.getElementById(id);

async function unpack(index) {
  const text = atob(document.querySelectorAll("script.slice")[index].textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let at = bytes.indexOf(10);
  const arrays = {};
  for (const [name, type, size] of JSON.parse(new TextDecoder().decode(bytes.subarray(0, at++)))) {
    const array = new { uint8: Uint8Array, int16: Int16Array, float32: Float32Array }[type](size);
    const own = new Uint8Array(array.buffer), width = array.BYTES_PER_ELEMENT;
    for (let place = 0; place < width; place++) for (let i = 0; i < size; i++) own[i * width + place] = bytes[at++];
    arrays[name] = type === "int16" ? array.map((x) => x - 128) : array;
  }
  // Most arrays hold only the voxels that are `held`: `rank` is each pixel's place among those.
  let count = 0;
  const rank = Int32Array.from(arrays.held, (held) => (held ? count++ : -1));
  return { ...arrays, rank, count };
}

const unpacked = new Map();
function slice(index) {
  if (!unpacked.has(index)) unpacked.set(index, unpack(index));
  if (unpacked.size > 8) unpacked.delete(unpacked.keys().next().value);
  return unpacked.get(index);
}

// For an array of three-digit numbers, a function that gives the value of the i-th held voxel.
function reader(arrays, name) {
  const [, end, quantity] = name.match(/^(low|high) (.*)/) ?? [];
  const codes = arrays[name], estimates = arrays[`estimate ${quantity}`];
  const power = /^(sigma|thermal|top|bottom|\w+ S0)$/.test(name) ? setup.power : 0;
  const steps = Array.from({ length: 37 }, (_, decade) => 10 ** (decade - 20 + power));
  return (i) => {
    if (!codes || i < 0) return NaN;
    // The ends of an interval are steps from the estimate, which wrap around at 16 bits.
    const code = end ? ((estimates[i] + (end === "low" ? -codes[i] : codes[i])) << 16) >> 16 : codes[i];
    const size = Math.abs(code);
    return code === -32768 ? NaN : Math.sign(code) * (100 + (size % 900)) * steps[Math.floor(size / 900)];
  };
}

function written(value) {
  if (Number.isNaN(value)) return "–";
  const size = Math.abs(value), digits = value.toPrecision(3);
  const text = !size ? "0" : size < 1e-4 || size >= 1e6 ? value.toExponential(2) : size < 100 ? digits : String(+digits);
  return text.replaceAll("-", "−");
}

function svg(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}
