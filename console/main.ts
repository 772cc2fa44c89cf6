// The frame around each page, and the choice of page by the URL's fragment.
import { closeDialogs } from "./dialogs";
import { type Child, h } from "./dom";
import { pages } from "./pages";
import { brand, Session } from "./session";
import { actions, button, empty, heading, link, may, toasts, type View } from "./widgets";

const session = new Session(showPage);
let leaving = new AbortController();

function applyTheme(): void {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  document.documentElement.dataset.theme = localStorage.getItem("berth-theme") ?? usual;
}

function switchTheme(): void {
  localStorage.setItem("berth-theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
}

/** On a narrow screen, the links are folded away behind a button. */
function menu(view: View, current: string): HTMLElement {
  const links = [...pages]
    .filter(([, one]) => may(view, one.least))
    .map(([path, one]) => h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, one.title));
  const nav = h("nav", { id: "pages", "aria-label": "Pages" }, links);
  const toggle = h("button", { class: "menu", "aria-expanded": "false", "aria-controls": "pages" }, "Menu");
  toggle.onclick = () => (toggle.ariaExpanded = String(toggle.ariaExpanded !== "true"));
  nav.onclick = () => (toggle.ariaExpanded = "false");
  const { org, api_key: key } = view.caller;
  const who = h("p", { class: "muted" }, `${org.name} · ${key.role.replace("_", "-")}`);
  const account = actions(
    button("Theme", switchTheme),
    button("Sign out", () => session.end()),
  );
  return h("aside", {}, brand(), toggle, nav, h("footer", {}, who, account));
}

function showPage(): void {
  leaving.abort();
  leaving = new AbortController();
  closeDialogs();
  if (!session.caller) return;
  const view = { caller: session.caller, signal: leaving.signal };
  // The parts go into requests' paths, so a link from elsewhere must not bring any but plain ones.
  const [name = "sandboxes", ...rest] = location.hash.split("?")[0].split("/").slice(1).filter(Boolean);
  const page = rest.every((part) => /^\w[\w.-]*$/.test(part)) ? pages.get(name) : undefined;
  document.title = `${page?.title ?? "Not found"} · Berth`;
  let content: Child = [heading("Not found"), empty("There is no such page", link("sandboxes", "Go to the sandboxes"))];
  if (page) {
    const refusal = [heading(page.title), empty("Your key cannot see this", `It needs the role ${page.least}.`)];
    content = may(view, page.least) ? page.show(view, rest) : refusal;
  }
  const main = h("main", { tabindex: -1 }, content);
  document.body.replaceChildren(h("div", { class: "frame" }, menu(view, name), main), toasts);
  main.focus({ preventScroll: true });
}

applyTheme();
matchMedia("(prefers-color-scheme: dark)").onchange = applyTheme;
addEventListener("hashchange", showPage);
void session.resume();
