"use strict";
const REFRESH_MS = 2000;
const NAMES_SHOWN = 8;
const find = selector => document.querySelector(selector);
const count = number => number.toLocaleString();
const percent = share => `${Math.round(100 * share)}%`;
const time = seconds => new Date(1000 * seconds).toLocaleString();
const SKIPS = {
  quiet: "in its quiet time",
  unchanged: "an unchanged scene",
  unfamiliar: "unfamiliar, and the same as the last",
  bytes: "over its bytes for the hour",
  held_back: "held back",
  full: "no room",
};
let timer;
let isAsking = false;
let frames = new Map();

// Strings become text nodes, so users' names are never read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const marked = (className, text) => make("span", { className }, text);
const noted = (text, ...notes) => make("div", {}, text, ...notes.filter(Boolean).map(note => make("small", {}, note)));
const line = text => make("p", { key: text }, text);

function row(table, key, ...cells) {
  const columns = find(table).previousElementSibling.querySelectorAll("th");
  const made = cells.map(cell => make("td", {}, cell));
  made.forEach((cell, at) => (cell.dataset.column = columns[at].textContent.trim()));
  return make("tr", { key }, ...made);
}

const isSelected = node => !getSelection().isCollapsed && getSelection().containsNode(node, true);

// Only what has changed is replaced, and never what the reader has selected. Each item has a key.
function update(selector, items) {
  const parent = find(selector);
  const old = new Map([...parent.children].map(node => [node.key, node]));
  let next = null;
  for (const item of [...items].reverse()) {
    next = old.has(item.key) ? merged(old.get(item.key), item) : parent.insertBefore(item, next);
    old.delete(item.key);
  }
  for (const node of old.values()) if (!isSelected(node)) node.remove();
}

function merged(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (!isSelected(old)) {
    old.replaceWith(fresh);
    return fresh;
  }
  const parts = [...fresh.children];
  if (parts.length === old.children.length) [...old.children].forEach((part, at) => merged(part, parts[at]));
  return old;
}

function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return `${Number((number / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function listed(names) {
  const rest = names.length - NAMES_SHOWN;
  return names.slice(0, NAMES_SHOWN).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

function sourceRow(source) {
  let state = source.connected ? marked("good", "connected") : source.connected === false ? "connecting" : "";
  const problems = [source.problem, source.unfamiliar && "unfamiliar: its frames are unlike the model's photos"];
  if (problems.some(Boolean)) state = marked("bad", problems.filter(Boolean).join("; "));
  const counts = [source.frames, source.skipped, source.bad].map(count);
  const last = source.last_frame ? time(source.last_frame) : "none since the start";
  return row("#sources", source.name, source.name, source.kind, state, last, ...counts);
}

function subscriptionRow(each) {
  const classes = each.classes ? listed(each.classes) : each.except && `all but ${listed(each.except)}`;
  const states = Object.entries(each.states ?? {}).map(([source, state]) => `${source}: ${state}`);
  const wants = noted(
    each.state ? `the state${classes ? `, of ${classes}` : ""}` : classes,
    listed(states),
    each.sources && `from ${listed(each.sources)}`,
    each.model && `by the model ${each.model}`,
    each.hold_back && `holds back ${listed(each.hold_back)}, at recall ${each.hold_back_recall}`,
    each.context_seconds && `and ${each.context_seconds} s around; ${count(each.context_waiting)} frames wait`,
  );
  const speed = each.speed ?? `exit ${each.exit}, within ${each.budget_us} µs`;
  const rule = each.recall ? `${each.pooled ? "pooled " : ""}recall ${each.recall}` : `top-1, ${speed}`;
  const delivery = each.problem ? marked("bad", each.problem) : (each.deliver?.url ?? "pull");
  const skipped = Object.entries(each.skipped).map(([reason, frames]) => `${count(frames)} ${reason}`);
  const unwanted = each.unwanted_forwarded != null && `forwards ${percent(each.unwanted_forwarded)} of the unwanted`;
  const counts = [count(each.backlog), count(each.forwarded), skipped.join(", ") || "0"];
  return row("#subscriptions", each.name, each.name, wants, noted(rule, each.promise, unwanted), delivery, ...counts);
}

function caption(frame) {
  const why = ({ reason, matched }) => ({ matched: `matched ${matched}`, state: `now ${matched}` })[reason] ?? reason;
  const outcomes = [
    ...frame.sent.map(each => marked("good", `to ${each.to}: ${why(each)}`)),
    ...frame.skipped.map(each => marked(each.reason === "full" ? "bad" : "", `wanted by ${each.by}, but ${SKIPS[each.reason]}`)),
  ];
  const otherwise = frame.forwarded_to.length ? `sent before, to ${listed(frame.forwarded_to)}` : "not wanted";
  const more = outcomes.length - NAMES_SHOWN;
  return [
    make("b", {}, `${frame.label}, ${percent(frame.confidence)}`),
    frame.unfamiliar ? marked("bad", "unfamiliar") : "",
    ...(outcomes.length ? outcomes.slice(0, NAMES_SHOWN) : [marked("", otherwise)]),
    more > 0 ? marked("", `and ${more} more`) : "",
    make("small", {}, frame.source),
    make("small", {}, time(frame.captured)),
  ];
}

function frameItem(frame) {
  const picture = make("img", { src: frame.thumbnail, alt: "Enlarge" });
  return make("li", { key: frame.id }, make("button", { onclick: () => enlarge(frame) }, picture), ...caption(frame));
}

// The thumbnail is what the model saw. It stands in until the frame has come, or if that has gone.
async function enlarge(frame) {
  const picture = make("img", { src: frame.thumbnail, alt: "" });
  find("#enlarged").replaceChildren(picture, ...caption(frame));
  find("dialog").showModal();
  const response = await ask(`v1/status/frames/${frame.id}`).catch(() => null);
  if (!response?.ok) return;
  picture.src = URL.createObjectURL(await response.blob());
  picture.onload = () => URL.revokeObjectURL(picture.src);
}

function show({ problems, started, models, totals, sources, subscriptions, recent }) {
  const share = totals.bytes_saved / Math.max(1, totals.bytes_saved + totals.bytes_forwarded);
  const figures = {
    "frames since the start": count(totals.frames_accepted),
    "of them forwarded": count(totals.frames_forwarded),
    [`bytes saved, ${Math.floor(100 * share)}%`]: bytes(totals.bytes_saved),
    "backlog, of any age": count(subscriptions.reduce((sum, each) => sum + each.backlog, 0)),
  };
  const tile = ([name, value], key) => make("div", { key }, make("dt", {}, name), make("dd", {}, value));
  const since = `The gateway started at ${time(started)}. All counts begin there, but for the backlogs, which outlast it.`;
  const described = ([name, model]) =>
    `The model ${Object.keys(models).length > 1 ? `${name} ` : ""}knows ${listed(model.classes)}. ` +
    `Its exits take ${model.exit_us.map(Math.round).join(", ")} µs on ${model.target}.`;
  frames = new Map(recent.map(frame => [frame.id, { ...frames.get(frame.id), ...frame }]));
  const items = isForwarded => [...frames.values()].filter(frame => frame.forwarded_to.length > 0 === isForwarded).map(frameItem);
  update("#problems", problems.map(line));
  update("#totals", Object.entries(figures).map(tile));
  update("#since", [line(since)]);
  update("#sources", sources.map(sourceRow));
  update("#subscriptions", subscriptions.map(subscriptionRow));
  update("#forwarded", items(true));
  update("#dropped", items(false));
  update("#models", Object.entries(models).map(described).map(line));
}

function ask(path) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  return fetch(path, { headers, signal: AbortSignal.timeout(15 * REFRESH_MS) });
}

function setNotice(notice) {
  if (find("#notice").textContent !== notice) find("#notice").textContent = notice;
  find("main").classList.toggle("stale", Boolean(notice));
}

function signOut(reason = "") {
  sessionStorage.removeItem("token");
  frames.clear();
  find("dialog").close();
  for (const part of document.querySelectorAll("main [id]")) part.replaceChildren();
  setSignedIn(false, reason);
}

function setSignedIn(isSignedIn, notice) {
  find("form").hidden = isSignedIn;
  find("main").hidden = find("#leave").hidden = !isSignedIn;
  setNotice(notice);
}

async function refresh() {
  if (isAsking) return;
  const token = sessionStorage.getItem("token");
  if (!token || /[^!-~]/.test(token)) return signOut(token ? "A token is one word of plain ASCII." : "");
  isAsking = true;
  try {
    // A thumbnail crosses the link once.
    const response = await ask(`v1/status?seen=${[...frames.keys()]}`);
    const reply = await response.json();
    if (token !== sessionStorage.getItem("token")) return void setTimeout(() => sessionStorage.length && refresh());
    if (response.status === 401 || response.status === 403) return signOut("That is no admin token of this gateway.");
    if (response.ok) show(reply);
    setSignedIn(true, reply.error ?? "");
  } catch {
    setNotice("The gateway does not answer, so this page is out of date. Trying again.");
  } finally {
    isAsking = false;
  }
  clearTimeout(timer);
  // A hidden tab must not use a thin link.
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

find("form").addEventListener("submit", event => {
  event.preventDefault();
  sessionStorage.setItem("token", find("#token").value.trim());
  event.target.reset();
  refresh();
});
find("dialog").addEventListener("click", event => event.target.matches("dialog, button, img") && find("dialog").close());
find("#leave").addEventListener("click", () => signOut());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
