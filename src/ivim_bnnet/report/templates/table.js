// Chooses the curve that the probe shows.
async function show(wanted) {
  const row = Math.min(Math.max(Math.round(wanted) || 0, 0), setup.names.length - 1);
  byId("row").value = row + 1;
  const arrays = await slice(Math.floor(row / setup.chunk));
  if (+byId("row").value !== row + 1) return; // a later call has taken over
  byId("probe-place").textContent = setup.names[row];
  probe(arrays, row % setup.chunk);
  byId("probe").dataset.voxel = row;
}

byId("row").addEventListener("change", (event) => show(event.target.value - 1));
byId("find").addEventListener("input", (event) => {
  const wanted = event.target.value, exact = setup.names.indexOf(wanted);
  const row = exact < 0 ? setup.names.findIndex((name) => name.toLowerCase().includes(wanted.toLowerCase())) : exact;
  event.target.setCustomValidity(row < 0 ? "No curve has such a name." : "");
  if (row >= 0) show(row);
});
for (const [row, line] of document.querySelectorAll("#values .stack tbody tr").entries()) {
  line.addEventListener("click", () => show(row));
}
show(0);
