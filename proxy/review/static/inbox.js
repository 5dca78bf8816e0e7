// Keeps pages up to date, and adds keys. Every page works without it.
"use strict";

const QUICKEST_MS = 2000;
const changed = document.getElementById("changed");
const filters = document.querySelector("[data-filters]");
let lastAsked = 0;

async function fetchOk(url) {
  const response = await fetch(url);
  if (response.status === 401) location.assign(location.href); // which asks to sign in
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response;
}

async function refresh(regions) {
  const asked = ++lastAsked;
  const html = await (await fetchOk(location.href)).text();
  if (asked !== lastAsked) return; // the filters have changed since
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  for (const region of document.querySelectorAll(regions)) {
    const next = fresh.getElementById(region.id);
    if (next && !next.isEqualNode(region)) update(region, next);
  }
  if (!focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
  document.title = fresh.title;
}

// Only what differs is replaced, so that a click or a selection survives a change of age.
function update(node, next) {
  if (node.open) return; // the reviewer is in the middle of it
  const alike =
    node.cloneNode().isEqualNode(next.cloneNode()) &&
    node.childNodes.length === next.childNodes.length;
  if (!alike) return node.replaceWith(next);
  const children = [...next.childNodes];
  [...node.childNodes].forEach((child, index) => {
    if (!child.isEqualNode(children[index])) update(child, children[index]);
  });
}

// A signal's page never changes under the reviewer's finger. It only says that it is stale.
async function checkVersion() {
  const signal = await (await fetchOk(changed.dataset.watch)).json();
  changed.hidden = String(signal.version) === changed.dataset.version;
}

async function reporting(work) {
  const offline = document.getElementById("offline");
  try {
    await work();
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
}

// The slower the server answers, the less often it is asked.
async function repeat(work) {
  let pause = QUICKEST_MS;
  for (;;) {
    await new Promise((wake) => setTimeout(wake, pause));
    const began = performance.now();
    await reporting(work);
    const least = document.hidden ? 10 * QUICKEST_MS : QUICKEST_MS;
    pause = Math.min(Math.max(least, 10 * (performance.now() - began)), 30 * QUICKEST_MS);
  }
}

function applyFilters(event) {
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(filters)].filter(([, value]) => value));
  history.replaceState(null, "", `${location.pathname}?${query}`);
  for (const tab of filters.querySelectorAll("[data-status]")) {
    query.set("status", tab.dataset.status);
    tab.search = query;
  }
  reporting(() => refresh("[data-live]"));
}

function moveAmongRows(event) {
  const step = { j: 1, k: -1 }[event.key];
  const typing = event.target.closest("input, textarea, select");
  if (!step || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = [...document.querySelectorAll(".row")];
  rows[Math.max(0, rows.indexOf(document.activeElement) + step)]?.focus();
}

// A second press would only be told that the first one has decided.
function sendOnce(event) {
  if (event.target.method !== "post") return;
  if (event.target.ariaBusy === "true") event.preventDefault();
  event.target.ariaBusy = "true";
}

// What is typed outlasts a reload and a new sign-in, in this tab, until the form is sent.
function keepDraft(form) {
  const key = `draft ${form.dataset.draft}`;
  const fields = [...form.elements].filter((one) => one.matches("textarea, input:not([type=hidden])"));
  const isTyped = (one) => (one.type === "radio" ? one.checked : one.value !== one.defaultValue);
  const isFilled = "filled" in form.dataset; // by the server, from the form that it was sent
  const draft = (!isFilled && JSON.parse(sessionStorage.getItem(key))) || {};
  const save = (typed) => {
    for (const one of typed) draft[one.name] = one.value;
    sessionStorage.setItem(key, JSON.stringify(draft));
  };
  for (const one of fields.filter((one) => one.name in draft)) {
    if (one.type === "radio") one.checked = one.value === draft[one.name];
    else one.value = draft[one.name];
    if (isTyped(one)) one.closest("details")?.setAttribute("open", "");
  }
  if (isFilled) save(fields.filter((one) => (one.type === "radio" ? one.checked : one.value)));
  document.addEventListener("input", (event) => fields.includes(event.target) && save([event.target]));
  form.addEventListener("submit", () => sessionStorage.removeItem(key));
}

document.querySelectorAll("[data-draft]").forEach(keepDraft);
document.querySelector(".who")?.addEventListener("submit", () => sessionStorage.clear());
if (changed) repeat(checkVersion);
if (document.querySelector('[data-live=""]')) {
  repeat(() => refresh('[data-live=""], [data-live=along]'));
}
filters?.addEventListener("input", applyFilters);
filters?.addEventListener("submit", applyFilters);
document.addEventListener("keydown", moveAmongRows);
document.addEventListener("submit", sendOnce);
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
