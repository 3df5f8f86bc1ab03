// The true length of what was measured, which sets the splat's scale.

const POINT_DIGITS = 5; // of the distance, to which its ends are given

/** As --between takes them. */
function endsText(ruler, offset) {
  const decimals = clamp(POINT_DIGITS - Math.ceil(Math.log10(ruler.distance)), 0, 20);
  return ruler.ends.flatMap((end) => add(end, offset).map((value) => value.toFixed(decimals))).join(",");
}

function setUpScaling(view, ruler) {
  const length = element("true-length");

  function show() {
    element("scaling").hidden = ruler.distance === null || !view.splat;
    if (!element("scaling").hidden) setText("ends", `--between ${endsText(ruler, view.splat.offset)}`);
  }

  async function setScale() {
    if (!length.reportValidity()) return;
    if (await command("scale", { distance: ruler.distance, length: length.value })) length.value = "";
  }

  element("measure").hidden = false;
  ruler.addEventListener("change", () => {
    show();
    element("scaling").scrollIntoView({ block: "nearest" });
  });
  view.addEventListener("change", show);
  onClick("set-scale", exclusive(setScale));
  element("scaling").addEventListener("submit", (event) => event.preventDefault());
  const kept = keptInTab("ruler", () => ({ isOpen: ruler.isOpen, ends: ruler.ends }));
  if (kept) ruler.set(kept.isOpen, kept.ends);
}
