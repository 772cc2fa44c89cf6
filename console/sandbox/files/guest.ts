// A sandbox's files, with the rights of one of its users. Every wait and every read has a bound.
import { ApiError, call, isNotFound, key, send } from "../../api";
import { bytes } from "../../format";
import type { ExecResult, FileEntries, FileEntry } from "../../types";
import { pathOf } from "../lifecycle";
import { inQuery, join, parentOf, type Path, pathFromBase64, pathIn, targetOf, textOf } from "./paths";

const PAGE = 1000;
const MAX_LINKS = 40;
const PATIENCE_MS = 30_000;
const MAX_DOWNLOAD = 2 ** 30;

/** Told how many bytes have passed. */
export type Progress = (count: number) => void;

/** Gives up on `work` when `signal` is aborted or the guest takes too long, as on a mount that hangs. */
async function patiently<T>(signal: AbortSignal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const late = AbortSignal.timeout(PATIENCE_MS);
  try {
    return await work(AbortSignal.any([signal, late]));
  } catch (error) {
    signal.throwIfAborted();
    if (late.aborted) throw new Error(`the sandbox has not answered in ${PATIENCE_MS / 1000} seconds`);
    throw brokenOff(error);
  }
}

/** A reply whose body is cut gives a TypeError, with each browser's own words. */
const brokenOff = (error: unknown): unknown =>
  error instanceof TypeError ? new Error("the sandbox could not read it to the end") : error;

export class GuestFiles {
  constructor(
    readonly sandbox: string,
    /** Empty for the template's user. */
    readonly user: string,
  ) {}

  async stat(path: Path, signal: AbortSignal): Promise<FileEntry> {
    return (await patiently(signal, (signal) => this.operate<{ entry: FileEntry }>("stat", path, {}, signal))).entry;
  }

  /** What the entry is once its links are followed. */
  async resolve(entry: FileEntry, signal: AbortSignal): Promise<FileEntry> {
    let found = entry;
    for (let hops = 0; found.file_type === "symlink"; ++hops) {
      if (hops === MAX_LINKS) throw new Error(`“${entry.name}” is a broken link: it leads in a circle.`);
      const missing = `“${entry.name}” is a broken link: “${found.symlink_target}” does not exist.`;
      found = await this.stat(join(parentOf(pathIn(found)), targetOf(found)), signal).catch((error: unknown) => {
        throw isNotFound(error) ? new Error(missing) : error;
      });
    }
    return found;
  }

  list(path: Path, signal: AbortSignal, cursor?: string): Promise<FileEntries> {
    return patiently(signal, (signal) => this.operate("list", path, { limit: PAGE, cursor }, signal));
  }

  readStart(path: Path, length: number, signal: AbortSignal): Promise<Uint8Array> {
    return patiently(signal, async (signal) => {
      const reply = await send("POST", `${pathOf(this.sandbox)}/files:read`, this.body(path, { length }), { signal });
      return new Uint8Array(await reply.arrayBuffer());
    });
  }

  /** The files API takes `~` for a plain name, so the guest's shell is asked. */
  async home(signal: AbortSignal): Promise<Path> {
    const body = { command: ["/bin/sh", "-c", 'printf %.4096s "$HOME"'], user: this.user || null, timeout: "30s" };
    const result = await patiently(signal, (signal) =>
      call<ExecResult>("POST", `${pathOf(this.sandbox)}/exec`, body, { signal }),
    );
    const home = pathFromBase64(result.stdout_base64);
    if (!home.startsWith("/")) throw new Error("this user has no home directory");
    return home;
  }

  makeDirectory(path: Path): Promise<unknown> {
    return this.operate("mkdir", path, { parents: false });
  }

  remove(path: Path): Promise<unknown> {
    return this.operate("remove", path, { recursive: true });
  }

  async download(entry: FileEntry, signal: AbortSignal, progress: Progress): Promise<Blob> {
    const tooLarge = new Error(`the console downloads at most ${bytes(MAX_DOWNLOAD)}. Use berth cp for this file.`);
    if (entry.size_bytes > MAX_DOWNLOAD) throw tooLarge;
    const { body } = await send("GET", this.url(pathIn(entry)), undefined, { signal });
    // The guest says what size it likes, so it is this count that bounds the tab's memory.
    const reader = body?.getReader();
    const pieces: BlobPart[] = [];
    try {
      for (let size = 0, piece; (piece = (await reader?.read())?.value); pieces.push(piece)) {
        progress((size += piece.length));
        if (size <= MAX_DOWNLOAD) continue;
        await reader?.cancel();
        throw tooLarge;
      }
    } catch (error) {
      throw brokenOff(error);
    }
    return new Blob(pieces, { type: "application/octet-stream" });
  }

  /** It makes no directory. XMLHttpRequest is used because `fetch` does not report an upload's progress. */
  upload(path: Path, file: File, overwrite: boolean, signal: AbortSignal, progress: Progress): Promise<void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const request = new XMLHttpRequest();
      request.open("PUT", `${this.url(path)}&parents=false&overwrite=${overwrite}`);
      request.setRequestHeader("Authorization", `Bearer ${key.get() ?? ""}`);
      request.setRequestHeader("Content-Type", "application/octet-stream");
      request.responseType = "json";
      request.upload.onprogress = (event) => progress(event.loaded);
      request.onloadend = () => {
        const { status } = request;
        if (status === 200) return resolve();
        if (status === 0) return reject(new ApiError("the connection was lost, or the file could not be read", 0));
        const refusal = request.response as { message?: string } | null;
        const missing = status === 404 && `“${textOf(parentOf(path))}” no longer exists.`;
        reject(new ApiError(missing || (refusal?.message ?? `the server answered ${status}`), status));
      };
      signal.addEventListener("abort", () => request.abort());
      request.send(file);
    });
  }

  private operate<T>(operation: string, path: Path, more: object, signal?: AbortSignal): Promise<T> {
    return call<T>("POST", `${pathOf(this.sandbox)}/files:${operation}`, this.body(path, more), { signal });
  }

  private body(path: Path, more: object): object {
    return { path_base64: btoa(path), user: this.user || null, ...more };
  }

  private url(path: Path): string {
    return `${pathOf(this.sandbox)}/files?path=${inQuery(path)}${this.user && `&user=${encodeURIComponent(this.user)}`}`;
  }
}
