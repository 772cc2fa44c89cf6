// Signing in, the frame around each page, and the choice of page by the URL's fragment.
import { get, key, signOutHooks, sleep } from "./api";
import { closeDialogs } from "./dialogs";
import { type Child, fill, h } from "./dom";
import { pages } from "./pages";
import type { Caller } from "./types";
import { actions, button, code, empty, heading, link, may, problem, toasts } from "./widgets";

let caller: Caller | null = null;
let leaving = new AbortController();

const brand = (): HTMLElement => h("div", { class: "brand" }, h("img", { src: "/console/icon.svg", alt: "" }), "Berth");

function applyTheme(): void {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  document.documentElement.dataset.theme = localStorage.getItem("berth-theme") ?? usual;
}

function switchTheme(): void {
  localStorage.setItem("berth-theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
}

function leavePage(): void {
  leaving.abort();
  leaving = new AbortController();
  closeDialogs();
}

function showPage(): void {
  if (!caller) return;
  leavePage();
  const view = { caller, signal: leaving.signal };
  // The parts go into requests' paths, so a link from elsewhere must not bring any but plain ones.
  const [name = "sandboxes", ...rest] = location.hash.split("?")[0].split("/").slice(1).filter(Boolean);
  const page = rest.every((part) => /^\w[\w.-]*$/.test(part)) ? pages.get(name) : undefined;
  let content: Child = [heading("Not found"), empty("There is no such page", link("sandboxes", "Go to the sandboxes"))];
  if (page) {
    const refusal = [heading(page.title), empty("Your key cannot see this", `It needs the role ${page.least}.`)];
    content = may(view, page.least) ? page.show(view, rest) : refusal;
  }
  const links = [...pages]
    .filter(([, one]) => may(view, one.least))
    .map(([path, one]) => h("a", { href: `#/${path}`, "aria-current": path === name && "page" }, one.title));
  const who = h("p", { class: "muted" }, `${caller.org.name} · ${caller.api_key.role.replace("_", "-")}`);
  const account = h(
    "footer",
    {},
    who,
    actions(
      button("Theme", switchTheme),
      button("Sign out", () => endSession()),
    ),
  );
  const main = h("main", { tabindex: -1 }, content);
  const side = h("aside", {}, brand(), h("nav", { "aria-label": "Pages" }, links), account);
  document.body.replaceChildren(h("div", { class: "frame" }, side, main), toasts);
  document.title = `${page?.title ?? "Not found"} · Berth`;
  main.focus({ preventScroll: true });
}

async function signIn(): Promise<void> {
  caller = await get<Caller>("/v1/me");
  showPage();
}

async function endSession(why?: unknown): Promise<void> {
  caller = null;
  leavePage();
  await Promise.race([Promise.allSettled(signOutHooks.map(async (hook) => hook())), sleep(3000)]);
  sessionStorage.clear();
  signOut(why);
}

function signOut(why?: unknown): void {
  caller = null;
  key.set(null);
  leavePage();
  const input = h("input", { id: "key", type: "password", required: true, autocomplete: "off", placeholder: "e2b_…" });
  const trouble = h("div", {}, why !== undefined && problem(why));
  const help = h(
    "small",
    {},
    "The first key is in ",
    code("/var/lib/berth/admin.token"),
    ". It is kept only in this tab.",
  );
  const label = h("label", { for: "key" }, "API key");
  const form = h("form", {}, brand(), label, input, help, trouble, h("button", { class: "primary" }, "Sign in"));
  form.onsubmit = (event) => {
    event.preventDefault();
    key.set(input.value.replace(/[^!-~]/g, ""));
    signIn().catch((error: unknown) => {
      key.set(null);
      fill(trouble, problem(error));
    });
  };
  document.body.replaceChildren(h("main", { class: "sign-in" }, form));
  document.title = "Sign in · Berth";
  input.focus();
}

applyTheme();
matchMedia("(prefers-color-scheme: dark)").onchange = applyTheme;
addEventListener("hashchange", showPage);
addEventListener("key-refused", (event) => {
  if (caller) void endSession((event as CustomEvent<string>).detail);
});
if (key.get()) signIn().catch(signOut);
else signOut();
