// Draws sorted Gaussians with WebGL 2.

const TEXTURE_WIDTH = 4096;
const QUAD_CORNERS = [0, 1, 2, 2, 1, 3];
const GAUSSIANS_UNIT = 0;
const ORDER_UNIT = 1;
const TOO_LARGE = "The scene is too large for this device. Open it on a computer, or ask for a smaller copy.";

class Painter {
  #gl;
  #program;
  #canBlendFloats;
  #target;
  #targetSize = "";
  #textures = [];
  #splat = null;
  #count = 0; // of those in the order

  constructor(canvas) {
    const gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false });
    if (!gl) {
      throw new Error("This browser has no WebGL 2, which the scene needs. Turn on hardware acceleration, or try another.");
    }
    this.#gl = gl;
    // With 8 bits, the rounding of hundreds of faint layers adds up.
    this.#canBlendFloats = gl.getExtension("EXT_color_buffer_float") ?? gl.getExtension("EXT_color_buffer_half_float");
    this.#program = this.#link();
    gl.useProgram(this.#program);
    gl.uniform1i(this.#uniform("gaussians"), GAUSSIANS_UNIT);
    gl.uniform1i(this.#uniform("order"), ORDER_UNIT);

    const corners = range(0, QUADS_PER_INSTANCE).flatMap((quad) => QUAD_CORNERS.map((corner) => 4 * quad + corner));
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, new Uint16Array(corners), gl.STATIC_DRAW);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    this.#target = { framebuffer: gl.createFramebuffer(), colour: gl.createRenderbuffer() };
  }

  #link() {
    const gl = this.#gl;
    const program = gl.createProgram();
    const sources = [[gl.VERTEX_SHADER, SPLAT_VERTEX_SHADER], [gl.FRAGMENT_SHADER, SPLAT_FRAGMENT_SHADER]];
    for (const [kind, source] of sources) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      const logs = gl.getAttachedShaders(program).map((shader) => gl.getShaderInfoLog(shader));
      throw new Error(`This browser cannot draw the scene. ${gl.getProgramInfoLog(program)} ${logs.join(" ")}`);
    }
    return program;
  }

  #uniform(name) {
    return this.#gl.getUniformLocation(this.#program, name);
  }

  /** Makes a texture that holds so many texels, row after row. */
  #allocate(unit, format, texels) {
    const gl = this.#gl;
    const longestSide = gl.getParameter(gl.MAX_TEXTURE_SIZE);
    const width = texels > TEXTURE_WIDTH * longestSide ? longestSide : Math.min(TEXTURE_WIDTH, longestSide);
    gl.deleteTexture(this.#textures[unit]?.texture ?? null);
    this.#textures[unit] = { texture: gl.createTexture(), width };
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, this.#textures[unit].texture);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    gl.texStorage2D(gl.TEXTURE_2D, 1, format, width, Math.ceil(texels / width));
    if ([gl.OUT_OF_MEMORY, gl.INVALID_VALUE].includes(gl.getError())) {
      throw new Error(TOO_LARGE);
    }
  }

  /** Copies the texels up to `end`, from the start of the texture's row that has `start`. */
  #fill(unit, format, channels, words, start, end) {
    const gl = this.#gl;
    const { width } = this.#textures[unit];
    const firstRow = Math.floor(start / width);
    const lastRow = Math.floor(end / width);
    const copy = (row, columns, rows) =>
      gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, row, columns, rows, format, gl.UNSIGNED_INT, words.subarray(row * width * channels));
    gl.activeTexture(gl.TEXTURE0 + unit);
    if (lastRow > firstRow) copy(firstRow, width, lastRow - firstRow);
    if (end % width) copy(lastRow, end % width, 1);
  }

  #fillRows({ texels, texelsEach }, { start, end }) {
    this.#fill(GAUSSIANS_UNIT, this.#gl.RGBA_INTEGER, 4, texels, start * texelsEach, end * texelsEach);
  }

  #load(splat) {
    const gl = this.#gl;
    const texels = splat.texels.byteLength / TEXEL_BYTES;
    this.#allocate(GAUSSIANS_UNIT, gl.RGBA32UI, texels);
    this.#allocate(ORDER_UNIT, gl.R32UI, texels / splat.texelsEach);
    this.#fillRows(splat, { start: 0, end: splat.count });
    for (const name of ["texelsEach", "bands", "antialiased"]) {
      gl.uniform1i(this.#uniform(name), splat[name]);
    }
    for (const [name, step] of Object.entries(splat.steps)) {
      gl.uniform1f(this.#uniform(`${name}Step`), step);
    }
  }

  /** A splat that shares its `texels` with the last one has `changedRows`, which are spans. */
  show(splat, order) {
    if (splat.texels !== this.#splat?.texels) {
      this.#load(splat);
    } else if (splat !== this.#splat) {
      splat.changedRows.forEach((span) => this.#fillRows(splat, span));
    }
    this.#splat = splat;
    this.#count = order.length;
    this.#gl.uniform1i(this.#uniform("count"), order.length);
    this.#fill(ORDER_UNIT, this.#gl.RED_INTEGER, 1, order, 0, order.length);
  }

  #bindTarget(width, height) {
    const gl = this.#gl;
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#target.framebuffer);
    if (this.#targetSize !== `${width}x${height}`) {
      this.#targetSize = `${width}x${height}`;
      Object.assign(gl.canvas, { width, height });
      gl.bindRenderbuffer(gl.RENDERBUFFER, this.#target.colour);
      gl.renderbufferStorage(gl.RENDERBUFFER, this.#canBlendFloats ? gl.RGBA16F : gl.RGBA8, width, height);
      gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, this.#target.colour);
      gl.viewport(0, 0, width, height);
    }
  }

  #keepBright(box) {
    const gl = this.#gl;
    gl.uniform1i(this.#uniform("hasBox"), box !== null);
    if (!box) return;
    gl.uniformMatrix3fv(this.#uniform("toBox"), true, box.axes.flat());
    gl.uniform3fv(this.#uniform("boxLow"), box.low);
    gl.uniform3fv(this.#uniform("boxHigh"), box.high);
  }

  /** What lies outside `box` is dimmed, unless that is null. */
  draw(camera, background, box) {
    const gl = this.#gl;
    const { width, height } = camera;
    if (!this.#splat) return;
    this.#bindTarget(width, height);
    gl.uniformMatrix3fv(this.#uniform("toCamera"), true, camera.rotation.flat());
    gl.uniform3fv(this.#uniform("eye"), camera.position);
    gl.uniform2f(this.#uniform("size"), width, height);
    gl.uniform2f(this.#uniform("focal"), camera.fx, camera.fy);
    gl.uniform2f(this.#uniform("centre"), camera.cx, camera.cy);
    gl.uniform1f(this.#uniform("near"), camera.near);
    this.#keepBright(box);
    gl.clearColor(...background, 1);
    gl.clear(gl.COLOR_BUFFER_BIT);
    const instances = Math.ceil(this.#count / QUADS_PER_INSTANCE);
    gl.drawElementsInstanced(gl.TRIANGLES, QUADS_PER_INSTANCE * QUAD_CORNERS.length, gl.UNSIGNED_SHORT, 0, instances);
    gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, null);
    gl.blitFramebuffer(0, 0, width, height, 0, 0, width, height, gl.COLOR_BUFFER_BIT, gl.NEAREST);
  }
}
