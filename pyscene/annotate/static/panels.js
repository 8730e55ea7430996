// The lists and cards around the image. Each draws what it is given, and calls back.

import { $, clamp, element, fetchPicture } from "./common.js";

const ROW = 30;
export const count = (number) => number.toLocaleString("en");

/** Only the rows in view exist, so a folder may hold any number of images. */
export class ImageList {
  #box = $("#images");
  #filter = "";
  #drawn = "";
  #rows = [];
  #statuses = null;

  constructor(names, open) {
    Object.assign(this, { names, open });
    this.#box.addEventListener("scroll", () => this.#drawRows());
    new ResizeObserver(() => this.#drawRows()).observe(this.#box);
    for (const button of $("#filter").children) {
      button.onclick = () => {
        for (const other of $("#filter").children) other.ariaPressed = other === button;
        this.#filter = button.value;
        this.#select();
        this.#drawRows();
      };
    }
  }

  /** The nearest listed image before (-1) or after (1) the open one. */
  neighbour(direction) {
    const rows = direction > 0 ? this.#rows : [...this.#rows].reverse();
    return rows.find((index) => (index - this.current) * direction > 0);
  }

  draw(statuses, current, next) {
    const hasMoved = current !== this.current;
    Object.assign(this, { current, next });
    if (statuses !== this.#statuses) {
      this.#statuses = statuses;
      this.#select();
    }
    if (hasMoved && this.#rows.includes(current)) {
      const top = this.#rows.indexOf(current) * ROW;
      this.#box.scrollTop = clamp(this.#box.scrollTop, top + ROW - this.#box.clientHeight, top);
    }
    this.#drawRows();
  }

  #status(index) {
    return this.#statuses?.[index] ?? "untouched";
  }

  #select() {
    const all = [...this.names.keys()];
    this.#rows = all.filter((index) => !this.#filter || this.#status(index) === this.#filter);
    this.#box.firstChild.style.height = `${this.#rows.length * ROW}px`;
    const tally = (status) => Object.values(this.#statuses).filter((s) => s === status).length;
    for (const bar of $("#meter").children) {
      bar.style.width = `${(100 * tally(bar.className)) / all.length}%`;
    }
    $("#counts").textContent = `${count(tally("accepted"))} of ${count(all.length)} accepted`;
  }

  #drawRows() {
    const first = Math.floor(this.#box.scrollTop / ROW);
    const shown = this.#rows.slice(first, first + Math.ceil(this.#box.clientHeight / ROW) + 1);
    const key = [first, this.current, this.next, shown, shown.map((i) => this.#status(i))].join();
    if (key === this.#drawn) return;
    this.#drawn = key;
    const rows = shown.map((index, at) => {
      const [name, status] = [this.names[index], this.#status(index)];
      const row = element("button", { className: status }, element("bdi", {}, name));
      Object.assign(row, { title: `${name}: ${status}`, ariaCurrent: index === this.current });
      if (index === this.next) row.append(element("small", {}, "next"));
      row.style.top = `${(first + at) * ROW}px`;
      row.onclick = () => this.open(index);
      return row;
    });
    this.#box.firstChild.replaceChildren(...rows);
  }
}

/** Rows are kept, so that a name which is being typed or an open colour picker stays. */
export function drawClasses(classes, selected, { isTinted, ...callbacks }) {
  const list = $("#classes");
  classes.forEach(({ name, color }, index) => {
    if (index === list.children.length) list.append(classRow(index, callbacks));
    const row = list.children[index];
    const [swatch, text, eye] = row.children;
    if (row.ariaCurrent !== "true" && index === selected) row.scrollIntoView({ block: "nearest" });
    row.ariaCurrent = index === selected;
    eye.ariaPressed = isTinted(index);
    if (text.readOnly) text.value = name;
    if (swatch.dataset.saved !== color) swatch.value = swatch.dataset.saved = color;
  });
}

function classRow(index, { select, change, toggleTint }) {
  const row = document.importNode($("#class-row").content.firstElementChild, true);
  const [swatch, text, eye, key] = row.children;
  let before;
  key.textContent = index < 9 ? index + 1 : "";
  row.onclick = ({ target }) => eye.contains(target) || select(index);
  eye.onclick = () => toggleTint(index);
  swatch.onchange = () => change(index, { color: swatch.value });
  text.ondblclick = () => {
    if (text.readOnly) before = text.value;
    text.readOnly = false;
    text.focus();
    text.select();
  };
  text.onkeydown = (event) => {
    if (text.readOnly || event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    if (event.key === "Escape") text.value = before;
    event.stopPropagation();
    text.blur();
  };
  text.onblur = () => {
    if (!text.readOnly && text.value !== before) change(index, { name: text.value });
    text.readOnly = true;
  };
  return row;
}

export function drawVotes({ votes, model }, { classes, names, image, look, visit }) {
  const percent = (share) => `${Math.round(100 * share)}%`;
  const opinion = model && `The model: ${classes[model.label].name}, ${percent(model.confidence)}.`;
  $("#why p").textContent = opinion ?? (votes.length ? "" : "Nothing is painted yet.");
  const rows = votes.map((vote) => {
    const { name, color } = classes[vote.label];
    const canvas = element("canvas", { width: 64, height: 64 });
    canvas.style.borderColor = color;
    fetchPicture({ index: vote.image, around: [vote.x, vote.y], ...look }).then(
      (bitmap) => canvas.getContext("2d").drawImage(bitmap, 0, 0, 64, 64),
      () => {}, // the row says enough without it
    );
    const where = vote.image === image ? "this image" : names[vote.image];
    const texts = [name, percent(vote.share)].map((text) => element("bdi", {}, text));
    const parts = [canvas, ...texts, element("bdi", { className: "where" }, where)];
    return element("li", {}, element("button", { onclick: () => visit(vote) }, ...parts));
  });
  $("#why ol").replaceChildren(...rows);
}

export const isRunning = (job) => ["fitting", "labelling"].includes(job?.stage);

export function drawJob(job) {
  $("#job").hidden = !job;
  if (!job) return;
  const { stage, task, done = 0, total = 0, failed = 0, error, model, folder } = job;
  const labelled = `Labelled ${count(done - failed)} of ${count(total)} images into ${folder}.`;
  const failures = failed ? ` ${count(failed)} failed. The last: ${error}` : "";
  $("#job p").textContent = {
    fitting: "Fitting the model. You can go on painting.",
    labelling: `Labelling: ${count(done)} of ${count(total)}`,
    done: task === "save" ? `Saved the model as ${model}` : labelled + failures,
    stopped: folder ? `Stopped. ${labelled}` : "Stopped.",
    failed: `That failed. ${error}`,
  }[stage];
  $("#job button").textContent = isRunning(job) ? "Stop" : "Close";
  const bar = $("#job progress");
  bar.hidden = !isRunning(job);
  if (stage === "labelling") bar.value = done / total;
  else bar.removeAttribute("value");
}

/** The choice of bands and contrast. It changes only what is displayed. */
export class Display {
  #bands = "";

  constructor(onchange) {
    for (const input of document.querySelectorAll("#brightness, #contrast, #band-mode, #bands")) {
      input.addEventListener("input", () => onchange(this.#read()));
    }
    this.reset = () => {
      $("#brightness").value = $("#contrast").value = 0;
      $("#band-mode").value = "";
      onchange(this.#read());
    };
  }

  draw(bands) {
    if (this.#bands === JSON.stringify(bands)) return;
    this.#bands = JSON.stringify(bands);
    const options = () => bands.map((name, at) => new Option(name || `Band ${at}`, at));
    const modes = [new Option("Automatic", ""), new Option("Composite", "composite")];
    $("#band-mode").replaceChildren(...modes.slice(0, bands.length), ...options());
    [...$("#bands").children].forEach((select, at) => {
      select.replaceChildren(...options());
      select.value = Math.min(at, bands.length - 1);
    });
    this.#read();
  }

  #read() {
    const mode = $("#band-mode").value;
    const chosen = mode === "composite" ? [...$("#bands").children].map((s) => s.value) : [mode];
    const [brightness, contrast] = [$("#brightness").valueAsNumber, $("#contrast").valueAsNumber];
    $("#bands").hidden = mode !== "composite";
    $("#reset").hidden = !(mode || brightness || contrast);
    return { bands: mode ? chosen.map(Number) : [], brightness, contrast };
  }
}
