// Draws the image and its overlay, and keeps the zoom and the pan.
//
// A layer is {box: [left, top, right, bottom], width, height} with a bitmap, or with labels and
// doubt. Each comes whole, at the size of the preview. Zoomed into a larger image, a detail at full
// resolution takes its place.

import { $, UNLABELLED, clamp } from "./common.js";

const PAINTED = 255;
const MOST_DOUBT = 15;
const MAX_ZOOM = 40;
const MAX_DETAIL_PIXELS = 12e6;
const SETTLE_MS = 120;

const pack = ([red, green, blue], alpha) =>
  (Math.round(alpha * 255) << 24) | (blue << 16) | (green << 8) | red;
const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

export const covers = (outer, inner) =>
  outer[0] <= inner[0] && outer[1] <= inner[1] && outer[2] >= inner[2] && outer[3] >= inner[3];

/** Sizes a canvas's pixels, and gives a cleared context that draws in CSS pixels. */
export function prepare(canvas, density = devicePixelRatio) {
  const width = Math.max(Math.round(canvas.clientWidth * density), 1);
  const height = Math.max(Math.round(canvas.clientHeight * density), 1);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.setTransform(density, 0, 0, density, 0, 0);
  context.clearRect(0, 0, width / density, height / density);
  return context;
}

/** Dispatches "move" for each frame of a zoom or a pan, and "settle" once it has ended. */
export class Viewer extends EventTarget {
  size = [1, 1];
  zoom = 1;
  origin = [0, 0];
  pictures = {};
  overlays = {};
  style = { colors: [], tinted: [], opacity: 0.4, outlines: true, doubt: false, accepted: false };
  #stage = $("#stage");
  #isFitted = true;
  #frame = 0;
  #settling = 0;
  #pixels = null;

  constructor() {
    super();
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.#moved())).observe(this.#stage);
  }

  get extent() {
    return [this.#stage.clientWidth, this.#stage.clientHeight];
  }

  get #fittingZoom() {
    return Math.min(...this.extent.map((side, axis) => Math.max(side - 28, 1) / this.size[axis]));
  }

  /** The part of the image that is in view, with a margin in CSS pixels. */
  visible(margin = 0) {
    const start = this.toImage([-margin, -margin]).map(Math.floor);
    const end = this.toImage(this.extent.map((side) => side + margin)).map(Math.ceil);
    return [...start, ...end].map((value, at) => clamp(value, 0, this.size[at % 2]));
  }

  /** The box to fetch at full resolution, or null if the preview is as sharp as the screen. */
  detailBox([previewWidth]) {
    const box = this.visible(100);
    const area = (box[2] - box[0]) * (box[3] - box[1]);
    const isCoarse = previewWidth < this.size[0] * Math.min(this.zoom * devicePixelRatio, 1);
    return isCoarse && !this.#isFitted && area > 0 && area <= MAX_DETAIL_PIXELS ? box : null;
  }

  toImage(point) {
    return point.map((value, axis) => (value - this.origin[axis]) / this.zoom);
  }

  toScreen(point) {
    return point.map((value, axis) => value * this.zoom + this.origin[axis]);
  }

  contains(point) {
    return point.every((value, axis) => value >= 0 && value < this.size[axis]);
  }

  fit() {
    this.zoom = this.#fittingZoom;
    this.centre(this.size.map((side) => side / 2));
    this.#isFitted = true;
  }

  centre(point) {
    this.origin = this.extent.map((side, axis) => side / 2 - point[axis] * this.zoom);
    this.panBy([0, 0]);
  }

  /** Some of the image always stays in view. */
  panBy(shift) {
    this.origin = this.extent.map((side, axis) =>
      clamp(this.origin[axis] + shift[axis], 80 - this.size[axis] * this.zoom, side - 80),
    );
    this.#isFitted = false;
    this.#moved();
  }

  zoomBy(factor, anchor = this.extent.map((side) => side / 2)) {
    const fixed = this.toImage(anchor);
    const fitting = this.#fittingZoom;
    this.zoom = clamp(this.zoom * factor, fitting / 2, Math.max(MAX_ZOOM, fitting));
    this.origin = anchor.map((value, axis) => value - fixed[axis] * this.zoom);
    this.panBy([0, 0]);
  }

  /** The class at a point of the image, and whether it was painted. */
  at(point) {
    const layer = this.#overlay;
    if (!layer || !this.contains(point)) return { label: UNLABELLED };
    const [column, row] = point.map((value, axis) => this.#indexIn(layer, value, axis));
    const at = row * layer.width + column;
    return { label: layer.labels[at] ?? UNLABELLED, isPainted: layer.doubt[at] === PAINTED };
  }

  drawPicture() {
    const context = prepare($("#picture"));
    for (const { bitmap, box } of [this.pictures.whole, this.pictures.detail].filter(Boolean)) {
      const [width, height] = [0, 1].map((axis) => (box[axis + 2] - box[axis]) * this.zoom);
      context.imageSmoothingEnabled = width < 4 * bitmap.width;
      context.imageSmoothingQuality = this.#settling ? "low" : "medium";
      context.drawImage(bitmap, ...this.toScreen(box.slice(0, 2)), width, height);
    }
  }

  /** Pixel by pixel at the screen's resolution, so that outlines stay thin at any zoom. */
  drawOverlay() {
    const density = this.#settling ? 1 : devicePixelRatio;
    const context = prepare($("#overlay"), density);
    const layer = this.#overlay;
    if (!layer) return;
    const { width, height } = context.canvas;
    if (this.#pixels?.width !== width || this.#pixels.height !== height) {
      this.#pixels = new ImageData(width, height);
    }
    const pixels = new Int32Array(this.#pixels.data.buffer).fill(0);
    const [columns, rows] = [width, height].map((count, axis) =>
      Int32Array.from({ length: count }, (_, at) =>
        this.#indexIn(layer, ((at + 0.5) / density - this.origin[axis]) / this.zoom, axis),
      ),
    );
    shade(pixels, columns, rows, layer, this.style, Math.round(density));
    context.putImageData(this.#pixels, 0, 0);
  }

  get #overlay() {
    const { whole, detail } = this.overlays;
    return detail && covers(detail.box, this.visible()) ? detail : whole;
  }

  /** A layer's column or row under a coordinate of the image, or -1. */
  #indexIn({ box, width, height }, value, axis) {
    const share = (value - box[axis]) / (box[axis + 2] - box[axis]);
    return share >= 0 && share < 1 ? Math.floor(share * (axis ? height : width)) : -1;
  }

  #moved() {
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      this.#settling = 0;
      this.#draw("settle");
    }, SETTLE_MS);
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw("move");
    });
  }

  #draw(event) {
    this.drawPicture();
    this.drawOverlay();
    this.dispatchEvent(new Event(event));
  }
}

function shade(pixels, columns, rows, { labels, doubt, width }, style, thickness) {
  const { outlines, opacity, accepted, doubt: showsDoubt } = style;
  const table = (alpha) =>
    Int32Array.from({ length: 256 }, (_, label) =>
      style.colors[label] ? pack(channels(style.colors[label]), alpha(label)) : 0,
    );
  const predicted = table((label) => (opacity * style.tinted[label]) / (showsDoubt ? 2 : 1));
  const painted = table((label) => (accepted ? opacity * style.tinted[label] : 0.9));
  const outline = table(() => 1);
  const shadow = pack([0, 0, 0], 0.55);
  // Stripes, which cannot be taken for a class's colour.
  const stripes = Int32Array.from({ length: 2 * (MOST_DOUBT + 1) }, (_, at) =>
    pack(at % 2 ? [255, 255, 255] : [0, 0, 0], (at >> 1) / (at % 2 ? 22 : 40)),
  );
  const [above, below] = [-thickness, thickness].map((step) => neighbours(rows, step));
  const [left, right] = [-thickness, thickness].map((step) => neighbours(columns, step));
  for (let y = 0; y < rows.length; y++) {
    if (rows[y] < 0) continue;
    const [row, up, down] = [rows[y] * width, above[y] * width, below[y] * width];
    for (let x = 0, to = y * columns.length; x < columns.length; x++, to++) {
      const column = columns[x];
      if (column < 0) continue;
      const label = labels[row + column];
      const level = doubt[row + column];
      const beside = labels[row + right[x]];
      const other = beside === label ? labels[down + column] : beside;
      const around =
        doubt[row + left[x]] | doubt[row + right[x]] | doubt[up + column] | doubt[down + column];
      if (!accepted && (level === PAINTED || around === PAINTED)) {
        pixels[to] = level === PAINTED ? painted[label] : shadow; // it shows on its own class's tint
      } else if (outlines && other !== label) {
        // One colour all round an object: the later class's, since the first is often the ground.
        const isGap = label === UNLABELLED || other === UNLABELLED;
        pixels[to] = outline[isGap ? Math.min(label, other) : Math.max(label, other)];
      } else if (level === PAINTED) {
        pixels[to] = painted[label];
      } else if (showsDoubt && level > 5) {
        pixels[to] = stripes[2 * level + (((x + y) / (3 * thickness)) & 1)];
      } else {
        pixels[to] = predicted[label];
      }
    }
  }
}

/** The index so many places on, or an index's own at the rim of the image. */
function neighbours(indices, step) {
  return indices.map((own, at) => (indices[at + step] >= 0 ? indices[at + step] : own));
}
