// The training run: its progress, its curves and its buttons.

const SVG = "http://www.w3.org/2000/svg";
const CURVE_MARGIN = 0.08; // of the plot's height

/** `points` are pairs of a step and a value. */
function plot(id, caption, points, total, scale) {
  const figure = element(id);
  if (!points.length) return figure.replaceChildren();
  const heights = points.map(([, value]) => scale(value));
  const highest = Math.max(...heights);
  const span = highest - Math.min(...heights) || 1;
  const places = points.map(([step], index) => `${step / total},${(highest - heights[index]) / span}`);
  const line = document.createElementNS(SVG, "polyline");
  line.setAttribute("points", [places[0], ...places].join(" ")); // so that one point makes a dot
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", `-0.01 ${-CURVE_MARGIN} 1.02 ${1 + 2 * CURVE_MARGIN}`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(line);
  figure.replaceChildren(make("figcaption", { textContent: caption(points[0][1], points.at(-1)[1]) }), svg);
}

function showRun({ run }) {
  element("run").hidden = !run;
  if (!run) return;
  element("progress").value = run.step / run.total;
  setText("step", `Step ${counted(run.step)} of ${counted(run.total)}${run.timeLeft}`);
  plot("loss", (first, last) => `Loss: ${first.toFixed(4)} to ${last.toFixed(4)}`, run.loss, run.total, Math.log);
  const heldOut = (first, last) => `${run.heldOutTitle}: ${first.toFixed(1)} to ${last.toFixed(1)} dB`;
  plot("held-out", heldOut, run.heldOut, run.total, (psnr) => psnr);
  setText("score", run.score);
  element("run-buttons").hidden = !run.isLive;
  setText("pause", run.pauseWanted ? "Resume" : "Pause");
  setText("saved", run.saved);
  element("saved").classList.toggle("failed", run.saveFailed);
  setText("advice", run.advice);
}

function setUpRun() {
  onClick("pause", exclusive(({ target }) => command("run", { action: target.textContent.toLowerCase() })));
  onClick("save-run", exclusive(() => command("run", { action: "save" })));
}
