// Conveniences only: every page works without them.
"use strict";

const REFRESH_MS = 2000;

for (const button of document.querySelectorAll("[data-copies]")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copies);
    getSelection().selectAllChildren(source);
    // There is no clipboard over plain HTTP beyond loopback, so the selection has to do.
    if (navigator.clipboard) {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    }
  });
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});

addEventListener("load", () => {
  document.querySelector("aside details[open] :is(textarea, select)")?.focus({ preventScroll: true });
});

async function keepRefreshed() {
  const stale = document.getElementById("stale");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden || !getSelection().isCollapsed) continue;
    const reply = await fetch(location.href).then((answer) => answer.text()).catch(() => "");
    const fresh = new DOMParser().parseFromString(reply, "text/html").getElementById("refreshed");
    stale.hidden = fresh !== null;
    if (fresh) document.getElementById("refreshed").replaceWith(fresh);
  }
}

if (document.getElementById("refreshed")) keepRefreshed();
