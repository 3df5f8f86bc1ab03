// The photos' cameras: their outlines, looking through one, and the pictures that the server makes.

const OUTLINE_DEPTH = 0.02; // in the limits' depths
const NEAREST_OUTLINE = 20; // in outline depths from the eye
const MOST_OUTLINES = 1000;
const OUTLINE_COLOUR = "rgb(255 179 64 / 60%)";
const PICKING_PIXELS = 14;
const REST_MILLISECONDS = 300;

function outlineOf(camera, depth) {
  const corners = [[0, 0], [camera.width, 0], [camera.width, camera.height], [0, camera.height]].map(([u, v]) => {
    const ray = [(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, 1];
    return add(camera.position, combined(camera.rotation, scaled(ray, depth)));
  });
  return corners.flatMap((corner, index) => [[corner, corners[(index + 1) % 4]], [corner, camera.position]]);
}

function setUpCameras(view, overlay, ruler) {
  const list = element("camera");
  const picture = make("img", { id: "picture", alt: "", hidden: true });
  view.canvas.after(picture);
  let cameras = [];
  let chosen = null; // its index, and the very camera that the rig was given
  let kind = "render";
  let wanted = 0; // counts the changes that outdate a picture on its way
  let isFetching = false;

  function outlined(eye) {
    const depth = OUTLINE_DEPTH * view.rig.limits.depth;
    const stride = Math.ceil(cameras.length / MOST_OUTLINES);
    const isShown = (camera, index) => index % stride === 0 && inCameraAxes(eye, camera.position)[2] > NEAREST_OUTLINE * depth;
    return element("outlines").checked && !chosen && !view.isDimmed ? cameras.filter(isShown) : [];
  }

  function choose(index) {
    chosen = { index, camera: cameras[index] };
    view.tour.leave();
    view.rig.lookThrough(chosen.camera);
    checkPhoto(index);
  }

  async function checkPhoto(index) {
    setText("photo-note", "");
    const fault = await ask("photo-check", { index }).then((response) => response.text(), () => "");
    if (chosen?.index === index) setText("photo-note", fault);
  }

  function request() {
    if (chosen && kind !== "render") return ["picture", { index: chosen.index, kind }];
    return view.splat.isPartial && !view.isDimmed ? ["still", view.drawingCamera()] : null;
  }

  /** One at a time, so that a slow server is never asked for views that have been left. */
  async function fetchPicture() {
    const mine = wanted;
    if (isFetching || !view.isAtRest || !request() || picture.dataset.wanted === `${mine}`) return;
    isFetching = true;
    try {
      const blob = await (await ask(...request())).blob();
      if (mine === wanted) {
        URL.revokeObjectURL(picture.src);
        picture.src = URL.createObjectURL(blob);
        await picture.decode();
        picture.hidden = mine !== wanted && picture.hidden;
        picture.dataset.wanted = mine;
      }
    } catch (error) {
      picture.hidden = true;
      if (chosen) setText("photo-note", error.message);
      else tell(error.message, true);
    }
    isFetching = false;
    if (mine !== wanted) fetchPicture();
  }

  function update(keepPicture) {
    if (chosen?.camera !== view.rig.exactCamera) chosen = null;
    if (!chosen) setText("photo-note", "");
    wanted++;
    picture.hidden ||= !keepPicture || !request();
    list.value = chosen?.index ?? "";
    for (const button of element("pictures").children) {
      setPressed(button, button.value === (chosen ? kind : "render"));
    }
  }

  const kept = keptInTab("cameras", () => ({ index: chosen?.index, kind, hasOutlines: element("outlines").checked }));
  kind = kept?.kind ?? kind;
  element("outlines").checked = kept?.hasOutlines ?? true;
  onFirstFrame(view, () => kept?.index in cameras && choose(kept.index));

  let restTimer;
  let lastView = "";
  view.addEventListener("change", () => {
    if (cameras.length !== view.splat.cameras.length) {
      const options = view.splat.cameras.map(({ name }, index) => new Option(name, index));
      list.replaceChildren(make("option", { text: "Look through…", value: "", disabled: true }), ...options);
      element("cameras").hidden = false;
    }
    cameras = view.splat.cameras;
    const thisView = JSON.stringify(view.screenCamera());
    update(thisView === lastView); // a newer splat's picture replaces the old one without a flash
    lastView = thisView;
    clearTimeout(restTimer);
  });
  view.addEventListener("rest", () => {
    clearTimeout(restTimer);
    restTimer = setTimeout(fetchPicture, chosen ? 0 : REST_MILLISECONDS);
  });

  list.addEventListener("change", () => choose(Number(list.value)));
  onClick("next", () => choose(((chosen?.index ?? -1) + 1) % cameras.length));
  onClick("previous", () => choose(((chosen?.index ?? 0) + cameras.length - 1) % cameras.length));
  for (const button of element("pictures").children) {
    button.addEventListener("click", () => {
      kind = button.value;
      if (!chosen && kind !== "render") {
        choose(indexOfLeast(cameras.map(({ position }) => distanceBetween(position, view.rig.viewpoint.position))));
      }
      update(true);
      fetchPicture();
    });
  }

  onCanvasClick(view, (pixel) => {
    if (ruler.isOpen) return;
    const eye = view.screenCamera();
    const miss = ({ position }) => distanceBetween(toPixel(eye, inCameraAxes(eye, position)), pixel);
    const [nearest] = outlined(eye).sort((a, b) => miss(a) - miss(b));
    if (nearest && miss(nearest) < PICKING_PIXELS) choose(cameras.indexOf(nearest));
  });

  element("outlines").addEventListener("change", () => overlay.draw());
  overlay.add((eye) => {
    const depth = OUTLINE_DEPTH * view.rig.limits.depth;
    overlay.lines(eye, outlined(eye).flatMap((camera) => outlineOf(camera, depth)), OUTLINE_COLOUR);
  });
}
