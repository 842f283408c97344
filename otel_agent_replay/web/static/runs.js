// The list: filters, new runs as they arrive, excerpts, and picking two runs to compare.
import { queryAll, query, onKeys, parseHtml } from "./base.js";

const POLL_MS = 2000;
const main = query("main");
const filters = query("#filters");
const excerpts = new Map();
const keyOf = (row) => `${row.dataset.run} ${row.dataset.steps}`;

async function showExcerpts() {
  const rows = queryAll("tr[data-run]");
  const fill = () => {
    for (const row of rows) {
      const excerpt = excerpts.get(keyOf(row));
      for (const cell of queryAll("[data-part]", row)) {
        cell.textContent = excerpt?.[cell.dataset.part] ?? (excerpt && !excerpt.question ? cell.dataset.otherwise : "");
      }
    }
  };
  fill();
  const missing = rows.filter((row) => !excerpts.has(keyOf(row)));
  if (!missing.length) return;
  const response = await fetch(`/excerpts?${new URLSearchParams(missing.map((row) => ["run", row.dataset.run]))}`);
  if (!response.ok) return;
  const fetched = await response.json();
  for (const row of missing) excerpts.set(keyOf(row), fetched[row.dataset.run]);
  fill();
}

function replaceResults(fresh) {
  const known = new Set(queryAll("tr[data-run]").map((row) => row.dataset.run));
  const picked = new Set(queryAll(".pick :checked").map((box) => box.id));
  const focused = document.activeElement.id;
  query("#results").replaceWith(query("#results", fresh));
  for (const dropdown of queryAll("select", filters)) {
    if (dropdown !== document.activeElement) dropdown.replaceWith(fresh.getElementById(dropdown.id));
  }
  for (const row of queryAll("tr[data-run]")) row.classList.toggle("arrived", !known.has(row.dataset.run));
  for (const box of queryAll(".pick input")) box.checked = picked.has(box.id);
  document.getElementById(focused)?.focus({ preventScroll: true });
  showPicked();
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "If-None-Match": main.dataset.version } });
  if (response.status === 304) return;
  if (response.status === 401 || response.status === 403) return location.reload(); // The page asks to sign in.
  if (!response.ok) throw new Error(response.statusText);
  const fresh = parseHtml(await response.text());
  main.dataset.version = query("main", fresh).dataset.version;
  if (Boolean(filters) !== Boolean(query("#filters", fresh))) return location.reload();
  if (!filters) return;
  replaceResults(fresh);
  await showExcerpts();
}

async function poll() {
  const started = performance.now();
  const isLive = document.hidden || (await refresh().then(() => true, () => false));
  const badge = query("#live");
  if (badge) [badge.textContent, badge.dataset.word] = isLive ? ["live", "ok"] : ["not connected", "uncertain"];
  // The slower the search, the less often it is repeated.
  setTimeout(poll, Math.max(POLL_MS, 5 * (performance.now() - started)));
}

function showPicked() {
  const count = queryAll(".pick :checked").length;
  query("#picked").hidden = !count;
  query("#picked span").textContent = { 1: "Tick one more run", 2: "2 runs" }[count] ?? "Tick just two runs";
  query("#picked button").disabled = count !== 2;
}

function moveFocus(offset) {
  const rows = queryAll("tr[data-run]");
  const index = rows.indexOf(document.activeElement.closest("tr"));
  query(".name", rows[index + offset] ?? rows[Math.max(index, 0)] ?? main)?.focus();
}

const navigate = (fields) => {
  main.setAttribute("aria-busy", "true");
  location.href = `/?${new URLSearchParams([...fields].filter(([, value]) => value))}`;
};

if (filters) {
  filters.addEventListener("submit", (event) => {
    event.preventDefault();
    navigate(new FormData(filters));
  });
  filters.addEventListener("change", ({ target }) => {
    if (!target.matches("select")) return;
    if (target.name === "since") filters.until.value = "";
    filters.requestSubmit();
  });
  query("#period").addEventListener("submit", (event) => {
    event.preventDefault();
    navigate(new Map([...new FormData(filters), ...new FormData(event.target)]));
  });
  query("#picked").addEventListener("submit", (event) => {
    event.preventDefault();
    const started = (box) => box.closest("tr").dataset.started;
    const boxes = queryAll(".pick :checked").sort((one, other) => started(one).localeCompare(started(other)));
    const olderFirst = boxes.map((box) => ["run", box.value]);
    location.href = `/compare?${new URLSearchParams(olderFirst)}`;
  });
  main.addEventListener("change", showPicked);
  main.addEventListener("click", ({ target }) => {
    if (target.id === "thorough") main.setAttribute("aria-busy", "true");
    const row = target.closest("tr[data-run]");
    if (row && !target.closest("a, .pick") && getSelection().isCollapsed) query(".name", row).click();
  });
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) filters.reset(); // After Back, the boxes must again describe these rows.
    main.removeAttribute("aria-busy");
    showPicked();
  });
  onKeys({
    "/": () => filters.q.focus(),
    ArrowDown: () => moveFocus(1),
    ArrowUp: () => moveFocus(-1),
    c: () => query("#picked button").click(),
    x: () => query("tr:focus-within .pick input")?.click(),
  });
  showExcerpts();
}
if ("live" in main.dataset) setTimeout(poll, query("[data-unfinished]") ? POLL_MS / 4 : POLL_MS);
