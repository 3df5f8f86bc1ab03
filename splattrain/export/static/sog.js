// Fetches a chunk that sog.py has written, and turns its Gaussians into the rows that unpack.js describes.

const CHUNK_STEPS = { logScale: 1 / 512, baseColour: 1 / 1024, harmonic: 1 / 32 };
const FIRST_QUATERNION_MODE = 252;
const PIXEL_BYTES = 4;

/** Reads pictures through WebGL. A 2D canvas would multiply their colours by alpha, which is data too. */
class PictureReader {
  #gl = null;

  #context() {
    if (!this.#gl || this.#gl.isContextLost()) {
      const gl = document.createElement("canvas").getContext("webgl2");
      const texture = gl.createTexture();
      gl.bindTexture(gl.TEXTURE_2D, texture);
      gl.bindFramebuffer(gl.FRAMEBUFFER, gl.createFramebuffer());
      gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
      this.#gl = gl;
    }
    return this.#gl;
  }

  async fetch(name, cache) {
    const decode = (blob) => createImageBitmap(blob, { premultiplyAlpha: "none", colorSpaceConversion: "none" });
    const bitmap = await fetchFile(name, decode, cache);
    const gl = this.#context();
    const pixels = new Uint8Array(PIXEL_BYTES * bitmap.width * bitmap.height);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, bitmap);
    gl.readPixels(0, 0, bitmap.width, bitmap.height, gl.RGBA, gl.UNSIGNED_BYTE, pixels);
    bitmap.close();
    if (gl.isContextLost()) throw new Error("The browser has taken back its graphics memory.");
    return pixels;
  }
}

/** `decode` takes the file as a blob. An error says what went wrong, and what to do. */
async function fetchFile(name, decode, cache) {
  const ifItsYours = "If this is your site, upload its whole folder again.";
  let response, blob;
  try {
    response = await fetch(name, { cache });
    blob = await response.blob();
  } catch {
    throw new Error("The server did not answer. Check your connection, and try again.");
  }
  if (response.status === 404) throw new Error(`${name} is missing. Reload the page, which may have changed. ${ifItsYours}`);
  if (!response.ok) throw new Error(`The server answered ${response.status} for ${name}.`);
  try {
    return await decode(blob);
  } catch {
    throw new Error(`${name} is damaged. ${ifItsYours}`);
  }
}

/** The opposite of `withSign`, for a number of steps that is held to ±`limit`. */
function toCode(steps, limit) {
  const whole = clamp(Math.round(steps), -limit, limit);
  return (whole << 1) ^ (whole >> 31);
}

const toByteCode = (steps) => toCode(steps, 127);
const toShortCode = (steps) => toCode(steps, 32767);

/** Writes a pixel's colour as green, and how red and blue differ from that. `levels` are in steps. */
function writeFromGreen(codes, place, levels, pixels, pixel, code) {
  const green = Math.round(levels[pixels[pixel + 1]]);
  codes[place] = code(green);
  codes[place + 1] = code(levels[pixels[pixel]] - green);
  codes[place + 2] = code(levels[pixels[pixel + 2]] - green);
}

const inSteps = ({ codebook }, step) => Float64Array.from(codebook, (level) => level / step);

/** The entries one after another, each as it is in a row. */
function paletteOf(part, pixels) {
  const levels = inSteps(part, CHUNK_STEPS.harmonic);
  const count = pixels.length / PIXEL_BYTES;
  const codes = new Uint8Array(3 * count);
  for (let index = 0; index < count; index++) {
    writeFromGreen(codes, 3 * index, levels, pixels, PIXEL_BYTES * index, toByteCode);
  }
  return codes;
}

/** It stays as pictures, which take less than half the memory of rows. */
class Chunk {
  count;
  #meta;
  #pictures;
  #palette = null;

  /** `cache` is as for `fetch`. */
  static async fetch(name, reader, cache) {
    const meta = await fetchFile(name, async (blob) => JSON.parse(await blob.text()), cache);
    const folder = name.slice(0, name.lastIndexOf("/") + 1);
    const files = [meta.means, meta.quats, meta.scales, meta.sh0, meta.shN].flatMap((part) => part?.files ?? []);
    return new Chunk(meta, await Promise.all(files.map((file) => reader.fetch(folder + file, cache))));
  }

  constructor(meta, [lowMeans, highMeans, quaternions, scales, colours, centroids, labels]) {
    this.count = meta.count;
    this.#meta = meta;
    this.#pictures = { lowMeans, highMeans, quaternions, scales, colours, labels };
    if (meta.shN) this.#palette = paletteOf(meta.shN, centroids);
  }

  /** Writes its Gaussians from `first` on, until `rows` is full. */
  writeRows(first, rows, rowBytes) {
    const view = (Type) => new Type(rows.buffer, rows.byteOffset, rows.length / Type.BYTES_PER_ELEMENT);
    this.#writeMeans(first, view(Float32Array), rowBytes / 4);
    this.#writeQuaternions(first, rows, rowBytes);
    this.#writeLooks(first, view(Uint16Array), rowBytes / 2);
    if (this.#palette) this.#writeHarmonics(first, rows, rowBytes);
  }

  #writeMeans(first, floats, stride) {
    const { lowMeans, highMeans } = this.#pictures;
    const { mins, maxs } = this.#meta.means;
    for (let row = 0, pixel = PIXEL_BYTES * first; row < floats.length; row += stride, pixel += PIXEL_BYTES) {
      for (let axis = 0; axis < 3; axis++) {
        const logarithm = mix(mins[axis], maxs[axis], (256 * highMeans[pixel + axis] + lowMeans[pixel + axis]) / 65535);
        floats[row + axis] = Math.sign(logarithm) * Math.expm1(Math.abs(logarithm));
      }
    }
  }

  /** In a row, the largest component is 127. */
  #writeQuaternions(first, rows, stride) {
    const { quaternions } = this.#pictures;
    const component = (place) => (quaternions[place] / 127.5 - 1) * Math.SQRT1_2;
    for (let row = 0, pixel = PIXEL_BYTES * first; row < rows.length; row += stride, pixel += PIXEL_BYTES) {
      const largestAxis = quaternions[pixel + 3] - FIRST_QUATERNION_MODE;
      const largest = Math.sqrt(1 - component(pixel) ** 2 - component(pixel + 1) ** 2 - component(pixel + 2) ** 2);
      for (let axis = 0, other = pixel; axis < 4; axis++) {
        const share = axis === largestAxis ? 1 : component(other++) / largest;
        rows[row + QUATERNION_BYTES[axis]] = toByteCode(127 * share);
      }
    }
  }

  #writeLooks(first, shorts, stride) {
    const { scales, colours } = this.#pictures;
    const scaleCodes = inSteps(this.#meta.scales, CHUNK_STEPS.logScale).map(toShortCode);
    const colourLevels = inSteps(this.#meta.sh0, CHUNK_STEPS.baseColour);
    for (let row = 0, pixel = PIXEL_BYTES * first; row < shorts.length; row += stride, pixel += PIXEL_BYTES) {
      for (let axis = 0; axis < 3; axis++) {
        shorts[row + LOG_SCALE_BYTES[0] / 2 + axis] = scaleCodes[scales[pixel + axis]];
      }
      shorts[row + OPACITY_BYTE / 2] = colours[pixel + 3];
      writeFromGreen(shorts, row + BASE_COLOUR_BYTES[0] / 2, colourLevels, colours, pixel, toShortCode);
    }
  }

  #writeHarmonics(first, rows, stride) {
    const { labels } = this.#pictures;
    const palette = this.#palette;
    const entryBytes = 3 * ((this.#meta.shN.bands + 1) ** 2 - 1);
    for (let row = 0, pixel = PIXEL_BYTES * first; row < rows.length; row += stride, pixel += PIXEL_BYTES) {
      const entry = entryBytes * (labels[pixel] + 256 * labels[pixel + 1]);
      for (let byte = 0; byte < entryBytes; byte++) {
        rows[row + FIRST_HARMONIC_BYTE + byte] = palette[entry + byte];
      }
    }
  }
}
