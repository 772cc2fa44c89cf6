// The terminal's colours. The backgrounds are also in sandbox.css.
import type { ITheme } from "@xterm/xterm";

const dark: ITheme = {
  background: "#0d151b",
  foreground: "#e3eaef",
  cursor: "#5cc3e0",
  cursorAccent: "#0d151b",
  selectionBackground: "#5cc3e055",
};

const light: ITheme = {
  background: "#ffffff",
  foreground: "#17232c",
  cursor: "#0b6e8a",
  cursorAccent: "#ffffff",
  selectionBackground: "#0b6e8a40",
};

export const currentTheme = (): ITheme => (document.documentElement.dataset.theme === "dark" ? dark : light);
