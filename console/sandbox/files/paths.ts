// Paths in a guest. A name need not be UTF-8, so a path is a string with one character for each byte.
import { toBase64 } from "../../api";
import type { FileEntry } from "../../types";

export type Path = string & { readonly bytes: unique symbol };

export const ROOT = "/" as Path;

const bytesOf = (path: Path): Uint8Array => Uint8Array.from(path, (one) => one.charCodeAt(0));

export const pathFromBase64 = (text: string): Path => atob(text) as Path;

export const pathFromText = (text: string): Path => pathFromBase64(toBase64(new TextEncoder().encode(text)));

export const textOf = (path: Path): string => new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytesOf(path));

export const isText = (path: Path): boolean => pathFromText(textOf(path)) === path;

export const inQuery = (path: Path): string =>
  Array.from(bytesOf(path), (one) => `%${one.toString(16).padStart(2, "0")}`).join("");

const either = (text: string, base64?: string): Path => (base64 ? pathFromBase64(base64) : pathFromText(text));

export const pathIn = (entry: FileEntry): Path => either(entry.path, entry.path_base64);

export const targetOf = (link: FileEntry): Path => either(link.symlink_target ?? "", link.symlink_target_base64);

export const parentOf = (path: Path): Path => path.slice(0, Math.max(path.lastIndexOf("/"), 1)) as Path;

/** `path` as seen from `directory`. It leaves `..` to the guest, which knows where links lead. */
export const join = (directory: Path, path: Path): Path =>
  (path.startsWith("/") ? path : `${directory.replace(/\/$/, "")}/${path}`) as Path;

/** An absolute path without `.` and `..`, taken by their text as a shell's `cd` does. */
export function normalize(path: Path): Path {
  const parts: string[] = [];
  for (const part of path.split("/")) {
    if (part === "..") parts.pop();
    else if (part && part !== ".") parts.push(part);
  }
  return `/${parts.join("/")}` as Path;
}
