"use strict";
const REFRESH_MS = 2000;
const NAMES_SHOWN = 8;
const find = selector => document.querySelector(selector);
const count = number => number.toLocaleString();
const percent = share => `${Math.round(100 * share)}%`;
const time = seconds => (seconds ? new Date(1000 * seconds).toLocaleString() : "never");
let timer;

// Strings become text nodes, so users' names are never read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const marked = (className, text) => make("span", { className }, text);
const noted = (text, ...notes) => make("div", {}, text, ...notes.filter(Boolean).map(note => make("small", {}, note)));
const row = (...cells) => make("tr", {}, ...cells.map(cell => make("td", {}, cell)));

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
  return row(source.name, source.kind, state, time(source.last_frame), ...counts);
}

function subscriptionRow(each) {
  const wants = each.classes ? listed(each.classes) : `all but ${listed(each.except)}`;
  const speed = each.speed ?? `exit ${each.exit}, within ${each.budget_us} µs`;
  const rule = each.recall ? `${each.pooled ? "pooled " : ""}recall ${each.recall}` : `top-1, ${speed}`;
  const delivery = each.problem ? marked("bad", each.problem) : (each.deliver?.url ?? "pull");
  const skipped = Object.entries(each.skipped).map(([reason, frames]) => `${count(frames)} ${reason}`);
  const held = each.hold_back && `holds back ${listed(each.hold_back)}, at recall ${each.hold_back_recall}`;
  const unwanted = each.unwanted_forwarded != null && `forwards ${percent(each.unwanted_forwarded)} of the unwanted`;
  const counts = [count(each.backlog), count(each.forwarded), skipped.join(", ") || "0"];
  return row(each.name, noted(wants, held), noted(rule, each.promise, unwanted), delivery, ...counts);
}

function recentItem(frame) {
  const takers = frame.forwarded_to;
  return make(
    "li",
    {},
    make("img", { src: frame.thumbnail, alt: "" }),
    make("b", {}, `${frame.label}, ${percent(frame.confidence)}`),
    frame.unfamiliar ? marked("bad", "unfamiliar") : "",
    takers.length ? marked("good", `to ${listed(takers)}`) : marked("", "dropped"),
    frame.missed_by.length ? marked("bad", `missed by ${listed(frame.missed_by)}`) : "",
    make("small", {}, frame.source),
    make("small", {}, time(frame.captured)),
  );
}

function show({ problems, model, totals, sources, subscriptions, recent }) {
  const share = totals.bytes_saved / Math.max(1, totals.bytes_saved + totals.bytes_forwarded);
  const figures = {
    "frames since the start": count(totals.frames_accepted),
    forwarded: count(totals.frames_forwarded),
    [`bytes saved, ${Math.floor(100 * share)}%`]: bytes(totals.bytes_saved),
    backlog: count(subscriptions.reduce((sum, each) => sum + each.backlog, 0)),
  };
  const tile = ([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value));
  find("#problems").replaceChildren(...problems.map(problem => make("p", {}, problem)));
  find("#totals").replaceChildren(...Object.entries(figures).map(tile));
  find("#sources").replaceChildren(...sources.map(sourceRow));
  find("#subscriptions").replaceChildren(...subscriptions.map(subscriptionRow));
  find("#recent").replaceChildren(...recent.map(recentItem));
  const exits = model.exit_us.map(Math.round).join(", ");
  find("#model").textContent = `The model knows ${listed(model.classes)}. Its exits take ${exits} µs on ${model.target}.`;
}

function signOut(reason = "") {
  sessionStorage.removeItem("token");
  for (const part of document.querySelectorAll("main [id]")) part.replaceChildren();
  setSignedIn(false, reason);
}

function setSignedIn(isSignedIn, notice) {
  find("form").hidden = isSignedIn;
  find("main").hidden = find("#leave").hidden = !isSignedIn;
  find("#notice").textContent = notice;
}

async function refresh() {
  const token = sessionStorage.getItem("token");
  if (!token || /[^!-~]/.test(token)) return signOut(token ? "A token is one word of plain ASCII." : "");
  try {
    const headers = { Authorization: `Bearer ${token}` };
    const response = await fetch("v1/status", { headers, signal: AbortSignal.timeout(15 * REFRESH_MS) });
    const reply = await response.json();
    if (token !== sessionStorage.getItem("token")) return;
    if (response.status === 401 || response.status === 403) return signOut("That is no admin token of this gateway.");
    if (response.ok) show(reply);
    setSignedIn(true, reply.error ?? "");
  } catch {
    find("#notice").textContent = "The gateway does not answer, so this page is out of date. Trying again.";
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
find("#leave").addEventListener("click", () => signOut());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
