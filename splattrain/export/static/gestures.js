// Mouse, touch and keys, turned into the rig's moves.

const TURN_PER_SIDE = Math.PI; // radians, for a drag along the canvas's shorter side
const ZOOM_PER_WHEEL_PIXEL = 0.0015;
const PIXELS_PER_WHEEL_LINE = 30;
const PRIMARY_BUTTON = 1;
const KEY_STEP = 0.04; // in distances to the pivot, or in radians
const WALKS = { KeyA: [-1, 0, 0], KeyD: [1, 0, 0], KeyE: [0, -1, 0], KeyQ: [0, 1, 0], KeyS: [0, 0, -1], KeyW: [0, 0, 1] };
const TURNS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function listenForGestures(view) {
  const { canvas } = view;
  const pointers = new Map();

  function slide(dx, dy) {
    const { fx, fy } = view.screenCamera();
    view.rig.slide([-dx / fx, -dy / fy, 0]);
  }

  function drag(event) {
    const before = pointers.get(event.pointerId);
    if (!before || !view.rig) return;
    const now = { x: event.clientX, y: event.clientY };
    const dx = now.x - before.x;
    const dy = now.y - before.y;
    if (!dx && !dy) return;
    const other = [...pointers.values()].find((pointer) => pointer !== before);
    pointers.set(event.pointerId, now);
    if (other) {
      const spread = (pointer) => Math.hypot(pointer.x - other.x, pointer.y - other.y) || 1;
      slide(dx / 2, dy / 2);
      view.rig.zoom(spread(before) / spread(now));
    } else if (event.buttons !== PRIMARY_BUTTON || event.shiftKey) {
      slide(dx, dy);
    } else {
      const perPixel = TURN_PER_SIDE / Math.min(canvas.clientWidth, canvas.clientHeight);
      view.rig.turn(dx * perPixel, -dy * perPixel);
    }
  }

  function scroll(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_WHEEL_LINE);
    view.rig?.zoom(Math.exp(pixels * ZOOM_PER_WHEEL_PIXEL));
  }

  function press(event) {
    if (!view.rig || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    if (event.code in WALKS) view.rig.slide(scaled(WALKS[event.code], KEY_STEP));
    if (event.code in TURNS) view.rig.turn(...scaled(TURNS[event.code], KEY_STEP));
    if (event.code === "KeyR") view.rig.reset();
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
  });
  canvas.addEventListener("pointermove", drag);
  canvas.addEventListener("pointerup", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", scroll, { passive: false });
  document.addEventListener("keydown", press);
  element("reset").addEventListener("click", () => view.rig?.reset());
}
