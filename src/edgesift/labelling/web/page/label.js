"use strict";
const POLL_MS = 2000;
const CLASS_KEYS = "1234567890";
const byId = id => document.getElementById(id);
const main = document.querySelector("main");

// The token leaves the address bar, and lasts as long as the tab.
if (location.hash) sessionStorage.token = location.hash.slice(1);
history.replaceState(null, "", "/");
addEventListener("hashchange", () => location.reload());

let classes = [];
let grid = { label: null, frames: [] };
let visit = null; // The frames of the large view, while it is open.
let current = null; // The id of the frame that keys act on.
let wanted = null; // The class that the user asked to see.
let moved = new Map(); // From a frame's id to its class, or to null if it is skipped. Saved on accepting.
let earlierMoves = [];
let isBusy = false;
let lastStatus = "";
let lastItem = null;
const selected = new Set();
const pictures = new Map();

const shown = () => visit ?? grid.frames;
const labelOf = frame => (moved.has(frame.id) ? moved.get(frame.id) : frame.label);

// Text goes in as text, so that no name is ever read as markup.
function element(tag, properties, ...content) {
  const made = document.createElement(tag);
  made.append(...content);
  return Object.assign(made, properties);
}

async function request(path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}` };
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers })
    .catch(() => Promise.reject(Error("edgesift label is not running. All that you accepted is saved.")));
  if (!response.ok) throw Error((await response.json()).error);
  return response;
}

const ask = async (path, body) => (await request(path, body)).json();

// One thing at a time, so that a second Enter cannot accept frames that nobody has seen.
async function act(work) {
  if (isBusy) return;
  isBusy = true;
  try {
    await work();
    byId("notice").textContent = "";
  } catch (error) {
    byId("notice").textContent = error.message;
  }
  isBusy = false;
  draw();
}

function pictureOf(id, size) {
  const path = `/frames/${id}/${size}`;
  if (!pictures.has(path)) {
    const made = request(path).then(async response => URL.createObjectURL(await response.blob()));
    pictures.set(path, made.catch(() => ""));
  }
  return pictures.get(path);
}

function tile(frame) {
  const image = element("img", { alt: frame.name, title: frame.name });
  pictureOf(frame.id, "small").then(address => (image.src = address));
  const onclick = () => {
    current = frame.id;
    if (!visit) toggle();
    draw();
  };
  const ondblclick = () => visit || enlarge();
  return element("li", { onclick, ondblclick }, image, element("span", {}));
}

function drawFrames(list, frames) {
  if (list.frames !== frames) list.replaceChildren(...frames.map(tile));
  list.frames = frames;
  frames.forEach((frame, at) => {
    const item = list.children[at];
    const label = labelOf(frame);
    item.classList.toggle("current", frame.id === current);
    item.classList.toggle("selected", selected.has(frame.id));
    item.classList.toggle("moved", moved.has(frame.id));
    item.classList.toggle("skipped", label === null);
    item.lastChild.replaceChildren(label ?? "skipped", element("small", {}, moved.has(frame.id) ? "" : frame.note));
  });
}

function draw() {
  byId("question").textContent = grid.question ?? "Starting…";
  byId("hint").hidden = byId("accept").disabled = !grid.frames.length && !moved.size;
  byId("view").hidden = !visit;
  drawFrames(byId("grid"), grid.frames);
  hasSeenAll();
  const frame = visit?.find(each => each.id === current);
  if (frame) {
    drawFrames(byId("visit"), visit);
    byId("caption").textContent = `${labelOf(frame) ?? "skipped"}: ${frame.name}`;
    pictureOf(frame.id, "large").then(address => frame.id === current && (byId("large").src = address));
  }
  const item = byId(visit ? "visit" : "grid").querySelector(".current");
  if (item !== lastItem) item?.scrollIntoView({ block: "nearest", inline: "nearest" });
  lastItem = item;
}

async function loadStatus() {
  const status = await ask("/status");
  if (JSON.stringify(status) === lastStatus) return;
  lastStatus = JSON.stringify(status);
  byId("progress").textContent = status.progress;
  byId("advice").replaceChildren(...status.advice.map(line => element("li", {}, line)));
  byId("counts").replaceChildren(
    ...status.classes.map(({ name, checked, suggested }) => {
      const cells = [element("button", { onclick: () => see(name) }, name), checked, suggested];
      return element("tr", {}, ...cells.map(cell => element("td", {}, cell)));
    }),
  );
  const names = status.classes.map(each => each.name);
  if (JSON.stringify(names) === JSON.stringify(classes)) return;
  classes = names;
  byId("names").replaceChildren(...names.map(value => element("option", { value })));
  byId("classes").replaceChildren(
    ...names.map((name, at) => {
      const key = CLASS_KEYS[at] ? [" ", element("kbd", {}, CLASS_KEYS[at])] : [];
      return element("button", { onclick: () => move(name) }, name, ...key);
    }),
  );
}

async function showGrid(next) {
  for (const address of pictures.values()) address.then(URL.revokeObjectURL);
  pictures.clear();
  selected.clear();
  main.scrollTop = 0;
  [grid, visit, current, moved, earlierMoves] = [next, null, next.frames[0]?.id, new Map(), []];
  draw();
  await Promise.all([loadStatus(), ...grid.frames.map(frame => pictureOf(frame.id, "small"))]);
}

async function nextGrid() {
  await showGrid(await ask(wanted === null ? "/grid" : `/grid?class=${encodeURIComponent(wanted)}`));
  wanted = null;
}

const see = name =>
  act(async () => {
    if (moved.size) await save([]);
    wanted = name;
    await nextGrid();
  });

function save(accepted) {
  const labels = new Map([...accepted.map(frame => [frame.id, frame.label]), ...moved]);
  return ask("/checks", { labels: Object.fromEntries(labels) });
}

function toggle() {
  if (!selected.delete(current)) selected.add(current);
}

function move(label, ids = selected.size ? [...selected] : [current]) {
  if (isBusy || !shown().length) return;
  earlierMoves.push(new Map(moved));
  for (const id of ids) {
    const isBack = grid.frames.some(frame => frame.id === id && frame.label === label);
    if (isBack) moved.delete(id);
    else moved.set(id, label);
  }
  selected.clear();
  draw();
}

function step(frames) {
  const at = shown().findIndex(frame => frame.id === current) + frames;
  current = shown()[at]?.id ?? current;
  draw();
}

const enlarge = () =>
  act(async () => {
    if (!grid.frames.length) return;
    const own = new Map(grid.frames.map(frame => [frame.id, frame]));
    visit = (await ask(`/frames/${current}/visit`)).map(frame => own.get(frame.id) ?? frame);
    visit.opener = current;
    selected.clear();
  });

function closeView() {
  if (visit) [current, visit] = [visit.opener, null];
  else selected.clear();
  draw();
}

function hasSeenAll() {
  const last = byId("grid").lastChild?.firstChild.getBoundingClientRect();
  grid.isSeen ||= !last || last.top + 0.9 * last.height <= main.getBoundingClientRect().bottom;
  byId("accept").firstChild.textContent = grid.isSeen ? "Accept " : "More ";
  return grid.isSeen;
}

function accept() {
  if (visit) return closeView();
  if (byId("accept").disabled) return;
  // A frame that nobody has seen must not count as checked.
  if (!hasSeenAll()) return main.scrollBy(0, 0.8 * main.clientHeight);
  act(async () => {
    await save(grid.frames);
    await nextGrid();
  });
}

function undo() {
  if (earlierMoves.length) return act(() => (moved = earlierMoves.pop()));
  act(async () => showGrid(await ask("/undo", {})));
}

const columns = () => getComputedStyle(byId("grid")).gridTemplateColumns.split(" ").length;
const neighbour = steps => classes.at((classes.indexOf(grid.label) + steps) % classes.length);
const KEYS = {
  Enter: accept,
  ArrowLeft: () => step(-1),
  ArrowRight: () => step(1),
  ArrowUp: () => visit || step(-columns()),
  ArrowDown: () => visit || step(columns()),
  " ": () => (toggle(), draw()),
  Escape: closeView,
  "/": () => byId("name").focus(),
  "[": () => see(neighbour(-1)),
  "]": () => see(neighbour(1)),
  s: event => move(null, event.shiftKey ? shown().map(frame => frame.id) : undefined),
  u: undo,
  v: () => (visit ? closeView() : enlarge()),
};

addEventListener("keydown", event => {
  if (event.target === byId("name")) return event.key === "Escape" && event.target.blur();
  const isForButton = event.target.matches("button") && ["Enter", " "].includes(event.key);
  if (isForButton || event.metaKey || (event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph")) return;
  const label = classes[CLASS_KEYS.indexOf(event.key)];
  const action = label === undefined ? (KEYS[event.key] ?? KEYS[event.key.toLowerCase()]) : () => move(label);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action(event);
});

// After a click, Enter must still accept, and not press that button again.
addEventListener("click", event => event.detail && event.target.closest("button")?.blur());
addEventListener("beforeunload", event => moved.size && event.preventDefault());

byId("naming").onsubmit = async event => {
  event.preventDefault();
  let label;
  await act(async () => {
    label = await ask("/classes", { name: byId("name").value });
    await loadStatus();
  });
  if (label === undefined) return;
  byId("name").value = "";
  byId("name").blur();
  // A new class takes only frames that were selected for it.
  if (selected.size || visit || !label.is_new) move(label.name);
};
main.onscroll = onresize = hasSeenAll;
byId("accept").onclick = accept;
byId("undo").onclick = undo;
byId("close").onclick = closeView;
byId("enlarge").onclick = KEYS.v;
byId("skip").onclick = () => move(null);

async function poll() {
  if (grid.frames.length || moved.size) await loadStatus().catch(error => (byId("notice").textContent = error.message));
  else await act(nextGrid);
  setTimeout(poll, grid.frames.length ? POLL_MS : POLL_MS / 4);
}
poll();
