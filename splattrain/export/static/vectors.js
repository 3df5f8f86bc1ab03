// Vectors are arrays of three numbers. A camera is as in camera.py: its rotation's rows point right, down and forward.

const add = (a, b) => a.map((value, axis) => value + b[axis]);
const subtract = (a, b) => a.map((value, axis) => value - b[axis]);
const scaled = (a, factor) => a.map((value) => value * factor);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const normalized = (a) => scaled(a, 1 / Math.hypot(...a));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The vector that has these coordinates along the rows. */
const combined = (rows, [x, y, z]) => add(add(scaled(rows[0], x), scaled(rows[1], y)), scaled(rows[2], z));

const inCameraAxes = (camera, point) => camera.rotation.map((row) => dot(row, subtract(point, camera.position)));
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

const element = (id) => document.getElementById(id);
