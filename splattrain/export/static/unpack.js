// Reads what packing.py writes, and lays it out for the vertex shader.

const TEXEL_BYTES = 16;

// A Gaussian's place in the texture, in bytes. Each entry is a plane, in the order in which they are packed.
const POSITION_BYTES = range(0, 12);
const QUATERNION_BYTES = range(12, 4);
const LOG_SCALE_BYTES = range(16, 6);
const OPACITY_BYTE = 22;
const BASE_COLOUR_BYTES = range(24, 6);
const FIRST_HARMONIC_BYTE = 32;

const GAUSSIANS_AT_ONCE = 1024; // so that their rows stay in the processor's cache

const texelsFor = (bands) => Math.ceil((FIRST_HARMONIC_BYTE + 3 * (bands - 1)) / TEXEL_BYTES);

function meansOf(rows, rowBytes) {
  const count = rows.length / rowBytes;
  const floats = new Float32Array(rows.buffer, rows.byteOffset, rows.length / 4);
  const means = new Float32Array(3 * count);
  for (let index = 0; index < count; index++) {
    for (let axis = 0; axis < 3; axis++) {
      means[3 * index + axis] = floats[(index * rowBytes) / 4 + axis];
    }
  }
  return means;
}

function unpack(buffer) {
  const headerLength = new DataView(buffer).getUint32(0, true);
  const description = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, headerLength)));
  const planes = new Uint8Array(buffer, 4 + headerLength);
  const { count, bands } = description;
  const harmonicBytes = range(FIRST_HARMONIC_BYTE, 3 * (bands - 1));
  const places = [POSITION_BYTES, LOG_SCALE_BYTES, QUATERNION_BYTES, OPACITY_BYTE, BASE_COLOUR_BYTES, harmonicBytes].flat();
  const texelsEach = texelsFor(bands);
  const rowBytes = texelsEach * TEXEL_BYTES;

  const rows = new Uint8Array(count * rowBytes);
  for (let start = 0; start < count; start += GAUSSIANS_AT_ONCE) {
    const end = Math.min(count, start + GAUSSIANS_AT_ONCE);
    places.forEach((place, plane) => {
      for (let index = start; index < end; index++) {
        rows[index * rowBytes + place] = planes[plane * count + index];
      }
    });
  }
  return { ...description, texels: new Uint32Array(rows.buffer), texelsEach, means: meansOf(rows, rowBytes) };
}

/** The sign is in the lowest bit. */
const withSign = (code) => (code >>> 1) ^ -(code & 1);

/** Some bytes of a Gaussian's row, as a number. They must lie within one word. */
function codeOf({ texels, texelsEach }, index, firstByte, bytes) {
  const word = texels[(index * texelsEach * TEXEL_BYTES + firstByte) >>> 2];
  return (word >>> (8 * (firstByte % 4))) & (2 ** (8 * bytes) - 1);
}

const logScaleOf = (splat, index, axis) => splat.steps.logScale * withSign(codeOf(splat, index, LOG_SCALE_BYTES[2 * axis], 2));

function largestScaleOf(splat, index) {
  return Math.exp(Math.max(logScaleOf(splat, index, 0), logScaleOf(splat, index, 1), logScaleOf(splat, index, 2)));
}

function shapeOf(splat, index) {
  return {
    scales: range(0, 3).map((axis) => Math.exp(logScaleOf(splat, index, axis))),
    quaternion: QUATERNION_BYTES.map((byte) => withSign(codeOf(splat, index, byte, 1))),
    opacity: codeOf(splat, index, OPACITY_BYTE, 1) / 255,
  };
}
