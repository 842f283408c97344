import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".venv*/", ".tools/", "dist/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["otel_agent_replay/bridge/node/**"], languageOptions: { sourceType: "commonjs" } },
  { files: ["otel_agent_replay/web/**"], languageOptions: { globals: globals.browser } },
];
