// The edit buttons. The server makes the edits, and the page gets the result as a new splat.

const ROLL_STEP = radians(1);

function setUpUp(view) {
  let asked = null; // the last up that was asked for, which holds until another splat arrives
  const currentUp = () => (asked?.splat === view.splat ? asked.direction : view.rig.limits.up);

  function setUp(direction) {
    asked = { splat: view.splat, direction };
    return command("up", { direction });
  }

  /** Rolls the picture clockwise. */
  function roll(angle) {
    const up = currentUp();
    const [right] = lookingAlong(view.screenCamera().rotation[2], up);
    return setUp(subtract(scaled(up, Math.cos(angle)), scaled(right, Math.sin(angle))));
  }

  onClick("flip", exclusive(() => setUp(scaled(currentUp(), -1))));
  onClick("roll-left", () => roll(-ROLL_STEP));
  onClick("roll-right", () => roll(ROLL_STEP));
  element("up-axis").addEventListener("change", ({ target }) => setUp(JSON.parse(target.value)));
  view.addEventListener("change", () => {
    const isUp = ({ value }) => value && dot(JSON.parse(value), view.rig.limits.up) > 1 - 1e-9;
    setValue(element("up-axis"), [...element("up-axis").options].find(isUp)?.value ?? "");
  });
}

function setUpUndoing() {
  const edit = (action) => command("edit", { action });
  onClick("undo", () => edit("undo"));
  onClick("redo", () => edit("redo"));
  document.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.target.matches("input")) return;
    const action = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    element(action).click();
  });
}

/** Gives the function that shows the server's state. */
function setUpEditing(view, work, cropBox) {
  const name = element("name");
  const ending = element("ending");
  const kept = keptInTab("saving", () => ending.length ? { name: name.value, ending: ending.value } : null);

  /** A crop box that is on screen is applied first. */
  async function save() {
    if (!name.reportValidity() || !(await cropBox.apply())) return;
    await work.sent;
    const given = name.value.trim();
    const hasEnding = [...ending.options].some(({ value }) => given.toLowerCase().endsWith(value));
    tell("Saving…");
    await command("save", { name: hasEnding ? given : given + ending.value });
  }

  for (const action of ["level", "clean", "no-sky", "object"]) {
    onClick(action, exclusive(() => command("edit", { action })));
  }
  onClick("box", exclusive(async () => (cropBox.box ? cropBox.close() : cropBox.open(await (await ask("box")).json()))));
  onClick("crop", exclusive(() => cropBox.apply()));
  onClick("save", exclusive(save));
  element("saving").addEventListener("submit", (event) => event.preventDefault());
  setUpUp(view);
  setUpUndoing();

  return ({ editing }) => {
    element("editing").disabled = !editing || !view.rig;
    element("saving-fields").disabled = !editing;
    element("editing").ariaBusy = Boolean(editing?.busy);
    setText("tilt", editing?.tilt ?? "");
    if (!editing) return;
    if (!ending.length) {
      ending.append(...editing.endings.map((each) => new Option(each, each, false, each === kept?.ending)));
      name.value = kept?.name ?? editing.name;
    }
    element("undo").disabled = !editing.canUndo;
    element("redo").disabled = !editing.canRedo;
  };
}
