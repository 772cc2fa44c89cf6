// Uploads and downloads. Each keeps the directory and the user that it began with, wherever the page goes meanwhile.
import { ApiError, isNotFound } from "../../api";
import { choose } from "../../dialogs";
import { h } from "../../dom";
import type { FileEntry } from "../../types";
import { button, code } from "../../widgets";
import type { GuestFiles } from "./guest";
import { join, type Path, pathFromText, pathIn, textOf } from "./paths";
import { Transfer } from "./tray";

const MAX_NAMED = 5;

export interface Destination {
  files: GuestFiles;
  directory: Path;
  /** The sandbox's name, for the user. */
  label: string;
}

/** Has an event `uploaded` for each file, whose detail is its `Destination`. */
export const uploads = new EventTarget();

class Upload {
  private readonly path: Path;
  private readonly transfer: Transfer;

  constructor(
    private readonly to: Destination,
    private readonly file: File,
    private overwrite: boolean,
  ) {
    this.path = join(to.directory, pathFromText(file.name));
    const as = to.files.user && ` as ${to.files.user}`;
    this.transfer = new Transfer(file.name, `to ${to.label}:${textOf(to.directory)}${as}`, file.size);
  }

  async run(): Promise<void> {
    const { to, file, transfer } = this;
    const progress = (count: number): void => (count < file.size ? transfer.advance(count) : transfer.finish());
    if (transfer.signal.aborted) return;
    transfer.wait();
    try {
      // The server has the last word. Looking first saves sending a large file only to have it refused.
      if (await this.asks()) return;
      try {
        await to.files.upload(this.path, file, this.overwrite, transfer.signal, progress);
      } catch (error) {
        // A refusal that comes before the body is sent can reach a browser as a lost connection.
        const mayExist = error instanceof ApiError && (error.status === 409 || error.status === 0);
        if (mayExist && (await this.asks().catch(() => false))) return;
        throw error;
      }
      transfer.succeed("Uploaded.");
      uploads.dispatchEvent(new CustomEvent("uploaded", { detail: to }));
    } catch (error) {
      // Trying again would be as the same user, whoever has been chosen since.
      const isDenied = error instanceof ApiError && error.status === 403;
      transfer.fail(error, isDenied ? undefined : () => this.run());
    }
  }

  /** If the name is in use and the user has not agreed to replace it, this asks and returns true. */
  private async asks(): Promise<boolean> {
    if (this.overwrite) return false;
    const existing = await this.to.files.stat(this.path, this.transfer.signal).catch((error: unknown) => {
      if (!isNotFound(error)) throw error;
    });
    if (!existing) return false;
    if (existing.file_type === "directory") throw new Error("a directory has this name.");
    const replace = (): Promise<void> => ((this.overwrite = true), this.run());
    this.transfer.question(
      existing.symlink_target ? `This name is a link to ${existing.symlink_target}.` : "A file has this name already.",
      button("Skip", () => this.transfer.cancel()),
      button("Replace", replace, "danger"),
    );
    return true;
  }
}

function askToReplace(taken: FileEntry[], directory: Path, hasOthers: boolean): Promise<string | null> {
  const names = taken
    .slice(0, MAX_NAMED)
    .map(({ name, symlink_target }, at) => [
      at > 0 && ", ",
      code(name),
      symlink_target && [" (a link, so ", code(symlink_target), " would be replaced)"],
    ]);
  const more = taken.length > MAX_NAMED && ` and ${taken.length - MAX_NAMED} more`;
  return choose(
    taken.length === 1 ? `Replace ${taken[0].name}?` : `Replace ${taken.length} files?`,
    [code(textOf(directory)), " already has ", names, more, ". Replacing cannot be undone."],
    hasOthers ? [taken.length === 1 ? "Skip it" : "Skip them", "Replace"] : ["Replace"],
    true,
  );
}

/** It asks once about the names that are in `listed`. A name that is taken later is asked about in its own row. */
export async function upload(to: Destination, chosen: File[], listed: FileEntry[]): Promise<void> {
  const entries = new Map(listed.filter((one) => one.file_type !== "directory").map((one) => [pathIn(one), one]));
  const existing = (file: File): FileEntry | undefined => entries.get(join(to.directory, pathFromText(file.name)));
  const taken = chosen.flatMap((file) => existing(file) ?? []);
  const answer = taken.length > 0 && (await askToReplace(taken, to.directory, taken.length < chosen.length));
  if (answer === null) return;
  const wanted = chosen.filter((file) => answer === "Replace" || !existing(file));
  for (const one of wanted.map((file) => new Upload(to, file, Boolean(existing(file))))) await one.run();
}

export async function download(from: Destination, name: string, entry: FileEntry): Promise<void> {
  const transfer = new Transfer(name, `from ${from.label}:${textOf(from.directory)}`, entry.size_bytes);
  try {
    const content = await from.files.download(entry, transfer.signal, (count) => transfer.advance(count));
    const href = URL.createObjectURL(content);
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    transfer.succeed("Downloaded.");
  } catch (error) {
    transfer.fail(error);
  }
}
