// Mouse, touch and keys, turned into the rig's moves. Each fires "gesture" on the view.

const TURN_PER_SIDE = Math.PI; // for a drag along the canvas's shorter side
const ZOOM_PER_WHEEL_PIXEL = 0.0015;
const PIXELS_PER_WHEEL_LINE = 30;
const PRIMARY_BUTTON = 1;
const CLICK_PIXELS = 5; // a press that moves farther is a drag
const RESET_MILLISECONDS = 600;
const KEY_STEP = 0.05; // in distances to the target, or in radians
const KEY_ZOOM = 1.1;
const STEPS = { KeyA: [-1, 0, 0], KeyD: [1, 0, 0], KeyE: [0, -1, 0], KeyQ: [0, 1, 0], KeyS: [0, 0, -1], KeyW: [0, 0, 1] };
const TURNS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOMS = { "+": 1 / KEY_ZOOM, "=": 1 / KEY_ZOOM, "-": KEY_ZOOM };

function listenForGestures(view) {
  const { canvas } = view;
  const pointers = new Map();
  const isListening = () => view.rig !== null && view.isEngaged;

  function gesture(move) {
    view.dispatchEvent(new Event("gesture"));
    move(view.rig);
  }

  function reset(rig) {
    rig.travelTo(rig.opening, RESET_MILLISECONDS);
  }

  function drag(event) {
    const before = pointers.get(event.pointerId);
    if (!before || !isListening()) return;
    const now = { x: event.clientX, y: event.clientY };
    const dx = now.x - before.x;
    const dy = now.y - before.y;
    if (!dx && !dy) return;
    const other = [...pointers.values()].find((pointer) => pointer !== before);
    pointers.set(event.pointerId, now);
    const { fx, fy } = view.screenCamera();
    if (other) {
      const spread = (pointer) => Math.hypot(pointer.x - other.x, pointer.y - other.y) || 1;
      gesture((rig) => rig.slide(-dx / fx / 2, -dy / fy / 2));
      gesture((rig) => rig.zoom(spread(before) / spread(now)));
    } else if (event.buttons !== PRIMARY_BUTTON || event.shiftKey) {
      gesture((rig) => rig.slide(-dx / fx, -dy / fy));
    } else {
      const isInside = view.rig.limits.kind === "inside";
      const perPixel = isInside ? 1 / fx : TURN_PER_SIDE / Math.min(canvas.clientWidth, canvas.clientHeight);
      gesture((rig) => rig.turn(dx * perPixel, dy * perPixel));
    }
  }

  function scroll(event) {
    if (!isListening()) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_WHEEL_LINE);
    gesture((rig) => rig.zoom(Math.exp(clamp(pixels * ZOOM_PER_WHEEL_PIXEL, -2, 2))));
  }

  function moveOfKey({ code, key }) {
    if (code in STEPS) return (rig) => rig.step(scaled(STEPS[code], KEY_STEP));
    if (key in TURNS) return (rig) => rig.turn(...scaled(TURNS[key], KEY_STEP));
    if (key in ZOOMS) return (rig) => rig.zoom(ZOOMS[key]);
    return key.toLowerCase() === "r" ? reset : null;
  }

  function press(event) {
    const isForAnother = event.defaultPrevented || event.target.matches("input, select");
    if (!isListening() || isForAnother || event.ctrlKey || event.metaKey || event.altKey) return;
    const move = moveOfKey(event);
    if (!move) return;
    event.preventDefault();
    gesture(move);
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (!isListening()) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
  });
  canvas.addEventListener("pointermove", drag);
  canvas.addEventListener("pointerup", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", scroll, { passive: false });
  document.addEventListener("keydown", press);
  onClick("reset", () => view.rig && gesture(reset));
}

/** `listener` is called with the pixel of each click or tap that was no drag. */
function onCanvasClick(view, listener) {
  let pressed = null;
  view.canvas.addEventListener("pointerdown", (event) => (pressed = event));
  view.canvas.addEventListener("pointermove", (event) => {
    if (pressed && Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) > CLICK_PIXELS) pressed = null;
  });
  view.canvas.addEventListener("click", (event) => view.rig && pressed && listener([event.offsetX, event.offsetY]));
}
