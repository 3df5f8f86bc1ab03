// A table with room for a budget of Gaussians, in which runs come and go. A span is its `start` and its `end`.

class Pool {
  #texelsEach;
  #texels;
  #means;
  #free; // spans, in order
  #written = []; // spans, since the last snapshot

  constructor(capacity, bands) {
    this.#texelsEach = texelsFor(bands);
    try {
      this.#texels = new Uint32Array((capacity * this.#texelsEach * TEXEL_BYTES) / 4);
      this.#means = new Float32Array(3 * capacity);
    } catch {
      throw new Error(TOO_LARGE);
    }
    this.#free = [{ start: 0, end: capacity }];
  }

  /** Gives the spans that the run now has. There must be room for it. */
  add(chunk, { offset, count }) {
    const spans = [];
    for (let done = 0; done < count; ) {
      const free = this.#free[0];
      const span = { start: free.start, end: Math.min(free.end, free.start + count - done) };
      this.#write(chunk, offset + done, span);
      free.start = span.end;
      if (free.start === free.end) this.#free.shift();
      done += span.end - span.start;
      spans.push(span);
    }
    this.#written.push(...spans);
    return spans;
  }

  #write(chunk, first, { start, end }) {
    const rowBytes = this.#texelsEach * TEXEL_BYTES;
    const rows = new Uint8Array(this.#texels.buffer, start * rowBytes, (end - start) * rowBytes);
    chunk.writeRows(first, rows, rowBytes);
    this.#means.set(meansOf(rows, rowBytes), 3 * start);
  }

  remove(spans) {
    for (const { start, end } of spans) {
      this.#means.fill(NaN, 3 * start, 3 * end);
    }
    const free = [];
    for (const { start, end } of [...this.#free, ...spans].sort((a, b) => a.start - b.start)) {
      if (free.at(-1)?.end === start) free.at(-1).end = end;
      else free.push({ start, end });
    }
    this.#free = free;
  }

  /** The fields of a splat, as from `unpack`. A row whose mean is NaN is empty. `texels` is the pool's own. */
  snapshot() {
    const capacity = this.#means.length / 3;
    const count = this.#free.at(-1)?.end === capacity ? this.#free.at(-1).start : capacity;
    const means = this.#means.slice(0, 3 * count);
    return { count, texels: this.#texels, texelsEach: this.#texelsEach, means, changedRows: this.#written.splice(0) };
  }
}
