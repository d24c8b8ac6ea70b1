// Charts that come as specifications are drawn when they are first in sight.
async function drawCharts() {
  for (const source of document.querySelectorAll(".chart > script")) {
    const container = source.parentElement;
    if (!container || container.closest("[hidden]")) continue;
    source.remove();
    const { specification, name, keys, rows } = JSON.parse(source.textContent);
    const datasets = { [name]: rows.map((row) => Object.fromEntries(keys.map((key, at) => [key, row[at]]))) };
    const options = { renderer: "svg", actions: false, tooltip: false, defaultStyle: false };
    await vegaEmbed(container, { ...specification, datasets }, options);
  }
}

// The address names the run on show, so that a link can lead to it.
function showRun() {
  const runs = [...document.querySelectorAll("article")];
  const named = runs.find((run) => `#${run.id}` === location.hash);
  const shown = named ?? runs.find((run) => !run.hidden);
  for (const run of runs) run.hidden = run !== shown;
  for (const tab of document.querySelectorAll(".tabs a")) {
    tab.ariaCurrent = tab.hash === `#${shown.id}` ? "true" : null;
  }
  if (named) document.getElementById("in-detail").scrollIntoView();
  drawCharts();
}

// A mark's words for screen readers serve as its tooltip too.
function showTip({ target, clientX, clientY }) {
  const tip = document.getElementById("tip");
  const isMark = target.matches?.(".role-mark > [aria-label], .strip > *");
  tip.hidden = !isMark;
  if (!isMark) return;
  tip.textContent = target.getAttribute("aria-label");
  tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${clientY + 16}px`;
}

document.querySelectorAll("#scenarios").forEach(listScenarios);
addEventListener("hashchange", showRun);
addEventListener("pointermove", showTip);
showRun();
