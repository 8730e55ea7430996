// What the pointer does on the image, and the ink that shows it until an overlay does.

import { $, UNLABELLED, clamp } from "./common.js";
import { prepare } from "./viewer.js";

const SNAP_PIXELS = 9;
const MAX_POINTS = 5000;
const CURSORS = { brush: "none", eraser: "none", pan: "grab", why: "help" };

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/** Dispatches "hover", "why" with a pixel, and "classless" for a stroke before there is a class. */
export class Tools extends EventTarget {
  tool = "brush";
  label = 0;
  /** The brush's width, in the image's pixels. */
  size = 9;
  isPanHeld = false;
  /** Where the pointer is on the stage, if it is. */
  pointer = null;
  /** {point, votes}: the pixel that was explained, and who voted on it from this image. */
  explained = null;
  #canvas = $("#ink");
  #viewer;
  #editor;
  #stroke = null;
  #polygon = [];
  #isPanning = false;

  constructor(viewer, editor) {
    super();
    [this.#viewer, this.#editor] = [viewer, editor];
    const on = (type, handle) =>
      this.#canvas.addEventListener(type, (event) => {
        event.preventDefault();
        if (event.isPrimary === false) return;
        handle(event);
        this.draw();
      });
    on("pointerdown", (event) => this.#press(event));
    on("pointermove", (event) => this.#move(event));
    on("pointerup", () => this.#release());
    on("pointercancel", () => this.#release());
    on("pointerleave", () => this.#hover(null));
    on("dblclick", () => this.closePolygon());
    on("contextmenu", () => {});
    on("wheel", (event) => this.#scroll(event));
    let pinch = 1; // Safari has events of its own for it
    on("gesturestart", () => (pinch = 1));
    on("gesturechange", ({ scale }) => {
      viewer.zoomBy(scale / pinch, this.pointer ?? undefined);
      pinch = scale;
    });
    viewer.addEventListener("move", () => this.draw());
  }

  get hasPolygon() {
    return this.#polygon.length > 0;
  }

  closePolygon() {
    if (this.#polygon.length < 3) return;
    this.#editor.edit("polygon", { label: this.label, points: this.#polygon.splice(0) });
  }

  removeCorner() {
    this.#polygon.pop();
  }

  cancel() {
    [this.#polygon, this.#stroke, this.explained] = [[], null, null];
  }

  draw() {
    const context = prepare(this.#canvas);
    const tool = this.isPanHeld ? "pan" : this.tool;
    this.#canvas.style.cursor = this.#isPanning ? "grabbing" : (CURSORS[tool] ?? "crosshair");
    context.lineCap = context.lineJoin = "round";
    const { unshown, unsaved } = this.#editor;
    for (const edit of [...unshown, ...unsaved]) this.#drawEdit(context, edit.values);
    if (this.#stroke) this.#drawEdit(context, this.#stroke);
    if (this.hasPolygon) this.#drawPolygon(context);
    if (this.explained) this.#drawVotes(context);
    if (this.pointer && CURSORS[tool] === "none" && !this.#isPanning) {
      const color = this.#color(tool === "eraser" ? UNLABELLED : this.label);
      ring(context, this.pointer, Math.max((this.size * this.#viewer.zoom) / 2, 2.5), color);
    }
  }

  #press(event) {
    document.activeElement.blur();
    this.#canvas.setPointerCapture(event.pointerId);
    this.#hover(this.#place(event));
    const point = this.#viewer.toImage(this.pointer);
    const [x, y] = point.map(Math.floor);
    const { tool, label } = this;
    if (event.button !== 0 || this.isPanHeld || tool === "pan") {
      this.#isPanning = true;
    } else if (!this.#editor.image || this.#editor.isOpening) {
      return;
    } else if (!this.#viewer.style.colors.length) {
      this.dispatchEvent(new Event("classless"));
    } else if (tool === "brush" || tool === "eraser") {
      const radius = this.size / 2;
      this.#stroke = { label: tool === "eraser" ? UNLABELLED : label, radius, points: [point] };
    } else if (tool === "polygon") {
      const isNear = (corner) =>
        corner && distance(this.#viewer.toScreen(corner), this.pointer) < SNAP_PIXELS;
      if (isNear(this.#polygon[0])) this.closePolygon();
      else if (!isNear(this.#polygon.at(-1))) this.#polygon.push(point);
    } else if (this.#viewer.contains(point)) {
      if (tool === "fill") this.#editor.edit("fill", { label, x, y });
      else this.dispatchEvent(new CustomEvent("why", { detail: { x, y } }));
    }
  }

  #move(event) {
    const place = this.#place(event);
    if (this.#isPanning && this.pointer) {
      this.#viewer.panBy(place.map((value, axis) => value - this.pointer[axis]));
    }
    const stroke = this.#stroke;
    for (const part of stroke ? [...(event.getCoalescedEvents?.() ?? []), event] : []) {
      const point = this.#viewer.toImage(this.#place(part));
      const least = Math.max(0.7, stroke.radius / 4, 1 / this.#viewer.zoom);
      if (distance(point, stroke.points.at(-1)) >= least) stroke.points.push(point);
    }
    if (stroke?.points.length > MAX_POINTS) {
      this.#editor.edit("brush", stroke);
      this.#stroke = { ...stroke, points: stroke.points.slice(-1) };
    }
    this.#hover(place);
  }

  #release() {
    const stroke = this.#stroke;
    [this.#stroke, this.#isPanning] = [null, false];
    if (!stroke) return;
    if (this.pointer) stroke.points.push(this.#viewer.toImage(this.pointer));
    const reaches = (axis) =>
      stroke.points.some((point) => point[axis] > -stroke.radius) &&
      stroke.points.some((point) => point[axis] < this.#viewer.size[axis] + stroke.radius);
    if (reaches(0) && reaches(1)) this.#editor.edit("brush", stroke);
  }

  /** Two fingers pan. A pinch arrives as a wheel with Ctrl, and zooms. */
  #scroll(event) {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    const [across, down] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey) {
      this.#viewer.zoomBy(Math.exp(-clamp(down, -25, 25) / 100), this.#place(event));
    } else {
      this.#viewer.panBy([-across, -down]);
    }
  }

  #hover(place) {
    this.pointer = place;
    this.dispatchEvent(new Event("hover"));
  }

  #place({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #color(label) {
    return this.#viewer.style.colors[label] ?? "#ffffff";
  }

  #trace(context, points) {
    context.beginPath();
    for (const point of [points[0], ...points]) context.lineTo(...this.#viewer.toScreen(point));
  }

  #drawEdit(context, { label, points, radius }) {
    if (!points) return;
    this.#trace(context, points);
    context.strokeStyle = context.fillStyle =
      this.#color(label) + (label === UNLABELLED ? "70" : "e6");
    context.lineWidth = Math.max(2 * radius * this.#viewer.zoom, 1);
    if (radius) context.stroke();
    else context.fill("evenodd");
  }

  #drawPolygon(context) {
    const color = this.#color(this.label);
    const loose = this.pointer ? [this.#viewer.toImage(this.pointer)] : [];
    this.#trace(context, [...this.#polygon, ...loose]);
    context.fillStyle = `${color}55`;
    context.fill("evenodd");
    outline(context, color);
    this.#polygon.forEach((corner, at) =>
      ring(context, this.#viewer.toScreen(corner), at ? 2.5 : 6, "#ffffff"),
    );
  }

  #drawVotes(context) {
    const { point, votes } = this.explained;
    for (const { x, y, label, share } of votes) {
      const source = [x + 0.5, y + 0.5];
      this.#trace(context, [point, source]);
      outline(context, "#ffffff", 1 + 4 * share);
      ring(context, this.#viewer.toScreen(source), 7, "#ffffff");
      context.fillStyle = this.#color(label);
      context.fill();
    }
    ring(context, this.#viewer.toScreen(point), 6, "#ffffff");
  }
}

/** Over a dark line, so that it shows on any image. */
function outline(context, color, width = 1.5) {
  for (const [strokeStyle, lineWidth] of [
    ["#000000a0", width + 2],
    [color, width],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke();
  }
}

function ring(context, centre, radius, color) {
  context.beginPath();
  context.arc(...centre, radius, 0, 2 * Math.PI);
  outline(context, color);
}
