// The page of a streamed site: its description follows this script, and its Gaussians are in chunks beside it.

const COMPUTER_BUDGET = 2_000_000; // Gaussians
const PHONE_BUDGET = 750_000;
const PHONE_GIGABYTES = 4; // a computer with no more memory than this counts as a phone
const NOT_SERVED =
  "This page loads its scene in pieces, which a browser does not allow from a file. Put its whole folder on a web server. " +
  "To look at it here, run “python -m http.server --bind 127.0.0.1” in that folder, and open http://127.0.0.1:8000.";

function budgetOfGaussians() {
  const asked = Math.floor(new URLSearchParams(location.search).get("budget"));
  const isPhone = matchMedia("(pointer: coarse)").matches || navigator.deviceMemory <= PHONE_GIGABYTES;
  return asked > 0 ? asked : isPhone ? PHONE_BUDGET : COMPUTER_BUDGET;
}

function readSite() {
  try {
    return JSON.parse(element("site").textContent);
  } catch {
    throw new Error("This page is damaged. Reload it. If this is your site, upload it again.");
  }
}

function showProgress({ isEmpty, isDownloading, failure }) {
  if (isEmpty && failure) notify(`The scene could not be loaded. ${failure}`);
  setText("streaming-text", failure ? `Part of the scene could not be loaded. ${failure}` : "Loading detail…");
  element("streaming").hidden = !failure && !isDownloading;
  element("retry").hidden = !failure;
}

start(async (view) => {
  if (location.protocol === "file:") throw new Error(NOT_SERVED);
  if (window.top !== window) setUpEmbedding(view);
  await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
  const site = readSite();
  view.present(site.description.presentation);
  const stream = new Stream(view, site, budgetOfGaussians());
  window.splatStream = stream;
  stream.addEventListener("progress", () => showProgress(stream));
  onClick("retry", () => stream.retry());
  window.addEventListener("online", () => stream.retry());
  offerRuler(view);
});
