// The open image: it sends edits in order, and keeps the viewer's layers up to date.

import { call, coalesced, fetchPicture, request } from "./common.js";
import { covers } from "./viewer.js";

const RETRY_MS = 2000;

/**
 * Dispatches "change" after anything in it has, "save" for each edit that is saved, "resize" for an
 * image of another size, and "problem" with an error to show.
 */
export class Editor extends EventTarget {
  /** The image that was asked for last. */
  index = -1;
  /** What the server says of the open image. Null while none is. */
  image = null;
  /** Edits that are not yet on the disk, the oldest first. */
  unsaved = [];
  /** Edits that are saved, but that no overlay shows yet. */
  unshown = [];
  /** Why the oldest edit cannot be saved, as long as it cannot. */
  failure = "";
  look = {};
  #viewer;
  #serial = 0;
  #edits = 0;
  #busy = 0;
  #opening = 0;

  constructor(viewer) {
    super();
    this.#viewer = viewer;
    viewer.addEventListener("settle", () => this.#fetchDetail());
  }

  get isBusy() {
    return this.#busy > 0;
  }

  get isOpening() {
    return this.#opening > 0;
  }

  /** Waits for the unsaved edits, so they always reach the image that they were made on. */
  async open(index) {
    const started = performance.now();
    this.index = index;
    this.#opening++;
    this.#busy++;
    await this.#track(async () => {
      await this.saved();
      await this.#load();
    });
    this.#opening--;
    this.#changed();
    await this.refresh();
    this.#busy--;
    this.#changed();
    performance.measure("open", { start: started });
  }

  /** Resolves to whether it was saved. */
  edit(name, values = {}) {
    if (!this.image || this.isOpening) return Promise.resolve(false);
    return new Promise((resolve) => {
      this.unsaved.push({ name, values, resolve, started: performance.now() });
      this.#edits++;
      this.#track(() => this.#send());
    });
  }

  saved() {
    return this.#send();
  }

  discard() {
    for (const edit of this.unsaved.splice(0)) edit.resolve(false);
    this.failure = "";
    this.#changed();
  }

  /** Takes up what another tab or program has done to the open image. */
  async synchronise() {
    if (!this.image || this.isBusy) return;
    const [before, edits] = [this.image, this.#edits];
    const now = await call("describe", { index: before.index });
    if (this.image === before && this.#edits === edits && now.revision !== before.revision) {
      this.image = now;
      await this.refresh();
    }
  }

  refresh = () => this.#track(this.#fetchOverlay);
  refreshPicture = () => this.#track(this.#fetchPicture);

  #load = coalesced(async () => {
    const viewer = this.#viewer;
    const { index } = this;
    const [width] = viewer.size;
    try {
      const image = await call("describe", { index });
      if (`${image.bands}` !== `${this.image?.bands}`) this.look.bands = [];
      const bitmap = await fetchPicture({ index, ...this.look });
      Object.assign(this, { image, unshown: [] });
      viewer.size = image.size;
      const look = JSON.stringify(this.look);
      viewer.pictures = { whole: { bitmap, box: [0, 0, ...image.size], look } };
    } catch (error) {
      [this.image, viewer.pictures] = [null, {}];
      throw error;
    } finally {
      viewer.overlays = {};
      viewer.fit();
      if (Math.abs(Math.log2(viewer.size[0] / width)) > 0.5)
        this.dispatchEvent(new Event("resize"));
    }
  });

  #send = coalesced(async () => {
    while (this.unsaved.length) {
      const [edit] = this.unsaved;
      const { index, revision } = this.image;
      const values = { ...edit.values, index, revision };
      if (edit.name === "fill" || edit.name === "accept") {
        if (this.unshown.length) await this.refresh();
        values.serial = this.#serial;
      }
      try {
        this.image = await call(edit.name, values);
        this.failure = "";
        this.unshown.push(edit);
        this.dispatchEvent(new Event("save"));
      } catch (error) {
        if (![400, 409, 413].includes(error.status)) {
          this.failure = this.unsaved.includes(edit) ? error.message : "";
          this.#changed();
          await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
          continue;
        }
        this.#report(error);
        this.discard(); // the later ones were made on top of it
        this.image = await call("describe", { index });
      }
      this.unsaved = this.unsaved.filter((other) => other !== edit);
      edit.resolve(this.unshown.includes(edit));
      this.refresh();
    }
  });

  #fetchOverlay = coalesced(async () => {
    const viewer = this.#viewer;
    const { image } = this;
    if (!image || this.isOpening) return;
    const shown = [...this.unshown];
    const fetchLayer = async (crop) => {
      const values = { index: image.index, crop, doubt: viewer.style.doubt };
      const response = await request("overlay", values);
      const bytes = new Uint8Array(await response.arrayBuffer());
      const [width, height] = crop ? [crop[2] - crop[0], crop[3] - crop[1]] : image.preview;
      const [labels, doubt] = [bytes.subarray(0, width * height), bytes.subarray(width * height)];
      const serial = Number(response.headers.get("serial"));
      return { box: crop ?? [0, 0, ...image.size], width, height, labels, doubt, serial };
    };
    const box = viewer.detailBox(image.preview);
    const [whole, detail] = await Promise.all([fetchLayer(null), box && fetchLayer(box)]);
    if (this.image?.index !== image.index) return;
    this.#serial = (detail ?? whole).serial;
    this.unshown = this.unshown.filter((edit) => !shown.includes(edit));
    viewer.overlays = { whole, detail };
    viewer.style.accepted = image.status === "accepted";
    viewer.drawOverlay();
    for (const { name, started } of shown) {
      requestAnimationFrame(() => performance.measure(name, { start: started }));
    }
  });

  #fetchPicture = coalesced(async () => {
    const viewer = this.#viewer;
    const { image } = this;
    if (!image) return;
    const look = JSON.stringify(this.look);
    const fetchLayer = async (crop) => ({
      bitmap: await fetchPicture({ index: image.index, crop, ...this.look }),
      box: crop ?? [0, 0, ...image.size],
      look,
    });
    const box = viewer.detailBox(image.preview);
    const { whole: old } = viewer.pictures;
    const [whole, detail] = await Promise.all([
      old.look === look ? old : fetchLayer(null),
      box && fetchLayer(box),
    ]);
    if (this.image?.index !== image.index) return;
    viewer.pictures = { whole, detail };
    viewer.drawPicture();
  });

  #fetchDetail() {
    const viewer = this.#viewer;
    if (!this.image || !viewer.detailBox(this.image.preview)) return;
    const lacks = ({ detail }) => !detail || !covers(detail.box, viewer.visible());
    if (lacks(viewer.pictures)) this.refreshPicture();
    if (lacks(viewer.overlays)) this.refresh();
  }

  async #track(task) {
    this.#busy++;
    this.#changed();
    await task().catch((error) => this.#report(error));
    this.#busy--;
    this.#changed();
  }

  #report(error) {
    this.dispatchEvent(new CustomEvent("problem", { detail: error }));
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
