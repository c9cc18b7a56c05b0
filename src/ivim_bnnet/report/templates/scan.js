byId("copy").addEventListener("click", async (event) => {
  const paragraph = byId("paragraph");
  getSelection().selectAllChildren(paragraph);
  try {
    await navigator.clipboard.writeText(paragraph.textContent);
    event.target.textContent = "Copied";
  } catch {
    // A page that is served without HTTPS has no clipboard.
    event.target.textContent = document.execCommand("copy") ? "Copied" : "Selected: copy it now";
  }
});

addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));
