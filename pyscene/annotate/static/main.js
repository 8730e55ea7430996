// Joins the parts: the project's state, the actions, and their keys.

import { $, UNLABELLED, call, clamp, coalesced, element } from "./common.js";
import { Editor } from "./editor.js";
import { Display, ImageList, count, drawClasses, drawJob, drawVotes, isRunning } from "./panels.js";
import { Tools } from "./tools.js";
import { Viewer } from "./viewer.js";

const POLL_MS = 700;
const TOOLS = ["brush", "eraser", "polygon", "fill", "why", "pan"];

const project = await call("project");
let state = await call("state");
let problem = ""; // stays until it is dismissed
let offline = "";
let followsJob = isRunning(state.job);
let classEdits = Promise.resolve();

const tints = new Map();
const viewer = new Viewer();
const editor = new Editor(viewer);
const tools = new Tools(viewer, editor);
const list = new ImageList(project.images, open);
const display = new Display((look) => {
  editor.look = look;
  editor.refreshPicture();
});

const actions = {
  ...Object.fromEntries(TOOLS.map((tool) => [tool, () => choose(tool)])),
  undo: () => (tools.hasPolygon ? tools.removeCorner() : editor.edit("undo")),
  redo: () => editor.edit("redo"),
  accept: async () => {
    if (tools.hasPolygon) return tools.closePolygon();
    if (await editor.edit("accept")) await actions.next();
  },
  next: () => open(nextImage()),
  previous: () => open(list.neighbour(-1)),
  following: () => open(list.neighbour(1)),
  fit: () => viewer.fit(),
  reset: () => display.reset(),
  save: () => start("save"),
  label: () => start("label"),
  help: () => $("#help").showModal(),
};

const digits = [..."123456789"].map((digit) => [digit, () => selectClass(digit - 1)]);
const zoom = (factor) => () => viewer.zoomBy(factor);

// What the help shows, what it does, and the action of each key.
const KEYS = [
  ["B", "Brush", { b: actions.brush }],
  ["E", "Eraser", { e: actions.eraser }],
  ["[ ]", "Brush size", { "[": () => resize(-1), "]": () => resize(1) }],
  ["P", "Polygon", { p: actions.polygon }],
  ["Backspace", "Take a corner back", { backspace: () => tools.removeCorner() }],
  ["Esc", "Drop a polygon", { escape: () => tools.cancel() }],
  ["F", "Fill a predicted region", { f: actions.fill }],
  ["W", "Who voted for a pixel", { w: actions.why }],
  ["Ctrl Z", "Undo", { "ctrl+z": actions.undo }],
  ["Ctrl Shift Z", "Redo", { "ctrl+shift+z": actions.redo, "ctrl+y": actions.redo }],
  ["1 to 9", "Choose a class", Object.fromEntries(digits)],
  [", .", "Previous, next class", { ",": () => cycle(-1), ".": () => cycle(1) }],
  ["A", "Add a class", { a: () => $("#new-class").focus() }],
  [
    "R",
    "Rename the class",
    { r: () => $("#classes [aria-current=true] [readonly]")?.ondblclick() },
  ],
  ["H", "Pan; or hold Space, or scroll", { h: actions.pan, " ": () => (tools.isPanHeld = true) }],
  ["+ −", "Zoom; or pinch, or Ctrl and scroll", { "+": zoom(1.4), "=": zoom(1.4), "-": zoom(0.7) }],
  ["0", "Fit to the window", { 0: actions.fit }],
  ["↑ ↓", "Opacity", { arrowup: () => fade(0.1), arrowdown: () => fade(-0.1) }],
  ["T", "The class's tint", { t: () => toggleTint(tools.label) }],
  ["O", "Outlines", { o: () => $("#outlines").click() }],
  ["U", "Where it is unsure", { u: () => $("#doubt").click() }],
  ["V", "Hold to see the bare image", { v: () => ($("#overlay").style.opacity = 0) }],
  ["Enter", "Accept, or close a polygon", { enter: actions.accept }],
  ["N", "The most useful image next", { n: actions.next }],
  ["←", "Previous image", { arrowleft: actions.previous }],
  ["→", "Following image", { arrowright: actions.following }],
  ["Ctrl S", "Save the model", { "ctrl+s": actions.save }],
  ["Shift L", "Label the rest", { "shift+l": actions.label }],
];
const bindings = new Map(KEYS.flatMap(([, , keys]) => Object.entries(keys))).set("?", actions.help);

function fade(step) {
  $("#opacity").valueAsNumber += step;
}

function cycle(step) {
  selectClass((tools.label + step + state.classes.length) % state.classes.length);
}

function isTinted(index) {
  return tints.get(index) ?? state.classes[index]?.name !== "background";
}

function toggleTint(index) {
  tints.set(index, !isTinted(index));
}

function choose(tool) {
  tools.cancel();
  tools.tool = tool;
}

function selectClass(index) {
  if (!(index in state.classes)) return;
  tools.label = index;
  if (!["brush", "polygon", "fill"].includes(tools.tool)) choose("brush");
  draw();
}

function setSize(size) {
  tools.size = 2 * Math.round((clamp(size, 1, 799) - 1) / 2) + 1; // the widths that a brush has
  $("#size").value = Math.log2(tools.size);
  draw();
}

function resize(direction) {
  setSize(tools.size + direction * Math.max(2, tools.size / 4));
}

/** The suggestion if it is ready, else an untouched image, else one that is not accepted. */
function nextImage() {
  const { index } = editor;
  if (state.next !== null && state.next !== index) return state.next;
  const total = project.images.length;
  const others = Array.from({ length: total - 1 }, (_, step) => (index + 1 + step) % total);
  const withStatus = (status) => others.find((other) => state.statuses[other] === status);
  return withStatus(undefined) ?? withStatus("painted");
}

async function open(index) {
  if (index === undefined || editor.failure) return;
  tools.cancel();
  problem = "";
  history.replaceState(null, "", `#${index}`);
  await editor.open(index);
}

function changeClass(index, changes) {
  classEdits = classEdits.then(async () => {
    const at = index ?? state.classes.length;
    const values = {
      ...state.classes[at],
      ...changes,
      index: at,
      revision: state.classes_revision,
    };
    await call("set_class", values).catch(report);
    await poll();
    if (index === null) selectClass(at);
  });
}

async function start(task) {
  await editor.saved();
  await call("start", { task }).then(() => (followsJob = true), report);
  await poll();
}

async function explain({ x, y }) {
  const { index } = editor.image;
  const answer = await call("explain", { index, x, y });
  if (index !== editor.index) return;
  const visit = async (vote) => {
    if (vote.image !== editor.index) await open(vote.image);
    const point = [vote.x + 0.5, vote.y + 0.5];
    viewer.centre(point);
    if (vote.image !== index) tools.explained = { point, votes: [] };
    draw();
  };
  const { classes } = state;
  drawVotes(answer, { classes, names: project.images, image: index, look: editor.look, visit });
  $("#why").hidden = false;
  tools.explained = {
    point: [x + 0.5, y + 0.5],
    votes: answer.votes.filter((v) => v.image === index),
  };
  draw();
}

const poll = coalesced(async () => {
  try {
    const { epoch } = state;
    state = await call("state");
    offline = "";
    if (state.epoch !== epoch) editor.refresh();
    editor.synchronise().catch(() => {}); // an edit would say what is wrong
  } catch (error) {
    offline = error.message;
  }
  draw();
});

function report(error) {
  problem = error.message;
  draw();
}

function hint() {
  const { image } = editor;
  const { whole } = viewer.overlays;
  if (!image || followsJob || editor.isOpening) return "";
  if (!state.classes.length) return "Name your classes on the right, such as “sky” and “tree”.";
  if (tools.hasPolygon) return "Click the first corner or press Enter to close. Esc drops it.";
  if (tools.tool === "why" && !tools.explained) return "Click a pixel to see who voted for it.";
  if (!whole) return "Preparing the prediction…";
  whole.isPlain ??= whole.labels.every((label) => label === whole.labels[0]);
  if (!whole.isPlain || Object.keys(state.statuses).length > 1) return "";
  if (whole.labels[0] === UNLABELLED) return "Paint a short stroke on each class.";
  return image.status === "painted" ? "Now another class. The background needs one too." : "";
}

function drawStyle() {
  const style = {
    ...viewer.style,
    colors: state.classes.map(({ color }) => color),
    tinted: state.classes.map((_, index) => isTinted(index)),
    opacity: $("#opacity").valueAsNumber,
    outlines: $("#outlines").checked,
    doubt: $("#doubt").checked,
  };
  if (JSON.stringify(style) === JSON.stringify(viewer.style)) return;
  viewer.style = style;
  viewer.drawOverlay();
}

function drawPointer() {
  const point = tools.pointer && viewer.toImage(tools.pointer);
  const { label, isPainted } = point ? viewer.at(point) : {};
  const name = state.classes[label]?.name;
  const what = name ? ` · ${name}, ${isPainted ? "labelled" : "predicted"}` : "";
  $("#under").textContent =
    point && viewer.contains(point) ? point.map(Math.floor).join(", ") + what : "";
  $("#zoom").textContent = `${Math.round(100 * viewer.zoom)}%`;
}

function drawSaving() {
  const { failure, unsaved } = editor;
  const lost = unsaved.length === 1 ? "Your last edit is" : `Your last ${unsaved.length} edits are`;
  const message = failure ? `${lost} NOT saved. ${failure} Trying again…` : offline || problem;
  const [className, textContent] = failure
    ? ["failed", "Not saved"]
    : unsaved.length
      ? ["saving", "Saving"]
      : offline
        ? ["failed", "Offline"]
        : ["", "Saved"];
  Object.assign($("#saved"), { className, textContent });
  $("#alert").hidden = !message;
  if ($("#alert p").textContent !== message) $("#alert p").textContent = message;
  $("#alert button").hidden = Boolean(offline && !failure);
  $("#alert button").textContent = failure ? "Discard" : "Dismiss";
}

function draw() {
  const { image, index } = editor;
  const name = project.images[index];
  document.title = `${name} · pyscene`;
  document.body.ariaBusy = editor.isBusy;
  $("#stage").classList.toggle("opening", editor.isOpening);
  $("#name").textContent = name;
  if (image) {
    const { size, bands, type } = image;
    const depth = bands.length === 3 && type === "uint8" ? "" : ` · ${bands.length} × ${type}`;
    $("#facts").textContent = size.join(" × ") + depth;
    display.draw(bands);
  }
  $("#activity").textContent = state.recalling
    ? `Reading earlier masks: ${count(state.recalling)} to go`
    : state.fitting && !followsJob
      ? "Fitting in the background"
      : "";
  for (const tool of TOOLS) $(`[data-action=${tool}]`).ariaPressed = tool === tools.tool;
  $("#size + output").textContent = `${tools.size} px`;
  $("#undo").disabled = !image?.can_undo;
  $("#redo").disabled = !image?.can_redo;
  $("#accept").disabled = !image || !state.classes.length;
  $("#next").disabled =
    Object.values(state.statuses).filter((s) => s === "accepted").length === project.images.length;
  $("#save").disabled = $("#label").disabled = isRunning(state.job);
  $("#why").hidden ||= !tools.explained;
  list.draw(state.statuses, index, state.next);
  const callbacks = { select: selectClass, change: changeClass, isTinted, toggleTint };
  drawClasses(state.classes, tools.label, callbacks);
  drawJob(followsJob ? state.job : null);
  drawSaving();
  drawStyle();
  drawPointer();
  $("#hint").textContent = hint();
  tools.draw();
}

function onKey(event) {
  const { target, key } = event;
  const isTyping = target.matches("select, input[type=text]:not([readonly]), #new-class");
  const isOwnKey = target.matches("button")
    ? ["Enter", " "].includes(key)
    : target.type === "range" && key.startsWith("Arrow");
  if (isTyping || isOwnKey || $("#help").open) return;
  // AltGr, which some keyboards need for brackets, arrives as Ctrl with Alt.
  const control = (event.ctrlKey || event.metaKey) && !event.altKey ? "ctrl+" : "";
  const shift = event.shiftKey && /^[a-z]$/i.test(key) ? "shift+" : "";
  const action = bindings.get(control + shift + key.toLowerCase());
  if (!action) return;
  event.preventDefault();
  if (event.repeat && key === "Enter") return; // it would accept images that nobody has seen
  action();
  draw();
}

function onKeyUp({ key }) {
  if (key === " " || !key) tools.isPanHeld = false;
  if (key?.toLowerCase() === "v" || !key) $("#overlay").style.opacity = 1;
  tools.draw();
}

addEventListener("keydown", onKey);
addEventListener("keyup", onKeyUp);
addEventListener("blur", onKeyUp);
addEventListener("beforeunload", (event) => editor.unsaved.length && event.preventDefault());
addEventListener("click", ({ target, detail }) => {
  // After a click, the keys belong to the image again.
  if (detail) target.closest("button, [type=range], [type=checkbox]")?.blur();
  actions[target.closest("[data-action]")?.dataset.action]?.();
  draw();
});
addEventListener("change", ({ target }) => target.matches("select") && target.blur());
editor.addEventListener("change", draw);
editor.addEventListener("save", poll);
editor.addEventListener("resize", () => setSize(12 / viewer.zoom));
editor.addEventListener("problem", ({ detail }) => report(detail));
viewer.addEventListener("move", drawPointer);
tools.addEventListener("hover", drawPointer);
tools.addEventListener("classless", () => $("#new-class").focus());
tools.addEventListener("why", ({ detail }) => explain(detail).catch(report));
$("#size").oninput = ({ target }) => setSize(2 ** target.value);
$("#opacity").oninput = $("#outlines").oninput = drawStyle;
$("#doubt").oninput = () => {
  drawStyle();
  editor.refresh();
};
$("#new-class").onkeydown = ({ key, target, isComposing }) => {
  if (isComposing || !["Enter", "Escape"].includes(key)) return;
  if (key === "Enter" && target.value.trim()) changeClass(null, { name: target.value });
  else setTimeout(() => target.blur());
  target.value = "";
};
$("#alert button").onclick = () => {
  problem = "";
  if (editor.failure) editor.discard();
};
$("#job button").onclick = () => {
  if (isRunning(state.job)) call("stop").then(poll, report);
  else followsJob = false;
};

$("#folder").textContent = project.folder;
$("#saved").title = `Masks are saved in ${project.output}`;
for (const [keys, meaning] of KEYS) {
  const term = element("dt", {}, element("kbd", {}, keys));
  $("#help dl").append(element("div", {}, term, element("dd", {}, meaning)));
}
if (!state.classes.length) $("#new-class").focus();
const asked = location.hash ? Number(location.hash.slice(1)) : -1;
const unfinished = project.images.findIndex((_, index) => state.statuses[index] !== "accepted");
open(asked in project.images ? asked : Math.max(unfinished, 0));
setInterval(() => document.hidden || poll(), POLL_MS);
