// One run: stepping through the tree, loading the pane, and turning an edit into a fork command.
import { all, one, onKeys, parsed } from "./base.js";

const tree = one("#tree");
const pane = one("#pane");
const rows = all("[role=treeitem]", tree);
const [find, routine] = [one("#find"), one("#routine")];
const wordsOf = (row) => `${one(".kind", row).title} ${one(".words", row).textContent}`.toLowerCase();
const levelOf = (row) => Number(row.getAttribute("aria-level"));
const current = () => one("[aria-selected=true]", tree);
const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";
let isLoading = false;

function parentOf(row) {
  return rows.slice(0, rows.indexOf(row)).findLast((other) => levelOf(other) < levelOf(row));
}

// A filter looks into folded steps too. The chosen step always shows.
function arrange() {
  const [wanted, chosen] = [find.value.trim().toLowerCase(), current()];
  let foldedBelow = Infinity;
  for (const row of rows) {
    const isFolded = levelOf(row) > foldedBelow;
    if (!isFolded) foldedBelow = row.ariaExpanded === "false" ? levelOf(row) : Infinity;
    const isLeftOut = wanted ? !wordsOf(row).includes(wanted) : isFolded;
    const hidden = row !== chosen && (isLeftOut || ("routine" in row.dataset && !routine.checked));
    if (row.hidden !== hidden) row.hidden = hidden;
  }
}

function fold(row, isOpen) {
  row.ariaExpanded = isOpen;
  arrange();
}

function select(row) {
  for (const [each, isChosen] of [[current(), false], [row, true]]) {
    each.ariaSelected = isChosen;
    each.tabIndex = isChosen ? 0 : -1;
  }
  for (let outer = parentOf(row); outer?.ariaExpanded; outer = parentOf(outer)) outer.ariaExpanded = true;
  arrange();
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
}

// One request at a time, so a key that is held down skips the steps in between.
async function loadPane() {
  if (isLoading) return;
  isLoading = true;
  pane.setAttribute("aria-busy", "true");
  for (let shown; shown !== location.search; ) {
    shown = location.search;
    try {
      const response = await fetch(`${location.pathname}/pane${shown}`);
      if (!response.ok) return location.reload(); // The whole page says what is wrong.
      pane.replaceChildren(...parsed(await response.text()).body.childNodes);
    } catch {
      pane.replaceChildren(one("#unreachable").content.cloneNode(true));
    }
    pane.scrollTop = 0;
  }
  pane.removeAttribute("aria-busy");
  isLoading = false;
}

function showAddress() {
  const row = rows.find((each) => each.dataset.step === (parameter("step") || "0"));
  if (!row) return location.reload();
  select(row);
  loadPane();
}

function setAddress(changes, how = "replaceState") {
  const sieve = { find: find.value, routine: routine.checked && "1" };
  const wanted = Object.entries({ step: parameter("step"), tab: parameter("tab"), ...sieve, ...changes });
  const address = new URL(location.pathname, location.href);
  address.search = new URLSearchParams(wanted.filter(([, value]) => value && value !== "0"));
  history[how](null, "", address);
}

function go(changes, how) {
  setAddress(changes, how);
  showAddress();
}

function nextMarked() {
  const at = rows.indexOf(current()) + 1;
  return [...rows.slice(at), ...rows.slice(0, at)].find((row) => one(".badge", row));
}

const choose = (row) => void (row && go({ step: row.dataset.step }));
const shownRows = () => rows.filter((row) => !row.hidden);
const neighbour = (by) => shownRows()[shownRows().indexOf(current()) + by];
// In the pane, these keys scroll.
const outsidePane = (action) => (event) => !pane.contains(event.target) && action();

onKeys({
  ArrowDown: outsidePane(() => choose(neighbour(1))),
  ArrowUp: outsidePane(() => choose(neighbour(-1))),
  j: () => choose(neighbour(1)),
  k: () => choose(neighbour(-1)),
  Home: outsidePane(() => choose(rows[0])),
  End: outsidePane(() => choose(shownRows().at(-1))),
  ArrowLeft: outsidePane(() => (current().matches("[aria-expanded=true]") ? fold(current(), false) : choose(parentOf(current())))),
  ArrowRight: outsidePane(() => (current().matches("[aria-expanded=false]") ? fold(current(), true) : choose(current().ariaExpanded && neighbour(1)))),
  Enter: (event) => tree.contains(event.target) && pane.focus(),
  n: () => choose(nextMarked()),
  "/": () => find.focus(),
  Escape: () => current().focus(),
  1: () => go({ tab: "" }),
  2: () => go({ tab: "replay" }),
  3: () => go({ tab: "raw" }),
});

one("main").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link?.pathname !== location.pathname || link.target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (event.target.closest(".twist")) link.ariaExpanded = link.ariaExpanded === "false";
  if (tree.contains(link)) choose(link);
  else go({ step: "", tab: "", ...Object.fromEntries(new URLSearchParams(link.search)) }, "pushState");
});
addEventListener("popstate", showAddress);
one(".sieve").addEventListener("input", () => {
  setAddress({});
  arrange();
});
find.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== "ArrowDown") return;
  event.preventDefault();
  choose(shownRows().find((row) => wordsOf(row).includes(find.value.trim().toLowerCase())));
});

let typing;
pane.addEventListener("input", ({ target: edit }) => {
  const [note, fork] = [one("#fork-note"), one("#fork")];
  one("button", fork).disabled = true; // The command is out of date.
  clearTimeout(typing);
  typing = setTimeout(async () => {
    const body = edit.value;
    const answer = await fetch(edit.dataset.action, { method: "POST", body })
      .then((response) => response.json())
      .catch(() => ({ problem: "The command could not be made. Reload the page, and try again." }));
    if (body !== edit.value) return;
    note.textContent = answer.problem ?? "";
    note.hidden = !answer.problem;
    fork.hidden = !answer.command;
    one("code", fork).textContent = answer.command ?? "";
    one("button", fork).disabled = false;
  }, 150);
});

[find.value, routine.checked] = [parameter("find"), Boolean(parameter("routine"))];
arrange();
tree.scrollTop = current().offsetTop - tree.offsetTop - tree.clientHeight / 2;
