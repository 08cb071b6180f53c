// Commands to paste into a shell. Each names this broker, since the terminal's default may be another.

import { element } from "./dom.js";

export const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

/** After a blank, a name that starts with a dash would be read as a flag. */
export const topicOption = (name) => `--topic${name.startsWith("-") ? "=" : " "}${quoted(name)}`;

/** The page's own address replaces the one that the broker saw, which a proxy may have changed. */
export function drawCommand(command) {
  const address = `${location.hostname}:${location.port || (location.protocol === "https:" ? 443 : 80)}`;
  return element("code.command", `${command.replace(/ --bootstrap-server \S+$/, "")} --bootstrap-server ${quoted(address)}`);
}

export const drawNote = (note) => element(".note", element("p", note.message), note.command && drawCommand(note.command));
