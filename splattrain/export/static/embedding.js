// In a frame of another page, wheels, swipes and keys scroll that page until the visitor chooses the picture.

function setUpEmbedding(view) {
  const { canvas } = view;
  let hasExplained = false;

  function engage() {
    view.isEngaged = true;
    document.body.className = "engaged";
    if (!hasExplained) view.hint.show();
    hasExplained = true;
  }

  function release() {
    if (document.fullscreenElement) return;
    view.isEngaged = false;
    document.body.className = "waiting";
    view.hint.hide();
  }

  const withMouse = (action) => (event) => event.pointerType === "mouse" && action();
  canvas.addEventListener("pointerdown", withMouse(engage), { capture: true }); // so that this very press can drag
  canvas.addEventListener("click", (event) => event.pointerType !== "mouse" && engage());
  canvas.addEventListener("focus", () => canvas.matches(":focus-visible") && engage(), { capture: true });
  canvas.addEventListener("keydown", (event) => event.key === "Enter" && engage());
  onClick("explore", () => {
    engage();
    canvas.focus({ preventScroll: true });
  });

  onClick("done", release);
  element("stage").addEventListener("pointerleave", withMouse(release));
  document.addEventListener("keydown", (event) => event.key === "Escape" && release());
  window.addEventListener("blur", release);
  new IntersectionObserver(([{ isIntersecting }]) => isIntersecting || release()).observe(canvas);

  element("full-screen").hidden = !document.fullscreenEnabled;
  onClick("full-screen", () => (document.fullscreenElement ? document.exitFullscreen() : document.body.requestFullscreen()));
  document.addEventListener("fullscreenchange", () => (document.fullscreenElement ? engage() : release()));
  release();
}
