// Copying from the terminal and pasting into it, always at the user's own key or click.
import type { Terminal } from "@xterm/xterm";
import { ask, tell } from "../../dialogs";
import { h } from "../../dom";
import { copy, copyButton, messageOf, toast } from "../../widgets";
import type { Emulator } from "./emulator";

const isApple = /Mac|iPhone|iPad/.test(navigator.userAgent);

function paste(terminal: Terminal, text: string): void {
  // An escape in the text could end the brackets early, and what follows would run as typed.
  terminal.paste(terminal.modes.bracketedPasteMode ? text.replaceAll("\x1b", "") : text);
}

async function copySelection(terminal: Terminal): Promise<void> {
  await copy(terminal.getSelection());
  terminal.clearSelection();
}

export function handlePastes(terminal: Terminal): void {
  const take = (event: ClipboardEvent): void => {
    event.preventDefault();
    event.stopPropagation();
    paste(terminal, event.clipboardData?.getData("text/plain") ?? "");
  };
  terminal.element?.addEventListener("paste", take, true);
}

/** Whether the key copies or pastes, and so is not for the shell. On Apple's keyboards that is Command's job. */
export function takeClipboardKey(terminal: Terminal, event: KeyboardEvent): boolean {
  if (isApple || !event.ctrlKey || event.altKey) return false;
  // On a layout without Latin letters, the key's place stands for its letter.
  const letter = /^[ -~]$/.test(event.key) ? event.key.toUpperCase() : event.code.replace("Key", "");
  if (letter === "V") return true;
  if (letter !== "C" || !(event.shiftKey || terminal.hasSelection())) return false;
  event.preventDefault();
  if (event.type === "keydown" && terminal.hasSelection())
    copySelection(terminal).catch((error: unknown) => toast(messageOf(error), true));
  return true;
}

/** A finger cannot select in the terminal, so without a selection its text is shown where a finger can. */
export async function copyByButton(emulator: Emulator): Promise<void> {
  if (emulator.terminal.hasSelection()) return copySelection(emulator.terminal).then(() => toast("Copied."));
  const text = emulator.text();
  const shown = h("pre", { class: "log", tabindex: 0 }, text);
  tell("Copy from the terminal", h("p", {}, "Select a part of the text, or ", copyButton(text, "Copy all")), shown);
  shown.scrollTop = shown.scrollHeight;
}

/** A browser may refuse to read the clipboard, and always does on plain HTTP. The user can still paste into a field. */
export async function pasteByButton(terminal: Terminal): Promise<void> {
  terminal.focus();
  const text = isSecureContext ? await navigator.clipboard.readText().catch(() => null) : null;
  if (text !== null) return paste(terminal, text);
  ask({
    title: "Paste into the terminal",
    fields: { text: { label: "Text", lines: 5, help: "The browser does not let this page read the clipboard." } },
    verb: "Paste",
    submit: async (values) => paste(terminal, values.text),
  });
}
