// The Files tab. Whatever changes a file acts on the directory that is listed, never on what the address field holds.
import { isAbort, isNotFound } from "../../api";
import { ask, FieldError, guarded, tell } from "../../dialogs";
import { type Child, fill, h } from "../../dom";
import { options } from "../../fields";
import { Filters } from "../../filters";
import { bytes, time } from "../../format";
import type { FileEntry, Sandbox } from "../../types";
import { actions, button, code, empty, problem, table, type View } from "../../widgets";
import { nameOf } from "../lifecycle";
import { GuestFiles } from "./guest";
import {
  isText,
  join,
  normalize,
  parentOf,
  type Path,
  pathFromBase64,
  pathFromText,
  pathIn,
  ROOT,
  textOf,
} from "./paths";
import { preview } from "./preview";
import { type Destination, download, upload, uploads } from "./transfers";

const WORKING_DIRECTORY = pathFromText(".");

interface Listing extends Destination {
  entries: FileEntry[];
  cursor?: string | null;
}

function pickFiles(): Promise<File[]> {
  const input = h("input", { type: "file", multiple: true });
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => resolve([...(input.files ?? [])]);
    input.click();
  });
}

/** It lists only when asked, since a listing keeps the sandbox from counting as idle. */
class Browser {
  private listing: Listing | null = null;
  /** The move to another directory or file that is under way. A newer one cancels it. */
  private move: AbortController | null = null;
  /** Where that move leads, so that a Refresh or a change of user goes there too. */
  private target: Path | null = null;
  private typedDuringMove = false;
  private refreshes = 0;
  private readonly filters: Filters;
  private readonly address = h("input", { "aria-label": "Directory", spellcheck: "false", autocapitalize: "off" });
  private readonly user = h("select", { "aria-label": "User" });
  private readonly trouble = h("div");
  private readonly caption = h("p", { class: "muted file-caption", role: "status", tabindex: -1 });
  private readonly content = h("div", { class: "file-list" });
  private readonly up = button("Up", () => this.withListing((at) => this.go(at.files, parentOf(at.directory))));
  private readonly changes = [
    button("New directory", () => this.withListing((at) => this.askForDirectory(at))),
    button("Upload", () => this.withListing((at) => void this.upload(at)), "primary"),
  ];

  constructor(
    private readonly view: View,
    private readonly sandbox: Sandbox,
  ) {
    this.filters = new Filters(view, () => {});
  }

  show(): Child {
    const choices: [string, string][] = [
      ["", "As the default user"],
      ["root", "As root"],
    ];
    this.user.append(...options(choices, this.filters.get("user")));
    this.address.oninput = () => (this.typedDuringMove = true);
    this.user.onchange = () => this.reload();
    const refresh = button("Refresh", () => this.reload());
    const bar = h("form", { class: "actions bar" }, this.up, this.address, this.user, refresh, this.changes);
    bar.onsubmit = (event) => (event.preventDefault(), this.enter(this.address.value));
    const refreshAfter = (event: Event): void => void this.refresh((event as CustomEvent<Destination>).detail);
    uploads.addEventListener("uploaded", refreshAfter, { signal: this.view.signal });
    void this.reload();
    return [bar, this.trouble, this.caption, this.content];
  }

  private get files(): GuestFiles {
    return new GuestFiles(this.sandbox.id, this.user.value);
  }

  private withListing(act: (listing: Listing) => unknown): unknown {
    return this.listing && act(this.listing);
  }

  private pathInUrl(): Path {
    const raw = this.filters.get("path_base64");
    return raw ? pathFromBase64(raw) : pathFromText(this.filters.get("path") || ".");
  }

  private reload(): Promise<void> {
    const known = this.target ?? this.listing?.directory;
    return this.navigate((signal) => this.visit(this.files, known ?? this.pathInUrl(), signal));
  }

  private go(files: GuestFiles, directory: Path): Promise<void> {
    return this.navigate((signal) => this.list(files, directory, signal));
  }

  /** Takes a path as a shell would: from the listed directory, or with `~` from the user's home. */
  private enter(typed: string): Promise<void> {
    const { files, listing } = this;
    const text = typed.trim();
    if (listing && typed === textOf(listing.directory)) return this.reload();
    return this.navigate(async (signal) => {
      let path = text ? pathFromText(text) : WORKING_DIRECTORY;
      if (/^~(\/|$)/.test(text)) path = ((await files.home(signal)) + path.slice(1)) as Path;
      else if (listing && text) path = join(listing.directory, path);
      await this.visit(files, path, signal);
    });
  }

  /** Lists a directory, or shows a file over the list of its directory. */
  private async visit(files: GuestFiles, path: Path, signal: AbortSignal): Promise<void> {
    const wanted = path.startsWith("/") ? normalize(path) : path;
    this.target = wanted;
    const entry = await files.stat(wanted, signal).catch((error: unknown) => {
      throw isNotFound(error) ? new Error(`“${textOf(wanted)}” does not exist.`) : error;
    });
    const found = await files.resolve(entry, signal);
    if (found.file_type === "directory") return this.list(files, normalize(pathIn(entry)), signal);
    await this.list(files, normalize(parentOf(pathIn(entry))), signal);
    await this.withListing((at) => preview(at, entry, found, signal));
  }

  /** A row may be far below the address field, so its failure is shown in a dialog. */
  private open(at: Listing, entry: FileEntry): Promise<void> {
    const work = async (signal: AbortSignal): Promise<void> => {
      this.target = pathIn(entry);
      const found = await at.files.resolve(entry, signal);
      if (found.file_type !== "directory") return preview(at, entry, found, signal);
      await this.list(at.files, pathIn(entry), signal);
      this.caption.focus();
    };
    return this.navigate(work, (error) => tell(`Cannot open ${entry.name}`, problem(error)));
  }

  private async navigate(work: (signal: AbortSignal) => Promise<void>, report = this.complain): Promise<void> {
    this.move?.abort();
    const move = (this.move = new AbortController());
    this.target = null;
    this.typedDuringMove = false;
    fill(this.trouble);
    this.describe();
    try {
      await work(AbortSignal.any([move.signal, this.view.signal]));
    } catch (error) {
      if (move.signal.aborted || this.view.signal.aborted) return;
      if (this.listing) this.user.value = this.listing.files.user;
      report(error);
    }
    if (this.move === move) this.move = this.target = null;
    this.describe();
  }

  private readonly complain = (error: unknown): void => {
    if (isAbort(error)) return;
    fill(this.trouble, problem(error));
    this.trouble.scrollIntoView({ block: "nearest" });
  };

  private async list(files: GuestFiles, directory: Path, signal: AbortSignal): Promise<void> {
    this.target = directory;
    const { entries, next_cursor: cursor } = await files.list(directory, signal);
    signal.throwIfAborted();
    if (!this.typedDuringMove) this.address.value = textOf(directory);
    const [path, path_base64] = isText(directory) ? [textOf(directory), ""] : ["", btoa(directory)];
    this.filters.set({ path, path_base64, user: files.user });
    this.render({ files, directory, label: nameOf(this.sandbox), entries, cursor });
  }

  /** Lists a directory again after a change to it, if it is still shown. It leaves a move and the address alone. */
  private async refresh({ files, directory }: Destination): Promise<void> {
    const isShown = (): boolean => files.sandbox === this.sandbox.id && this.listing?.directory === directory;
    const at = this.listing;
    if (!at || !isShown()) return;
    const turn = ++this.refreshes;
    try {
      const { entries, next_cursor: cursor } = await at.files.list(directory, this.view.signal);
      if (turn === this.refreshes && this.listing?.files === at.files && isShown())
        this.render({ ...at, entries, cursor });
    } catch (error) {
      if (isShown()) this.complain(error);
    }
  }

  private async showMore(at: Listing): Promise<void> {
    const more = await at.files.list(at.directory, this.view.signal, at.cursor ?? undefined);
    if (this.listing === at)
      this.render({ ...at, entries: [...at.entries, ...more.entries], cursor: more.next_cursor });
  }

  private describe(): void {
    const { listing } = this;
    const count = listing?.entries.length;
    const amount = listing?.cursor ? `The first ${count} entries` : count === 1 ? "1 entry" : `${count} entries`;
    fill(this.caption, listing && [`${amount} in `, code(textOf(listing.directory))], this.move && " Loading…");
    this.up.disabled = !listing || listing.directory === ROOT;
    for (const control of this.changes) control.disabled = !listing;
  }

  private render(at: Listing): void {
    this.listing = at;
    this.describe();
    const isDirectory = (entry: FileEntry): boolean => entry.file_type === "directory";
    // While there is more to come, the order stays the server's, so that the next page adds rows only at the end.
    const entries = at.cursor ? at.entries : [...at.entries].sort((a, b) => +isDirectory(b) - +isDirectory(a));
    const remove = (entry: FileEntry): Promise<void> => at.files.remove(pathIn(entry)).then(() => this.refresh(at));
    const cost = (entry: FileEntry): string =>
      `${isDirectory(entry) ? "Everything in it is deleted too. " : ""}This cannot be undone.`;
    const rows = table(entries, (entry) => btoa(pathIn(entry)), {
      Name: (entry) => [
        button(entry.name + (isDirectory(entry) ? "/" : ""), () => this.open(at, entry), "link"),
        entry.symlink_target && h("small", {}, `→ ${entry.symlink_target}`),
      ],
      Size: (entry) => entry.file_type === "file" && bytes(entry.size_bytes),
      Mode: (entry) => (entry.mode & 0o7777).toString(8),
      Changed: (entry) => time(entry.modified_at),
      Actions: (entry) =>
        actions(
          entry.file_type === "file" && button("Download", () => void download(at, entry.name, entry)),
          guarded("Delete", entry.name, cost(entry), () => remove(entry)),
        ),
    });
    fill(
      this.content,
      entries.length > 0
        ? rows
        : empty("This directory is empty", "Upload files here, or copy a tree with ", code("berth\u00a0cp"), "."),
      at.cursor && actions(button("Show more", () => this.showMore(at))),
    );
  }

  private async upload(at: Listing): Promise<void> {
    this.address.value = textOf(at.directory);
    fill(this.trouble);
    await upload(at, await pickFiles(), at.entries);
  }

  private askForDirectory(at: Listing): void {
    ask({
      title: "New directory",
      text: ["In ", code(textOf(at.directory))],
      fields: { name: { label: "Name", attributes: { required: true } } },
      verb: "Create",
      irreversible: true,
      submit: async ({ name }) => {
        const path = join(at.directory, pathFromText(name));
        if (/\/|^\.\.?$/.test(name)) throw new FieldError("name", "Name must be a single name, and not a path");
        if (at.entries.some((entry) => pathIn(entry) === path)) throw new FieldError("name", "Name is in use");
        await at.files.makeDirectory(path);
        await this.refresh(at);
      },
    });
  }
}

export const filesTab = (view: View, sandbox: Sandbox): Child => new Browser(view, sandbox).show();
