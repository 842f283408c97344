// The list: filters, new runs as they arrive, excerpts, and picking two runs to compare.
import { all, one, onKeys, parsed } from "./base.js";

const PAUSE_MS = 2000;
const main = one("main");
const filters = one("#filters");
const excerpts = new Map();
const keyOf = (row) => `${row.dataset.run} ${row.dataset.steps}`;

async function showExcerpts() {
  const rows = all("tr[data-run]");
  const fill = () => {
    for (const row of rows) {
      const said = excerpts.get(keyOf(row));
      for (const cell of all("[data-part]", row)) {
        cell.textContent = said?.[cell.dataset.part] ?? (said && !said.question ? cell.dataset.otherwise : "");
      }
    }
  };
  fill();
  const wanted = rows.filter((row) => !excerpts.has(keyOf(row)));
  if (!wanted.length) return;
  const response = await fetch(`/excerpts?${new URLSearchParams(wanted.map((row) => ["run", row.dataset.run]))}`);
  if (!response.ok) return;
  const found = await response.json();
  for (const row of wanted) excerpts.set(keyOf(row), found[row.dataset.run]);
  fill();
}

function replaceResults(fresh) {
  const known = new Set(all("tr[data-run]").map((row) => row.dataset.run));
  const picked = new Set(all(".pick :checked").map((box) => box.id));
  const focused = document.activeElement.id;
  one("#results").replaceWith(one("#results", fresh));
  for (const select of all("select", filters)) {
    if (select !== document.activeElement) select.replaceWith(fresh.getElementById(select.id));
  }
  for (const row of all("tr[data-run]")) row.classList.toggle("arrived", !known.has(row.dataset.run));
  for (const box of all(".pick input")) box.checked = picked.has(box.id);
  document.getElementById(focused)?.focus({ preventScroll: true });
  showPicked();
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "If-None-Match": main.dataset.version } });
  if (response.status === 304) return;
  if (!response.ok) throw new Error(response.statusText);
  const fresh = parsed(await response.text());
  main.dataset.version = one("main", fresh).dataset.version;
  if (Boolean(filters) !== Boolean(one("#filters", fresh))) return location.reload();
  if (!filters) return;
  replaceResults(fresh);
  await showExcerpts();
}

async function stayLive() {
  const began = performance.now();
  const isLive = document.hidden || (await refresh().then(() => true, () => false));
  const badge = one("#live");
  if (badge) [badge.textContent, badge.dataset.word] = isLive ? ["live", "ok"] : ["not connected", "uncertain"];
  // A slow search is repeated seldom.
  setTimeout(stayLive, Math.max(PAUSE_MS, 5 * (performance.now() - began)));
}

function showPicked() {
  const count = all(".pick :checked").length;
  one("#picked").hidden = !count;
  one("#picked span").textContent = count === 2 ? "2 runs" : count === 1 ? "Tick one more run" : "Tick just two runs";
  one("#picked button").disabled = count !== 2;
}

function moveFocus(by) {
  const rows = all("tr[data-run]");
  const at = rows.indexOf(document.activeElement.closest("tr"));
  one(".name", rows[at + by] ?? rows[Math.max(at, 0)] ?? main)?.focus();
}

const go = (fields) => {
  main.setAttribute("aria-busy", "true");
  location.href = `/?${new URLSearchParams([...fields].filter(([, value]) => value))}`;
};

if (filters) {
  filters.addEventListener("submit", (event) => {
    event.preventDefault();
    go(new FormData(filters));
  });
  filters.addEventListener("change", ({ target }) => {
    if (!target.matches("select")) return;
    if (target.name === "since") filters.until.value = "";
    sessionStorage.focused = target.id;
    filters.requestSubmit();
  });
  one("#picked").addEventListener("submit", (event) => {
    event.preventDefault();
    const olderFirst = all(".pick :checked").reverse().map((box) => ["run", box.value]);
    location.href = `/compare?${new URLSearchParams(olderFirst)}`;
  });
  main.addEventListener("change", showPicked);
  main.addEventListener("click", ({ target }) => {
    if (target.id === "thorough") main.setAttribute("aria-busy", "true");
    const row = target.closest("tr[data-run]");
    if (row && !target.closest("a, .pick") && getSelection().isCollapsed) one(".name", row).click();
  });
  addEventListener("pageshow", () => {
    main.removeAttribute("aria-busy");
    showPicked();
  });
  onKeys({
    "/": () => filters.q.focus(),
    ArrowDown: () => moveFocus(1),
    ArrowUp: () => moveFocus(-1),
    c: () => one("#picked button").click(),
    x: () => one("tr:focus-within .pick input")?.click(),
  });
  document.getElementById(sessionStorage.focused)?.focus();
  delete sessionStorage.focused;
  showExcerpts();
}
if ("live" in main.dataset) setTimeout(stayLive, one("[data-unfinished]") ? PAUSE_MS / 4 : PAUSE_MS);
