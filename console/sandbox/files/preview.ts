// The start of a file, as text. A file's content is never opened as a page.
import { tell } from "../../dialogs";
import { h } from "../../dom";
import { bytes } from "../../format";
import type { FileEntry } from "../../types";
import { button } from "../../widgets";
import { pathIn } from "./paths";
import { type Destination, download } from "./transfers";

const PREVIEW = 256 * 1024;

/** `file` is what `entry` is once its links are followed. */
export async function preview(
  from: Destination,
  entry: FileEntry,
  file: FileEntry,
  signal: AbortSignal,
): Promise<void> {
  if (file.file_type !== "file") throw new Error(`“${entry.name}” is a device, a pipe or a socket, and has no text.`);
  // The kernel's files have no true size, so one more byte tells whether there is more.
  const start = await from.files.readStart(pathIn(file), PREVIEW + 1, signal);
  const isText = !start.includes(0);
  const isCut = start.length > PREVIEW;
  const text = new TextDecoder().decode(start.subarray(0, PREVIEW), { stream: isCut });
  const facts = [
    entry.symlink_target && `A link to ${entry.symlink_target}.`,
    isText && isCut && `Only the first ${bytes(PREVIEW)} are shown.`,
  ].filter(Boolean);
  const save = button("Download", () => void download(from, entry.name, file));
  tell(
    entry.name,
    h("p", { class: "file-facts" }, h("span", { class: "muted" }, facts.join(" ")), save),
    isText ? h("pre", { tabindex: 0 }, text || "(empty)") : h("p", {}, "This is not text."),
  );
}
