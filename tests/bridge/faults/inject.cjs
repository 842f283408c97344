// Loaded before the preload. Each hook in turn throws before its work, throws after it, and works.
const { writeSync } = require("node:fs");
const { isPromise } = require("node:util").types;

const { PRELOAD_DIRECTORY, FIRST_FAULT = 0, FAULTY_FILE = "" } = process.env;
const guards = require(`${PRELOAD_DIRECTORY}/guard.js`);
const { guard } = guards;
const callsBySite = new Map();

function fail() {
  throw new Error("injected");
}

guards.guard = (hook) => {
  const frames = new Error().stack.split("\n").filter((frame) => frame.includes(PRELOAD_DIRECTORY));
  const frame = frames.find((frame) => !frame.includes("/intercept.js"));
  const site = /[\w/-]+\.js:\d+/.exec(frame.split(`${PRELOAD_DIRECTORY}/`)[1])[0];
  if (!site.startsWith(FAULTY_FILE)) return guard(hook);
  if (!callsBySite.has(site)) callsBySite.set(site, 0);
  let calls = callsBySite.get(site);
  return guard((...args) => {
    // Some hooks are installed only once several others have worked.
    if (globalThis.sparesTestedHooks && callsBySite.get(site)) return hook(...args);
    callsBySite.set(site, callsBySite.get(site) + 1);
    const turn = (Number(FIRST_FAULT) + calls++) % 3;
    if (turn === 0) fail();
    const result = hook(...args);
    if (turn === 2) return result;
    return isPromise(result) ? result.then(fail) : fail();
  });
};

process.once("beforeExit", () =>
  process.on("exit", () => writeSync(2, `calls: ${JSON.stringify(Object.fromEntries(callsBySite))}\n`)),
);
