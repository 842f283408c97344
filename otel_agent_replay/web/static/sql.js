import { query } from "./base.js";

const form = query("#query");
const run = query("button", form);

form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
form.addEventListener("submit", ({ submitter }) => (run.disabled = !submitter?.hasAttribute("formaction")));
addEventListener("pageshow", () => (run.disabled = false));
form.q.setSelectionRange(form.q.value.length, form.q.value.length);
