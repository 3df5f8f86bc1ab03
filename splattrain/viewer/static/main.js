// The viewer: it asks the server for its state a few times a second, and for the splat when that has changed.

const POLL_MILLISECONDS = 300;

function showSummary(state) {
  const count = state.count ? `${counted(state.count)} gaussians` : "";
  setText("state", state.editing?.busy || state.run?.state || "Ready");
  setText("count", count);
  setText("title", state.work.presentation.title ?? state.name);
  document.title = [state.name, count].filter(Boolean).join(" · ");
  const warnings = element("warnings");
  if (warnings.textContent !== state.warnings.join("")) {
    warnings.replaceChildren(...state.warnings.map((text) => make("li", { textContent: text })));
  }
}

function showDisconnected(last) {
  const hasEnded = last?.run && !last.run.isLive;
  setText("state", hasEnded ? `${last.run.state}. Disconnected` : "Disconnected");
  setText("tilt", "");
  if (last?.run) showRun({ run: { ...last.run, isLive: false, timeLeft: "", advice: last.run.adviceOnceGone } });
  element("editing").disabled = true;
  element("saving-fields").disabled = true;
}

/** The camera, and whether it moves freely, stay through a reload. */
function setUpMoving(view) {
  const freely = element("move-freely");
  const hasMoved = () => view.rig && view.rig.viewpoint !== view.rig.opening;
  const kept = keptInTab("moving", () => ({ isFree: freely.checked, viewpoint: hasMoved() ? view.rig.viewpoint : null }));
  freely.addEventListener("change", () => view.moveFreely(freely.checked));
  freely.checked = kept?.isFree ?? false;
  view.moveFreely(freely.checked);
  if (kept?.viewpoint) onFirstFrame(view, () => view.rig.jumpTo(kept.viewpoint));
}

start(async (view) => {
  const overlay = new Overlay(view);
  const work = new Work();
  const cropBox = new CropBox(view, overlay);
  const ruler = new Ruler(view, overlay);
  setUpMoving(view);
  setUpCameras(view, overlay, ruler);
  setUpScaling(view, ruler);
  setUpPresenting(view, work);
  setUpKeyframes(view, work, cropBox);
  setUpRun();
  const showEditing = setUpEditing(view, work, cropBox);
  let state;
  let download = null;

  async function fetchSplat() {
    try {
      view.show(unpack(await (await ask("splat")).arrayBuffer()));
    } catch (error) {
      tell(`Cannot load the splat: ${error.message}`, true);
    }
    download = null;
  }

  while (true) {
    const newState = await ask("state").then((response) => response.json()).catch(() => null);
    if (newState) {
      state = newState;
      work.receive(state.work);
      showSummary(state);
      showRun(state);
      showEditing(state);
      if (state.revision && state.revision !== view.splat?.revision && !document.hidden) download ??= fetchSplat();
    } else {
      showDisconnected(state);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
});
