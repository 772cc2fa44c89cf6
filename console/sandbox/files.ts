// The sandbox's files. Their content is shown as text or saved, and never opened as a page.
import { call, fromBase64, send, toBase64 } from "../api";
import { ask, guarded, tell } from "../dialogs";
import { type Child, h } from "../dom";
import { bytes, time } from "../format";
import type { FileEntry, Sandbox } from "../types";
import { actions, button, empty, live, table, toast, type View } from "../widgets";
import { pathOf } from "./lifecycle";

const PREVIEW = 256 * 1024;
const MAX_DOWNLOAD = 2 ** 30;

/** A path is kept as bytes, since a name need not be UTF-8. */
type Path = Uint8Array;
const encode = (text: string): Path => new TextEncoder().encode(text);
const pathIn = (entry: FileEntry): Path => (entry.path_base64 ? fromBase64(entry.path_base64) : encode(entry.path));
const below = (parent: Path, name: string): Path => Uint8Array.from([...parent, ...encode(`/${name}`)]);

class Browser {
  directory = encode(".");
  readonly user = h(
    "select",
    { "aria-label": "User" },
    h("option", { value: "" }, "As the default user"),
    h("option", { value: "root" }, "As root"),
  );

  constructor(private readonly id: string) {}

  operate<T>(operation: string, path: Path, more: object = {}): Promise<T> {
    return call<T>("POST", `${pathOf(this.id)}/files:${operation}`, this.body(path, more));
  }

  async preview(entry: FileEntry): Promise<void> {
    const reply = await send("POST", `${pathOf(this.id)}/files:read`, this.body(pathIn(entry), { length: PREVIEW }));
    const text = await reply.text();
    const shown = text.includes("\0") ? h("p", {}, "This is not text.") : h("pre", { tabindex: 0 }, text || "(empty)");
    tell(entry.name, shown, entry.size_bytes > PREVIEW && h("p", { class: "muted" }, `The first ${bytes(PREVIEW)}.`));
  }

  async download(entry: FileEntry): Promise<void> {
    const tooLarge = "use `berth cp` for a file of over 1 GiB";
    if (entry.size_bytes > MAX_DOWNLOAD) throw new Error(tooLarge);
    // The guest says what size it likes, so it is this count that bounds the tab's memory.
    const reader = (await send("GET", this.url(pathIn(entry)))).body?.getReader();
    const pieces: BlobPart[] = [];
    for (let size = 0, piece; (piece = (await reader?.read())?.value); pieces.push(piece)) {
      if ((size += piece.length) <= MAX_DOWNLOAD) continue;
      await reader?.cancel();
      throw new Error(tooLarge);
    }
    const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
    h("a", { href, download: entry.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }

  async upload(files: File[]): Promise<void> {
    for (const file of files) {
      await send("PUT", this.url(below(this.directory, file.name)), file);
      toast(`Uploaded ${file.name}.`);
    }
  }

  private body(path: Path, more: object): object {
    return { path_base64: toBase64(path), user: this.user.value || null, ...more };
  }

  private url(path: Path): string {
    const encoded = Array.from(path, (one) => `%${one.toString(16).padStart(2, "0")}`).join("");
    return `${pathOf(this.id)}/files?path=${encoded}${this.user.value && "&user=root"}`;
  }
}

function pickFiles(): Promise<File[]> {
  const input = h("input", { type: "file", multiple: true });
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => resolve([...(input.files ?? [])]);
    input.click();
  });
}

export function filesTab(view: View, sandbox: Sandbox): Child {
  const browser = new Browser(sandbox.id);
  const address = h("input", { "aria-label": "Directory", spellcheck: "false", autocapitalize: "off" });
  const go = (path: Path): Promise<void> => ((browser.directory = path), list.refresh());
  const up = (): Promise<void> => go(browser.directory.slice(0, Math.max(browser.directory.lastIndexOf(47), 1)));

  async function load(): Promise<[string, FileEntry[]]> {
    const wanted = browser.directory;
    const { entry } = await browser.operate<{ entry: FileEntry }>("stat", wanted);
    const { entries } = await browser.operate<{ entries: FileEntry[] }>("list", wanted);
    if (browser.directory === wanted) [browser.directory, address.value] = [pathIn(entry), entry.path];
    return [
      entry.path,
      entries.sort((a, b) => Number(b.file_type === "directory") - Number(a.file_type === "directory")),
    ];
  }

  async function open(entry: FileEntry): Promise<void> {
    const leadsToDirectory = (): Promise<boolean> =>
      browser.operate("stat", below(pathIn(entry), ".")).then(
        () => true,
        () => false,
      );
    const isDirectory =
      entry.file_type === "directory" || (entry.file_type === "symlink" && (await leadsToDirectory()));
    await (isDirectory ? go(pathIn(entry)) : browser.preview(entry));
  }

  const remove = (entry: FileEntry): Promise<void> =>
    browser.operate("remove", pathIn(entry), { recursive: true }).then(list.refresh);
  const render = ([, entries]: [string, FileEntry[]]): Child =>
    entries.length === 0
      ? empty("This directory is empty", "Upload files here, or copy a tree with berth cp.")
      : table(entries, (entry) => toBase64(pathIn(entry)), {
          Name: (entry) => [
            button(entry.name + (entry.file_type === "directory" ? "/" : ""), () => open(entry), "link"),
            entry.symlink_target && h("small", {}, `→ ${entry.symlink_target}`),
          ],
          Size: (entry) => entry.file_type === "file" && bytes(entry.size_bytes),
          Mode: (entry) => (entry.mode & 0o7777).toString(8),
          Changed: (entry) => time(entry.modified_at),
          Actions: (entry) =>
            actions(
              entry.file_type === "file" && button("Download", () => browser.download(entry)),
              guarded("Delete", entry.name, "This cannot be undone.", () => remove(entry)),
            ),
        });
  // Only when asked, since a listing keeps the sandbox from counting as idle.
  const list = live(view, load, render, 0);

  const newDirectory = (): void =>
    ask({
      title: "New directory",
      fields: { name: { label: "Name", attributes: { required: true } } },
      verb: "Create",
      submit: ({ name }) => browser.operate("mkdir", below(browser.directory, name)).then(list.refresh),
    });
  const upload = async (): Promise<void> => browser.upload(await pickFiles()).finally(list.refresh);
  const controls = [
    browser.user,
    button("Refresh", list.refresh),
    button("New directory", newDirectory),
    button("Upload", upload),
  ];
  const bar = h("form", { class: "actions bar" }, button("Up", up), address, controls);
  bar.onsubmit = (event) => (event.preventDefault(), go(encode(address.value || ".")));
  browser.user.onchange = list.refresh;
  return [bar, list.element];
}
