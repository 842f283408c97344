"use strict";
/** Reports what the agent does to files, which a replay compares. */

const channel = require("../channel.js");
const scopes = require("../scope.js");

/** @typedef {import("./binding.js").Use} Use */

const CHUNK_BYTES = 2 ** 20;
const DEFAULT_MODE = 0o666;
let lastFile = 0;

/** A file that is open for writing. Each write counts for the step that made it, since a replay may skip a tool. */
class WrittenFile {
  /**
   * @param {Use} use
   * @param {number} flags
   * @param {unknown} [mode]
   */
  constructor(use, flags, mode = DEFAULT_MODE) {
    this.file = ++lastFile;
    channel.queue({ type: "write_open", ...use, file: this.file, flags });
    if (mode !== DEFAULT_MODE) this.change("chmod", mode);
  }

  /** @param {Uint8Array} bytes */
  write(bytes) {
    const inside = scopes.current()?.inside;
    for (let start = 0; inside !== undefined && start < bytes.length; start += CHUNK_BYTES) {
      channel.queue({ type: "write", file: this.file, inside }, bytes.subarray(start, start + CHUNK_BYTES));
    }
  }

  /**
   * Writes a text in parts, so that no copy of all of it is made.
   * @param {string} text
   */
  writeText(text) {
    for (let start = 0, end; start < text.length; start = end) {
      end = start + CHUNK_BYTES;
      if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end++; // Keeps a surrogate pair together.
      this.write(Buffer.from(text.slice(start, end)));
    }
  }

  /**
   * @param {string} action
   * @param {unknown} detail
   */
  change(action, detail) {
    const inside = scopes.current()?.inside;
    if (inside !== undefined) channel.send({ type: "write", file: this.file, inside, action, detail });
  }

  close() {
    channel.send({ type: "write_close", file: this.file });
  }
}

/**
 * Reports an attempt to change a path.
 * @param {Use} use
 * @param {string} action
 * @param {{ target?: string, detail?: unknown }} [fields]
 */
function change(use, action, fields) {
  if (use.author !== null) channel.send({ type: "change", ...use, action, ...fields });
}

module.exports = { WrittenFile, change };
