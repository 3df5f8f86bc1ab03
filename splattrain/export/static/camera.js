// A camera is as in camera.py: its rotation's rows point right, down and forward.
// A viewpoint is as in presentation.py: a position, a target, and the tangents `across` and `upward` of its frame.

const LEAST_HEIGHT_FILLED = 0.6; // of a tall picture. A wide frame loses its sides to fill that much,
const LEAST_WIDTH_SHOWN = 0.5; // but keeps this share of its width
const WIDEST_TANGENT = Math.tan(radians(55)); // of half a picture's longer side

const inCameraAxes = (camera, point) => coordinatesAlong(camera.rotation, subtract(point, camera.position));
const toPixel = (camera, [x, y, z]) => [(x / z) * camera.fx + camera.cx, (y / z) * camera.fy + camera.cy];

/** The camera for a picture of another size, which shows all that the camera's own does. */
function fitted(camera, width, height) {
  const zoom = Math.min(width / camera.width, height / camera.height);
  return {
    ...camera,
    width,
    height,
    fx: camera.fx * zoom,
    fy: camera.fy * zoom,
    cx: width / 2 + (camera.cx - camera.width / 2) * zoom,
    cy: height / 2 + (camera.cy - camera.height / 2) * zoom,
  };
}

/** The lens with which a viewpoint's frame fills a picture. navigation/limits.py does the same for an orbit. */
function fillingLens({ across, upward }, width, height) {
  const focalForWidth = width / 2 / across;
  const focalForHeight = height / 2 / upward;
  const focal = Math.max(
    Math.min(focalForWidth, focalForHeight),
    Math.min(LEAST_HEIGHT_FILLED * focalForHeight, focalForWidth / LEAST_WIDTH_SHOWN),
    Math.max(width, height) / 2 / WIDEST_TANGENT,
  );
  return { width, height, fx: focal, fy: focal, cx: width / 2, cy: height / 2 };
}

function viewpointOf(camera, distance) {
  return {
    position: camera.position,
    target: add(camera.position, scaled(camera.rotation[2], distance)),
    across: camera.width / camera.fx / 2,
    upward: camera.height / camera.fy / 2,
  };
}
