// One run: stepping through the tree, loading the pane, and turning an edit into a fork command.
import { queryAll, query, onKeys, parseHtml } from "./base.js";

const tree = query("#tree");
const pane = query("#pane");
const rows = queryAll("[role=treeitem]", tree);
const [find, routine] = [query("#find"), query("#routine")];
const textOf = (row) => `${query(".kind", row).title} ${query(".words", row).textContent}`.toLowerCase();
const levelOf = (row) => Number(row.getAttribute("aria-level"));
const current = () => query("[aria-selected=true]", tree);
const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";
const needle = () => find.value.trim().toLowerCase();
const edits = new Map(); // Each edited result, by its editor's action.
let isLoading = false;
let contentMatches = { text: "", steps: new Set() };

function isMatch(row) {
  return textOf(row).includes(needle()) || (contentMatches.text === needle() && contentMatches.steps.has(row.dataset.step));
}

function parentOf(row) {
  return rows.slice(0, rows.indexOf(row)).findLast((other) => levelOf(other) < levelOf(row));
}

// Hides the rows that are folded or filtered out. The filter searches folded steps too, and the selected step always shows.
function updateVisibility() {
  const chosen = current();
  let foldedBelow = Infinity;
  for (const row of rows) {
    const isFolded = levelOf(row) > foldedBelow;
    if (!isFolded) foldedBelow = row.ariaExpanded === "false" ? levelOf(row) : Infinity;
    const isFilteredOut = needle() ? !isMatch(row) : isFolded;
    const hidden = row !== chosen && (isFilteredOut || ("routine" in row.dataset && !routine.checked));
    if (row.hidden !== hidden) row.hidden = hidden;
  }
}

// The tree holds only previews, so the server searches the content. One request runs at a time.
async function searchContent() {
  updateVisibility();
  if (tree.ariaBusy) return;
  tree.ariaBusy = true;
  while (needle() && contentMatches.text !== needle()) {
    const text = needle();
    const response = await fetch(`${location.pathname}/find?${new URLSearchParams({ q: text })}`).catch(() => null);
    if (!response?.ok) {
      loadPane(); // It says what is wrong.
      break;
    }
    contentMatches = { text, steps: new Set(await response.json()) };
  }
  tree.ariaBusy = null;
  updateVisibility();
}

function fold(row, isOpen) {
  row.ariaExpanded = isOpen;
  updateVisibility();
}

function highlight(row) {
  for (const [other, isChosen] of [[current(), false], [row, true]]) {
    other.ariaSelected = isChosen;
    other.tabIndex = isChosen ? 0 : -1;
  }
  for (let outer = parentOf(row); outer?.ariaExpanded; outer = parentOf(outer)) outer.ariaExpanded = true;
  updateVisibility();
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
}

// Loads the pane for the current URL. One request runs at a time, so a held key skips the steps in between.
async function loadPane() {
  if (isLoading) return;
  isLoading = true;
  pane.setAttribute("aria-busy", "true");
  for (let loaded; loaded !== location.search; ) {
    loaded = location.search;
    try {
      const response = await fetch(`${location.pathname}/pane${loaded}`);
      if (!response.ok) return location.reload(); // The whole page says what is wrong.
      pane.replaceChildren(...parseHtml(await response.text()).body.childNodes);
    } catch {
      pane.replaceChildren(query("#unreachable").content.cloneNode(true));
    }
    pane.scrollTop = 0;
    restoreEdit();
  }
  pane.removeAttribute("aria-busy");
  isLoading = false;
}

function showAddress() {
  const row = rows.find((other) => other.dataset.step === (parameter("step") || "0"));
  if (!row) return location.reload();
  highlight(row);
  loadPane();
}

function setAddress(changes, historyMethod = "replaceState") {
  const filter = { find: find.value, routine: routine.checked && "1" };
  const entries = Object.entries({ step: parameter("step"), tab: parameter("tab"), ...filter, ...changes });
  const address = new URL(location.pathname, location.href);
  address.search = new URLSearchParams(entries.filter(([, value]) => value && value !== "0"));
  history[historyMethod](null, "", address);
}

function navigate(changes, historyMethod) {
  setAddress(changes, historyMethod);
  showAddress();
}

function nextMarked() {
  const start = rows.indexOf(current()) + 1;
  return [...rows.slice(start), ...rows.slice(0, start)].find((row) => query(".badge", row));
}

function choose(row) {
  if (row) navigate({ step: row.dataset.step });
}

const visibleRows = () => rows.filter((row) => !row.hidden);
const neighbour = (offset) => visibleRows()[visibleRows().indexOf(current()) + offset];
// Wraps an action so that its key still scrolls when the pane has the focus.
const outsidePane = (action) => (event) => !pane.contains(event.target) && action();

function foldOrGoUp() {
  if (current().matches("[aria-expanded=true]")) fold(current(), false);
  else choose(parentOf(current()));
}

function unfoldOrGoDown() {
  if (current().matches("[aria-expanded=false]")) fold(current(), true);
  else if (current().ariaExpanded) choose(neighbour(1));
}

onKeys({
  ArrowDown: outsidePane(() => choose(neighbour(1))),
  ArrowUp: outsidePane(() => choose(neighbour(-1))),
  j: () => choose(neighbour(1)),
  k: () => choose(neighbour(-1)),
  Home: outsidePane(() => choose(rows[0])),
  End: outsidePane(() => choose(visibleRows().at(-1))),
  ArrowLeft: outsidePane(foldOrGoUp),
  ArrowRight: outsidePane(unfoldOrGoDown),
  Enter: (event) => tree.contains(event.target) && pane.focus(),
  n: () => choose(nextMarked()),
  "/": () => find.focus(),
  Escape: () => current().focus(),
  1: () => navigate({ tab: "" }),
  2: () => navigate({ tab: "replay" }),
  3: () => navigate({ tab: "raw" }),
});

query("main").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link?.pathname !== location.pathname || link.target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (event.target.closest(".toggle")) link.ariaExpanded = link.ariaExpanded === "false";
  if (tree.contains(link)) choose(link);
  else navigate({ step: "", tab: "", ...Object.fromEntries(new URLSearchParams(link.search)) }, "pushState");
});
addEventListener("popstate", showAddress);
query(".step-filter").addEventListener("input", () => {
  setAddress({});
  searchContent();
});
find.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== "ArrowDown") return;
  event.preventDefault();
  choose(visibleRows().find(isMatch));
});

function restoreEdit() {
  const edit = query("#edit");
  if (!edits.has(edit?.dataset.action)) return;
  edit.value = edits.get(edit.dataset.action);
  showForkCommand(edit);
}

let debounceTimer;
function showForkCommand(edit) {
  const [note, fork] = [query("#fork-note"), query("#fork")];
  query("button", fork).disabled = true; // The command is out of date.
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(async () => {
    const body = edit.value;
    const answer = await fetch(edit.dataset.action, { method: "POST", body })
      .then((response) => response.json())
      .catch(() => ({ problem: "The command could not be made. Reload the page, and try again." }));
    if (body !== edit.value) return;
    note.textContent = answer.problem ?? "";
    note.hidden = !answer.problem;
    fork.hidden = !answer.command;
    query("code", fork).textContent = answer.command ?? "";
    query("button", fork).disabled = false;
    fork.scrollIntoView({ block: "nearest" });
  }, 150);
}

pane.addEventListener("input", ({ target: edit }) => {
  edits.set(edit.dataset.action, edit.value);
  showForkCommand(edit);
});

[find.value, routine.checked] = [parameter("find"), Boolean(parameter("routine"))];
searchContent();
tree.scrollTop = current().offsetTop - tree.offsetTop - tree.clientHeight / 2;
