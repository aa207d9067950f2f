import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

// Modules that tests/js runs without a browser.
const STATE_MODULES = "static/js/workspace/state/**";
const SYNC_MODULES = "static/js/workspace/sync/**";

const { "shared-node-browser": sharedGlobals } = globals;
const domGlobals = [
  ...Object.keys(globals.browser).filter((name) => !(name in sharedGlobals)),
  "localStorage",
  "sessionStorage",
];

/** Returns rules that forbid DOM globals, and every import whose path does not match `allowedPathPattern`. */
function buildDomFreeRules(allowedPathPattern) {
  const message = "This module must not depend on the DOM. Pass the dependency in from main.js.";
  return {
    "no-restricted-globals": [
      "error",
      { globals: [...new Set(domGlobals)].map((name) => ({ name, message })), checkGlobalObject: true },
    ],
    "no-restricted-imports": ["error", { patterns: [{ regex: `^(?!(${allowedPathPattern})$)`, message }] }],
  };
}

export default defineConfig([
  globalIgnores(["*", "!static/", "static/vendor/", "!tests/", "!eslint.config.js"]),
  js.configs.recommended,
  { rules: { "no-unused-vars": ["error", { varsIgnorePattern: "^_$", argsIgnorePattern: "^_$" }] } },
  {
    files: ["static/js/**"],
    languageOptions: { globals: globals.browser },
    // Properties of `window` that would hide a misspelled or missing local variable from no-undef.
    rules: {
      "no-restricted-globals": [
        "error",
        "close",
        "event",
        "find",
        "length",
        "name",
        "open",
        "origin",
        "status",
        "stop",
        "top",
      ],
    },
  },
  { files: [STATE_MODULES], rules: buildDomFreeRules("\\./[\\w-]+\\.js") },
  {
    files: [SYNC_MODULES],
    rules: buildDomFreeRules("(\\.|\\.\\./state)/[\\w-]+\\.js|\\.\\./\\.\\./common/api-error\\.js"),
  },
  { files: ["tests/js/**"], languageOptions: { globals: globals.nodeBuiltin } },
]);
