// Signing in and out. Only a 401 ends a session, and nothing of it stays in the tab.
import { abortRequests, ApiError, get, key, signOutHooks, sleep } from "./api";
import { type Child, fill, h } from "./dom";
import type { Caller } from "./types";
import { undone } from "./undo";
import { actions, button, code, problem, toasts } from "./widgets";

export const brand = (): HTMLElement =>
  h("div", { class: "brand" }, h("img", { src: "/console/icon.svg", alt: "" }), "Berth");

function showCard(title: string, ...content: Child[]): HTMLFormElement {
  const form = h("form", {}, brand(), content);
  document.body.replaceChildren(h("main", { class: "sign-in" }, form));
  document.title = `${title} · Berth`;
  return form;
}

export class Session {
  caller: Caller | null = null;

  /** `changed` is called when `caller` has. */
  constructor(private readonly changed: () => void) {
    addEventListener("key-refused", (event) => this.caller && this.end((event as CustomEvent<string>).detail));
  }

  /** Goes on with the key that the tab has, however long the server takes to return. */
  async resume(): Promise<void> {
    const stored = key.get();
    if (!stored) return this.showSignIn();
    const trouble = h("div");
    for (let pause = 1000; key.get() === stored; pause = Math.min(2 * pause, 10000)) {
      try {
        return await this.identify();
      } catch (error) {
        if (key.get() !== stored) return;
        if (error instanceof ApiError && error.status === 401) return this.end(error);
        fill(trouble, problem(error));
      }
      if (!trouble.isConnected) this.showOutage(trouble);
      await new Promise((resolve) => {
        this.retry = () => resolve(null);
        setTimeout(resolve, pause);
      });
    }
  }

  async end(why?: unknown): Promise<void> {
    this.caller = null;
    this.changed();
    showCard("Signing out", h("p", { role: "status" }, "Signing out…"));
    history.replaceState(null, "", location.pathname);
    key.unstore();
    const hooks = Promise.allSettled(signOutHooks.map(async (hook) => hook()));
    await Promise.all([Promise.race([hooks, sleep(3000)]), Promise.race([undone(), sleep(60000)])]);
    abortRequests();
    this.showSignIn(why);
  }

  private retry = (): void => undefined;

  private async identify(): Promise<void> {
    this.caller = await get<Caller>("/v1/me");
    this.changed();
  }

  private showOutage(trouble: HTMLElement): void {
    const again = button("Try again", () => this.retry(), "primary");
    const advice = h("small", {}, "You are still signed in. This page tries again by itself.");
    showCard(
      "Not connected",
      trouble,
      advice,
      actions(
        again,
        button("Sign out", () => this.end()),
      ),
    );
    again.focus();
  }

  private showSignIn(why?: unknown): void {
    key.set(null);
    sessionStorage.clear();
    toasts.replaceChildren();
    const input = h("input", {
      id: "key",
      type: "password",
      required: true,
      autocomplete: "off",
      placeholder: "e2b_…",
    });
    const trouble = h("div", {}, why !== undefined && problem(why));
    const submit = h("button", { class: "primary" }, "Sign in");
    const help = ["The first key is in ", code("/var/lib/berth/admin.token"), ". It is kept only in this tab."];
    const form = showCard(
      "Sign in",
      h("label", { for: "key" }, "API key"),
      input,
      h("small", {}, help),
      trouble,
      submit,
    );
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (submit.ariaBusy) return;
      submit.ariaBusy = "true";
      key.set(input.value.replace(/[^!-~]/g, ""));
      try {
        await this.identify();
      } catch (error) {
        key.set(null);
        fill(trouble, problem(error));
      }
      submit.ariaBusy = null;
    };
    input.focus();
  }
}
